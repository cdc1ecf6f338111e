"""What both recipes do about devices, checkpoints, printing and being interrupted."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import jax

from helpers.checkpoints.reading import formats_in
from helpers.checkpoints.save import save_model
from helpers.runtime.devices import Devices
from helpers.runtime.folders import PathLike
from helpers.runtime.processes import is_first
from helpers.training.history import Run
from helpers.training.placement import OnMesh, choose_placement
from helpers.training.resuming import Checkpoints, Restart

STOPPED = "Stopped early"


def off_the_devices(strategy: str | None) -> AbstractContextManager[Any]:
    """A model that is made in this block stays in the host's memory, if it is to be cut up."""
    is_cut = strategy not in (None, "pmap", "data")
    return jax.default_device(jax.local_devices(backend="cpu")[0]) if is_cut else nullcontext()


def describe_hardware(model: Any, strategy: str | None, devices: Devices) -> str:
    where, words = choose_placement(model, strategy, devices), []
    if jax.process_count() > 1:
        words.append(f"in {jax.process_count()} processes")
    if isinstance(where, OnMesh) and (strategy or len(devices) > 1):
        data, model = where.layout.mesh.devices.shape
        words.append(f"(strategy {strategy or 'data'}, on a mesh of {data} x {model})")
    return " ".join([f"{len(devices)} x {devices[0].device_kind}", *words])


def checkpoints_in(
    out: PathLike, every: int | None, restart: Restart, settings: Mapping[str, Any]
) -> Checkpoints:
    folder = Path(out) / "checkpoints"
    return Checkpoints(folder, every=every, restart=restart, settings=settings, report=say)


def end_if_interrupted(run: Run[Any], out: PathLike, tokenizer: Any, facts: dict[str, Any]) -> None:
    """Leave a model that can be used, but never in the place of a finished one."""
    if run.history.step == run.history.steps:
        return
    folder = Path(out).expanduser()
    cards = [card.read_bytes() for card in folder.glob("*.md")]
    if formats_in(folder) and not any(f"| {STOPPED} |".encode() in card for card in cards):
        folder = folder / "checkpoints" / "unfinished-model"
    facts = {**facts, STOPPED: f"after step {run.history.step:,}, and not scored"}
    save_model(run.model, folder, tokenizer=tokenizer, facts=facts)
    say(f"The unfinished model is in {folder}")
    raise KeyboardInterrupt


def say(*lines: str) -> None:
    """Once, however many processes there are."""
    if is_first():
        print(*lines, sep="\n", flush=True)

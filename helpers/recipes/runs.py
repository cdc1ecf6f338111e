"""What both recipes do about checkpoints, and about being interrupted."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from helpers.checkpoints.reading import formats_in
from helpers.checkpoints.save import save_model
from helpers.runtime.folders import PathLike
from helpers.training.history import Run
from helpers.training.resuming import Checkpoints, Restart

STOPPED = "Stopped early"


def checkpoints_in(
    out: PathLike, every: int | None, restart: Restart, settings: Mapping[str, Any]
) -> Checkpoints:
    folder = Path(out) / "checkpoints"
    return Checkpoints(folder, every=every, restart=restart, settings=settings, report=_say)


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
    _say(f"The unfinished model is in {folder}")
    raise KeyboardInterrupt


def _say(message: str) -> None:
    print(message, flush=True)

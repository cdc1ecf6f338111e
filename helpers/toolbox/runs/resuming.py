"""Keeping a run on disk as it goes, and picking it up again."""

import contextlib
import shlex
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, asdict, dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any, Literal

import filelock
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from helpers._checks import diverged
from helpers._errors import CourseError
from helpers._stored_names import stored_names
from helpers.loop import History, Hook
from helpers.mesh import named_arrays
from helpers.steps import TrainState
from helpers.toolbox.devices import (
    from_each,
    is_first,
    is_same_everywhere,
    is_time_to_talk,
    to_first,
)
from helpers.toolbox.editions import gettext
from helpers.toolbox.folders import PathLike, locked
from helpers.toolbox.notices import first_few, notice
from helpers.toolbox.runs import checkpoint_files as files
from helpers.toolbox.runs.fingerprint import (
    STEPS,
    Fingerprint,
    are_close,
    as_stored,
    check_same_run,
    differences,
    settings_of,
)
from helpers.toolbox.runs.pace import Pace
from helpers.toolbox.runs.placement import Placement

Restart = bool | Literal["if changed"]
RESTART = "pass restart=True (--restart on the command line)"


@dataclass(frozen=True)
class Checkpoints:
    """Give one to `train`, and it saves its state in `folder` and carries on from what is there.

    - `every`: steps between saves. By default, saving gets about a twentieth of the time. The last
      step is always saved.
    - `keep`: how many stay. With AdamW, each is three times the model's size.
    - `restart`: True always starts from the beginning, and "if changed" does so if the saved run
      has other data or settings. Otherwise that is an error.
    - `settings`: a dict of more values that have to stay the same.
    - `report`: a function that is told what happens. By default that goes to standard error.

    >>> name = "distilbert/distilgpt2"
    >>> model, tokenizer = helpers.load_model(name), helpers.load_tokenizer(name)
    >>> text = helpers.read_paragraphs(helpers.sample_path("pirate_sample.txt"))
    >>> blocks = helpers.training_blocks(text, tokenizer, 32)
    >>> batch_at = helpers.shuffled_batches(blocks, 4)
    >>> optimizer = helpers.make_optimizer(1e-4, 5)
    >>> keep = helpers.Checkpoints("my-run", every=2)
    >>> helpers.train(model, helpers.lm_loss, batch_at, optimizer, 5, checkpoints=keep)
    """

    folder: PathLike
    _: KW_ONLY
    every: int | None = None
    keep: int = 3
    restart: Restart = False
    settings: Mapping[str, Any] = field(default_factory=dict)
    report: Callable[[str], None] = notice

    def __post_init__(self) -> None:
        if self.keep < 1 or (self.every is not None and self.every < 1):
            raise CourseError(f"every and keep must be at least 1, not {self.every}, {self.keep}.")
        if self.restart not in (True, False, "if changed"):
            raise CourseError(f'restart must be True, False or "if changed", not {self.restart!r}.')


class Checkpointer(Hook):
    """One run's dealings with its `Checkpoints`. All processes read, and only the first writes."""

    def __init__(
        self,
        options: Checkpoints,
        model: nnx.Module,
        settings: Fingerprint,
        where: Placement,
        shapes: Any,
        dtype: Any,
        best: dict[str, Any],  # the best parameters so far, which are saved and filled in too
    ) -> None:
        if not isinstance(options, Checkpoints):
            raise CourseError(f"Pass checkpoints=helpers.Checkpoints({str(options)!r}).")
        self.options = options
        self.folder = Path(options.folder).expanduser()
        self.model = model
        # The caller's win: a packed batch's size is its texts, which its rows do not tell.
        self.settings = as_stored({**settings, **options.settings})
        self.where = where
        self.shapes = shapes
        self.platform = where.devices[0].platform
        if dtype is not None and np.dtype(dtype) != np.float32:
            self.platform += " in bfloat16"
        self.report = options.report if is_first() else lambda message: None
        self.saved_step = 0
        self.best = best
        self.has_failed = False
        # They go only once this run has a checkpoint of its own, so a slip costs nothing.
        self.outdated: list[Path] = []
        self.to_set_aside: Path | None = None
        self.pace: Pace | None = None  # from the first step on, unless the options set `every`

    @contextlib.contextmanager
    def opened(self) -> Iterator["Checkpointer"]:
        if self.folder in files.list_checkpoints(self.folder.parent):
            raise CourseError(
                f"{self.folder} is one checkpoint. Give {self.folder.parent}, where the newest is "
                "resumed. To go back to this one, first move the later ones away."
            )
        foreign = files.foreign_files(self.folder)
        if foreign:
            raise CourseError(
                f"{self.folder} holds files that would be lost with old checkpoints: "
                f"{first_few(foreign)}. Move them, or choose another folder."
            )
        with contextlib.ExitStack() as stack:
            try:
                if is_first():
                    self.folder.mkdir(parents=True, exist_ok=True)
                    tempfile.TemporaryFile(dir=self.folder).close()
                    stack.enter_context(locked(self.folder, timeout=0))
            except filelock.Timeout:
                raise CourseError(
                    f"Another run is using {self.folder}. Stop it, or choose another folder."
                ) from None
            except OSError as error:
                raise CourseError(
                    f"Cannot keep checkpoints in {self.folder}: {error.strerror}. "
                    "Choose another folder."
                ) from None
            yield self

    def resume(self, take_steps: Callable[[History], object]) -> tuple[TrainState, History] | None:
        """The newest sound checkpoint, on the devices. None means to start from the beginning."""
        check_same_run(self.settings)
        self.outdated = files.list_checkpoints(self.folder)
        if self.options.restart is True:
            return None
        if not is_same_everywhere([path.name for path in self.outdated]):
            raise CourseError(
                f"The processes do not see the same checkpoints in {self.folder}. To resume, put "
                "that folder on a disk that all hosts share, or copy it from the first to the rest."
            )
        if not self.outdated:
            return None
        for path in self.outdated[::-1]:
            try:
                record = _read_everywhere(path)
                history = _history_from(record["history"])
                changes = differences(settings_of(record), self.settings)
                changes = changes or self._compare(record["platform"], history, take_steps)
                if changes == ["the starting model differs"]:
                    changes[0] += " (to resume, pass the model that the run began with)"
                if changes:
                    is_longer = record["settings"][STEPS] < self.settings[STEPS]
                    problem = f"holds another run: {first_few(changes, '; ', limit=5)}"
                    self._refuse(problem, self._how_to_go_further() if is_longer else "")
                    self.to_set_aside = path
                    return None
                shardings = named_arrays(self.where.shardings(self.shapes))
                own = named_arrays(self.shapes.params) if record.get("has_best") else {}
                wanted = named_arrays(self.shapes) | {f"best.{x}": own[x] for x in own}
                stored = files.read_arrays(path, self._renamed(wanted), self._renamed(shardings))
                names = stored_names(self.model, wanted)
                arrays = {name: stored[names[name]] for name in wanted}
            except files.DamagedError as error:
                self.report(f"The checkpoint {path} is damaged, and is skipped: {error}.")
                continue
            self.outdated = self.outdated[self.outdated.index(path) + 1 :]
            self.saved_step = history.step
            self.report(resuming_from(history.step, history.steps, self.folder))
            self.best.update({name: arrays.pop(f"best.{name}") for name in own})
            state = jax.tree.unflatten(jax.tree.structure(self.shapes), arrays.values())
            return self.where.place(state), history
        self._refuse("has only damaged checkpoints")
        return None

    def needs_state(self, step: int) -> bool:
        if step == 0:
            return False
        if self.options.every:
            return step % self.options.every == 0
        self.pace = self.pace or self._start_pace()
        is_due = self.pace.is_due(step - self.saved_step)
        return is_time_to_talk(step) and bool(from_each(is_due)[0])

    def on_state(self, state: TrainState, history: History) -> None:
        """Save it. If the disk is full, say so and let training go on."""
        if history.step <= self.saved_step:
            return
        started = monotonic()
        state = self.where.one_copy(state)
        check_finite(state.params, history.step)
        arrays = to_first(named_arrays(state)) | {f"best.{x}": self.best[x] for x in self.best}
        self.saved_step = from_each(
            self._write(self._renamed(arrays), history) if is_first() else 0
        )[0]
        if self.pace:
            self.pace.has_saved(monotonic() - started)

    def _renamed(self, arrays: dict[str, Any]) -> dict[str, Any]:
        return {stored: arrays[name] for name, stored in stored_names(self.model, arrays).items()}

    def _start_pace(self) -> Pace:
        size = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(self.shapes))
        pace = Pace(self.folder, size, self.settings[STEPS])
        gap = pace.least_gap
        if gap > 1 and size > 1e8:
            self.report(
                f"A checkpoint takes {size / 1e9:.1f} GB, and deleted ones stay in Drive's bin. So "
                f"this run saves at most every {gap:,} steps, unless you set every= (--save-every)."
            )
        return pace

    def _write(self, arrays: dict[str, Any], history: History) -> int:
        """Gives the newest step that is now on the disk."""
        record = {"settings": self.settings, "platform": self.platform, "history": asdict(history)}
        try:
            files.write_draft(self.folder, arrays, record | {"has_best": bool(self.best)})
            if self.to_set_aside:
                files.set_aside(self.to_set_aside)
                self.to_set_aside = None
            files.remove(self.outdated)
            files.publish(self.folder, history.step)
            self.outdated = []
            self.saved_step = history.step
            self.has_failed = False
            files.remove(files.list_checkpoints(self.folder)[: -self.options.keep])
        except OSError as error:
            if not self.has_failed:
                self.report(
                    f"Step {history.step:,} could not be saved in {self.folder}: {error}. The "
                    "earlier checkpoints are intact, and each later save is tried. Make room "
                    "there, or a stop will lose the steps since."
                )
            self.has_failed = True
        return self.saved_step

    def _compare(self, platform: str, saved: History, take_steps: Callable[..., Any]) -> list[str]:
        """Code cannot be compared, but what it computes can. So the first step is taken again."""
        again = History(steps=1)
        take_steps(again)
        old, new = ([x.loss.get(1, 0), x.grad_norm.get(1, 0)] for x in (saved, again))
        tolerance = 1e-3 if platform == self.platform == "cpu" else 0.05  # bfloat16 is coarse
        if are_close(old, new, tolerance):
            return []
        return [
            "the loss function or the model's code differs (the first step's loss and gradient "
            f"norm were {old[0]:.4g} and {old[1]:.4g}, and are now {new[0]:.4g} and {new[1]:.4g})"
        ]

    def _how_to_go_further(self) -> str:
        command = ""
        if (self.folder.parent / "config.json").exists():
            command = f" (--model {shlex.quote(str(self.folder.parent))} --out NEW_FOLDER)"
        return (
            "A run cannot be lengthened, since its learning rate falls to zero at its last step. "
            f"To train further, start a new run from its model, in another folder{command}. "
        )

    def _refuse(self, problem: str, advice: str = "") -> None:
        if not self.options.restart:
            raise CourseError(
                f"{self.folder} {problem}. {advice}To discard it and start again, {RESTART}. "
                "To keep it, choose another folder."
            )
        self.report(f"{self.folder} {problem}. Starting from the beginning.")


def resuming_from(step: int, steps: int, folder: Path) -> str:
    if step == steps:
        return gettext("The run in {} is already complete, at step {:,}.").format(folder, step)
    return gettext("Resuming from step {:,} of {:,}, in {}.").format(step, steps, folder)


def _read_everywhere(checkpoint: Path) -> dict[str, Any]:
    """If one host's copy is damaged, all skip it, or they would go on from different steps."""
    try:
        record = files.read_record(checkpoint)
    except files.DamagedError:
        from_each(False)
        raise
    sound = from_each(True)
    if not all(sound):
        raise files.DamagedError(f"process {sound.index(False)} cannot read its copy")
    return record


def _history_from(stored: dict[str, Any]) -> History:
    """JSON has made text of the step numbers."""
    names = ("loss", "grad_norm", "held_out_loss", "scores")
    curves = ({int(step): x for step, x in stored.get(name, {}).items()} for name in names)
    return History(stored["steps"], stored["step"], *curves)


def check_finite(params: Any, step: int) -> None:
    def is_finite(x: Any) -> bool:  # JAX would compile for each shape, so NumPy where it can
        return bool((np if getattr(x, "is_fully_addressable", True) else jnp).isfinite(x).all())

    if not all(map(is_finite, jax.tree.leaves(params))):
        raise diverged("weights", step)

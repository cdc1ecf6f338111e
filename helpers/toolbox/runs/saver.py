"""Checkpoints for a loop that the student writes, which knows nothing of `train` and its hooks."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from time import monotonic
from typing import Any

import jax
import jax.numpy as jnp

from helpers._errors import CourseError
from helpers.loop import History
from helpers.mesh import named_arrays
from helpers.toolbox.editions import gettext
from helpers.toolbox.folders import PathLike, locked
from helpers.toolbox.notices import first_few, notice, waiting
from helpers.toolbox.runs import checkpoint_files as files
from helpers.toolbox.runs.fingerprint import STEPS, Fingerprint, differences, digest
from helpers.toolbox.runs.pace import Pace
from helpers.toolbox.runs.resuming import resuming_from

MOST_SAVES = 10  # so that the runs of all lessons together fit in a free Drive, its bin included


class Saver:
    """Lets a training loop of your own, in one process, carry on where it was stopped.

    - `folder`: for the newest checkpoint. With None, nothing is kept.
    - `step`: a function under `jit` or `pmap`, which the loop calls as `step(state, *inputs(n))`.
    - `inputs`: a function from a step's number to the step's other arguments.

    `resume(state)` gives the losses so far and the state to go on from. Call `save(losses, state)`
    after every step: it writes up to ten times, the last of them at the end. Both take more PyTrees
    after the state, to keep them too.

    A run is resumed only if its program, its starting state and all its inputs are the same.
    Another version of JAX, or another number of devices, makes another program.

    >>> import jax
    >>> step = jax.jit(lambda w, x: (w - 0.1 * (w - x), (w - x) ** 2))
    >>> saver = helpers.Saver("my-loop", step, inputs=lambda n: [2.0], steps=5)
    >>> losses, w = saver.resume(jax.numpy.float32(0))
    >>> for n in range(len(losses), 5):
    ...     w, loss = step(w, 2.0)
    ...     losses.append(float(loss))
    ...     saver.save(losses, w)
    """

    def __init__(
        self, folder: PathLike | None, step: Any, inputs: Callable[[int], Sequence[Any]], steps: int
    ) -> None:
        self.folder = None if folder is None else Path(folder).expanduser()
        self.step = step
        self.inputs = inputs
        self.steps = steps
        self.saved_step = 0
        self.other_run: Path | None = None

    def resume(self, state: Any, *more: Any) -> tuple[Any, ...]:
        trees = (state, *more)
        if self.folder is None:
            return [], *trees
        foreign = files.foreign_files(self.folder)
        if foreign:
            raise CourseError(f"Move {first_few(foreign)} out of {self.folder}, to keep it safe.")
        wanted = named_arrays(trees)
        self.settings = self._describe(trees)
        self.pace = Pace(self.folder, sum(x.nbytes for x in wanted.values()), self.steps)
        self.pace.least_gap = max(self.pace.least_gap, math.ceil(self.steps / MOST_SAVES))
        for path in reversed(files.list_checkpoints(self.folder)):
            try:
                record = files.read_record(path)
                # What `train` has written has other settings, and lacks these.
                stored = dict.fromkeys(self.settings) | record["settings"]
                changes = differences(stored, self.settings)
                if changes:
                    message = gettext("{} holds another run: {}. Starting again.")
                    print(message.format(self.folder, changes[0]))
                    self.other_run = path
                    break
                arrays = files.read_arrays(path, wanted, {})
            except files.DamagedError as error:
                notice(f"The checkpoint {path} is damaged, and is skipped: {error}.")
                continue
            losses = list(record["history"]["loss"].values())
            self.saved_step = len(losses)
            print(resuming_from(self.saved_step, self.steps, self.folder))
            restored = jax.device_put(list(arrays.values()))
            return losses, *jax.tree.unflatten(jax.tree.structure(trees), restored)
        return [], *trees

    def save(self, losses: Sequence[float], state: Any, *more: Any) -> None:
        done = len(losses)
        if self.folder is None:
            return
        if done < self.steps and not self.pace.is_due(done - self.saved_step):
            return
        started = monotonic()
        history = History(self.steps, done, dict(enumerate(map(float, losses), start=1)))
        record = {"settings": self.settings, "history": asdict(history), "has_best": False}
        record["platform"] = jax.default_backend()
        try:
            self._write(self.folder, jax.device_get(named_arrays((state, *more))), record, done)
        except OSError as error:  # a full disk should not end the run as well
            notice(f"Step {done:,} could not be saved in {self.folder}: {error}.")
        self.pace.has_saved(monotonic() - started)

    def _write(self, folder: Path, arrays: dict[str, Any], record: Any, done: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder):
            files.write_draft(folder, arrays, record)
            if self.other_run:
                files.set_aside(self.other_run)
                self.other_run = None
            if self.saved_step == 0:
                files.remove(files.list_checkpoints(folder))  # none of them is this run's
            files.remove([folder / f"step-{done:08d}"])  # a damaged one
            files.publish(folder, done)
            self.saved_step = done
            # Drive uploads in the background, so the newest may not have arrived whole.
            earlier = [x for x in files.list_checkpoints(folder) if x.name < f"step-{done:08d}"]
            files.remove(earlier if done == self.steps else earlier[:-1])

    def _describe(self, trees: tuple[Any, ...]) -> Fingerprint:
        # The program holds the model, the loss and the optimizer, with all their settings.
        program = self.step.lower(trees[0], *self.inputs(0)).as_text()
        return {
            STEPS: self.steps,
            "the step's program": {"digest": hashlib.sha256(program.encode()).hexdigest()},
            "the starting state": _digest(jax.tree.leaves(trees)),
            "the data": _digest(self._every_input()),
        }

    def _every_input(self) -> Iterator[Any]:
        first = jax.tree.leaves(self.inputs(0))
        yield from first
        for number in waiting(range(1, self.steps), gettext("Checking")):
            for array, before in zip(jax.tree.leaves(self.inputs(number)), first, strict=True):
                is_frozen = array is before and isinstance(array, jax.Array)  # read them once
                yield 0 if is_frozen else array


def _digest(arrays: Iterable[Any]) -> Fingerprint:
    def numbers(array: Any) -> Any:
        is_key = isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
        return jax.random.key_data(array) if is_key else array

    return digest({"": numbers(array)} for array in arrays)

"""Following a run: a progress bar, and the CSV, plot and TensorBoard events that it leaves."""

import csv
import io
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from time import monotonic, time
from typing import Any

from tqdm import tqdm  # plain text: a widget would make GitHub refuse to show the notebook

from helpers.loop import History
from helpers.toolbox.devices import is_first
from helpers.toolbox.editions import gettext
from helpers.toolbox.folders import write_whole


def progress_bar() -> Callable[[History], None]:
    """Something to pass to `train` as `on_step`. Of several processes, only the first shows it."""
    return _ProgressBar() if is_first() else lambda history: None


class _ProgressBar:
    bar: Any = None

    def __call__(self, history: History) -> None:
        if self.bar is None or history.step == 1:
            # It starts after the first step, so that compiling does not distort the forecast.
            shown = gettext("step {n}/{total}") + " |{bar:20}| {elapsed}<{remaining}{postfix}"
            self.bar = tqdm(
                total=history.steps, initial=history.step, file=sys.stdout, bar_format=shown
            )
        if history.step in history.loss:
            loss = gettext("loss {:.2f}").format(history.loss[history.step])
            self.bar.set_postfix_str(loss, refresh=False)
        self.bar.update(history.step - self.bar.n)
        if history.step == history.steps:
            self.close()

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None


# What a run leaves to be read: a CSV, a plot, and TensorBoard's events.
#
# Each is written from the run's whole history, which its checkpoints hold. So a resumed run has
# every step once, whatever was written before it stopped.

SECONDS_BETWEEN_WRITES = 60
PERCENTAGES = re.compile("f1|accuracy|exact|precision|recall|likelier")  # by a part of their names
OUR_HEADER = re.compile(rb"step,loss,grad_norm(,validation_\w+)+\r?\n")


def foreign_logs(folder: Path) -> list[str]:
    """The files that a `RunLog` would replace, unless one has written them."""
    table = folder / "history.csv"
    if table.is_file():
        with table.open("rb") as file:
            if OUR_HEADER.fullmatch(file.readline(1000)):
                return []
    return [name for name in ("history.csv", "history.png") if (folder / name).exists()]


def in_words(scores: Mapping[str, float]) -> str:
    words = []
    for name, x in scores.items():
        number = f"{x:.1%}" if PERCENTAGES.search(name) else f"{x:.3f}"
        words.append(f"{name.replace('_', ' ').replace('f1', 'F1')} {number}")
    return ", ".join(words)


class RunLog:
    """An `on_step` for `train`. It also shows the progress bar, and each validation."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.bar = progress_bar()
        self.history = History(0)
        self.events: Path | None = None
        self.next_write = 0.0
        self.in_events = -1  # the last step in `events`

    def __call__(self, history: History) -> None:
        is_new = history is not self.history
        self.history = history
        if not is_first():
            return
        unshown = {0, history.step} if is_new else {history.step}
        for step in sorted(history.scores.keys() & unshown):
            when = f"Validation at step {step:,}" if step else "Validation before training"
            tqdm.write(f"{when}: {in_words(history.scores[step])}", sys.stdout)
        self.bar(history)
        if history.step in history.scores or monotonic() > self.next_write:
            self.next_write = monotonic() + SECONDS_BETWEEN_WRITES
            with suppress(OSError):  # a full disk is for the checkpoints to report
                self._write_table()

    def close(self) -> None:
        getattr(self.bar, "close", lambda: None)()

    def finish(self) -> None:
        if is_first() and self.history.step:
            self._write_table()
            self._write_plot()

    def _rows(self) -> dict[int, dict[str, float]]:
        history = self.history
        rows = {
            step: {"loss": x, "grad_norm": history.grad_norm[step]}
            for step, x in history.loss.items()
        }
        for step, scores in history.scores.items():
            rows[step] = rows.get(step, {}) | {f"validation_{x}": scores[x] for x in scores}
        return {step: rows.get(step, {}) for step in range(history.step + 1)}

    def _write_table(self) -> None:
        text = io.StringIO()
        scores = (f"validation_{x}" for x in self.history.scores[0])
        table = csv.DictWriter(text, ["step", "loss", "grad_norm", *scores])
        table.writeheader()
        for step, row in self._rows().items():
            table.writerow({"step": step} | {name: f"{x:.6g}" for name, x in row.items()})
        self.folder.mkdir(parents=True, exist_ok=True)
        write_whole(self.folder / "history.csv", text.getvalue().encode())
        self._write_events()

    def _write_events(self) -> None:
        if not find_spec("tensorboard"):
            return
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        def event(step: int, row: Mapping[str, float]) -> Event:
            values = [{"tag": name, "simple_value": x} for name, x in row.items()]
            return Event(wall_time=time(), step=step, summary={"value": values})

        if not self.events:  # a new name, by which a TensorBoard that is open starts afresh
            for earlier in self.folder.glob("events.out.tfevents.*.hub-to-tpu"):
                earlier.unlink()
            self.events = self.folder / f"events.out.tfevents.{time():.0f}.hub-to-tpu"
        with self.events.open("ab") as file:
            for step, row in list(self._rows().items())[self.in_events + 1 :]:
                RecordWriter(file).write(event(step, row).SerializeToString())
                self.in_events = step

    def _write_plot(self) -> None:
        from helpers.toolbox.show.plots import figure, plt

        history = self.history
        scores = dict(sorted(self.history.scores.items()))
        losses, others = figure("Loss", "Validation scores")
        losses.plot(history.loss.keys(), history.loss.values(), linewidth=1, label="training batch")
        for name in scores[0]:
            axes, label = (losses, "validation") if name == "loss" else (others, name)
            values = [row[name] for row in scores.values()]
            axes.plot(scores.keys(), values, "o-", label=label.replace("_", " "))
        for axes in (losses, others):
            axes.set_xlabel("step")
            axes.legend(edgecolor="none")
        picture = io.BytesIO()
        losses.figure.savefig(picture, format="png", dpi=120)
        plt.close(losses.figure)
        write_whole(self.folder / "history.png", picture.getvalue())

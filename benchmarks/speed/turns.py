"""Processes that take turns, so that a busy moment of the machine slows all of them alike.

A worker trains, and calls `Clock.tick` after each step. Its turn lasts as many steps as the referee
has asked for. Only the standard library is used, since one worker has an environment of its own.
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any


class Clock:
    """The worker's side. It starts to run when the first turn comes."""

    def __init__(self) -> None:
        self.notes: dict[str, Any] = {}  # whatever else the referee should know
        self.hand_over([])

    def tick(self, loss: float) -> None:
        now = time.perf_counter()
        self.steps.append((now - self.last, loss))
        self.last = now
        if len(self.steps) == self.wanted:
            self.hand_over(self.steps)

    def hand_over(self, steps: list[tuple[float, float]]) -> None:
        # Not getrusage, whose peak starts from that of the parent process.
        peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text("utf-8"))
        tell(steps=steps, peak=1024 * int(peak[1]), **self.notes)
        if not (line := sys.stdin.readline()):
            os._exit(0)
        self.wanted, self.steps, self.last = int(line), [], time.perf_counter()


def job() -> dict[str, Any]:
    return json.loads(Path(sys.argv[1]).read_text("utf-8"))


def tell(**facts: Any) -> None:
    print(f"\nreport {json.dumps(facts)}", flush=True)


class Worker:
    """The referee's side of one process. Without a shared `cache`, it compiles from nothing."""

    def __init__(
        self,
        script: str,
        python: str = sys.executable,
        cache: str | None = None,
        under: Sequence[str] = (),  # a command that starts it
        variables: Mapping[str, str] | None = None,
        **job: Any,
    ) -> None:
        self.scratch = tempfile.TemporaryDirectory(prefix="hub-to-tpu-")
        folder = Path(self.scratch.name)
        (folder / "job.json").write_text(json.dumps(job), "utf-8")
        self.script, self.log = script, folder / "errors.txt"
        caches = ("JAX_COMPILATION_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
        variables = dict.fromkeys(caches, cache or str(folder / "compiled")) | (variables or {})
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [*under, python, Path(__file__).with_name(script), folder / "job.json"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                encoding="utf-8",
                env=os.environ | variables | {"JAX_PLATFORMS": "cpu", "USE_TF": "0"},
            )
        self.seconds: list[float] = []
        self.losses: list[float] = []
        self.facts = self.listen()

    def listen(self) -> dict[str, Any]:
        for line in self.process.stdout:
            if line.startswith("report "):
                return json.loads(line.removeprefix("report "))
        status = self.process.wait()
        sys.exit(f"{self.log.read_text('utf-8')[-3000:]}\n{self.script} ended with {status}.")

    def take_turn(self, steps: int) -> None:
        time.sleep(0.2)  # the last one's threads spin for a while after their work
        print(steps, file=self.process.stdin, flush=True)
        self.facts = self.listen()
        self.seconds += [seconds for seconds, _ in self.facts["steps"]]
        self.losses += [loss for _, loss in self.facts["steps"]]

    def close(self) -> None:
        self.process.communicate()
        self.scratch.cleanup()


def alternate(workers: Mapping[str, Worker], turns: Iterable[int]) -> None:
    for steps in turns:
        for worker in workers.values():
            worker.take_turn(steps)
    for worker in workers.values():
        worker.close()


def spread(values: Sequence[float], digits: int = 2) -> str:
    """The median, and the least and the most."""
    middle, least, most = (f"{f(values):.{digits}f}" for f in (statistics.median, min, max))
    return f"{middle} ({least} to {most})"


def row(*cells: Any) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    row(*columns)
    print("|---" * len(columns) + "|", flush=True)

"""A worker: a training command, with a stopwatch on each phase, up to the end of its first step."""

import os
import pkgutil
import sys
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import psutil
from turns import job, tell

PHASES = {
    "Loading, and adding LoRA": "helpers.toolbox.load_chat_model",
    "The model's own replies": "helpers.toolbox.tasks.keeping.Keeping.own_replies",
    "The run's fingerprint": "helpers.toolbox.runs.train.describe_run",
    "Validating before training": "helpers.toolbox.runs.prepared.Prepared.outputs",
    "Compiling the step": "helpers.toolbox.runs.planning._parts_that_fit",
}


def main(arguments: list[str], scan: bool) -> None:
    started = time.time() - psutil.Process().cpu_times().user
    sys.modules["torch"] = None  # readers have no PyTorch
    import jax

    from helpers.toolbox.commands import main as command
    from helpers.toolbox.runs.planning import fitted_step
    from helpers.toolbox.tasks import job as _  # noqa: F401

    seconds = {"Importing": time.time() - started} | dict.fromkeys(PHASES, 0.0)

    def timed(phase: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*given: Any, **options: Any) -> Any:
            before = time.time()
            result = function(*given, **options)
            seconds[phase] += time.time() - before
            return result

        return call

    def only_first(*given: Any) -> Callable[..., None]:
        def step(*arguments: Any, **options: Any) -> None:
            before = time.time()
            jax.block_until_ready(fitted_step(*given)(*arguments, **options))
            seconds["Taking the step"] = time.time() - before - seconds["Compiling the step"]
            whole = time.time() - started
            tell(**seconds, **{"All else": whole - sum(seconds.values()), "In all": whole})
            os._exit(0)

        return step

    for phase, name in PHASES.items():
        mock.patch(name, timed(phase, pkgutil.resolve_name(name))).start()
    mock.patch("helpers.toolbox.runs.train.fitted_step", only_first).start()
    if not scan:
        mock.patch("helpers.toolbox.tasks.job.should_scan", return_value=False).start()
    sys.argv[1:] = arguments
    command()


if __name__ == "__main__":
    main(**job())

"""The command that runs another in several processes."""

import argparse
import contextlib
import io
import re
import runpy
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from helpers.cli.arguments import Command, whole
from helpers.course import cluster
from helpers.course.launcher import launch
from helpers.errors import CourseError
from helpers.runtime.processes import is_first
from helpers.training.placement import NOT_WITH_PMAP

COMMANDS = ("train-lm", "train-classifier", "env")
Main = Callable[[Sequence[str]], int]


def add_command(command: Command, main: Main, parse: Callable[[Sequence[str]], object]) -> None:
    summary = "Run a training command, or a script of yours, in several processes."
    add = command("launch", summary, partial(_launch, main, parse))
    add("--processes", type=whole(1), required=True, metavar="N", help="on all hosts together")
    add(
        "--cluster",
        action=argparse.BooleanOptionalAction,
        help="be one host's process on a TPU pod or under Slurm, and let JAX find the others "
        "(default: if the environment says so; otherwise start them all here, on the CPU)",
    )
    by_hand = "to join hosts by hand:"
    add("--coordinator", type=_address, metavar="HOST:PORT", help=f"{by_hand} process 0's address")
    add("--process-id", type=whole(0), metavar="I", help=f"{by_hand} this one's number, from 0")
    what = f"{', '.join(COMMANDS)} or SCRIPT.py, and its arguments"
    add("arguments", nargs=argparse.REMAINDER, metavar="-- COMMAND ...", help=what)


def _address(text: str) -> str:
    if not re.fullmatch(r".+:[0-9]{1,5}", text):
        raise argparse.ArgumentTypeError(f"give a host and a port, as in node1:8476, not {text!r}")
    return text


def _launch(main: Main, parse: Callable[[Sequence[str]], object], o: argparse.Namespace) -> None:
    arguments = o.arguments[1:] if o.arguments[:1] == ["--"] else o.arguments
    is_script = bool(arguments) and arguments[0].endswith(".py")
    if is_script and not Path(arguments[0]).is_file():
        raise CourseError(f"There is no script {arguments[0]}.")
    if not is_script:
        if not arguments or arguments[0] not in COMMANDS:
            raise CourseError(f"After --, give {', '.join(COMMANDS)} or a script that ends in .py.")
        # A mistake is reported now, and once.
        if getattr(parse(arguments), "strategy", None) == "pmap" and o.processes > 1:
            raise CourseError(NOT_WITH_PMAP)
    if (o.coordinator is None) != (o.process_id is None) or (o.process_id or 0) >= o.processes:
        raise CourseError(
            f"--coordinator and --process-id go together, with an id from 0 to {o.processes - 1}."
        )

    if o.coordinator or (cluster.is_one_host_of_several() if o.cluster is None else o.cluster):
        cluster.join(o.processes, o.coordinator, o.process_id)
        cluster.take_part(partial(_run_script if is_script else partial(_run, main), arguments))
    else:
        launch(o.processes, arguments)


def _run(main: Main, arguments: list[str]) -> int:
    with contextlib.redirect_stdout(sys.stdout if is_first() else io.StringIO()):
        return main(arguments)


def _run_script(arguments: list[str]) -> int:
    """As `python script.py` would, but the processes have found each other first."""
    sys.argv, sys.path[:0] = arguments, [str(Path(arguments[0]).resolve().parent)]
    try:
        runpy.run_path(arguments[0], run_name="__main__")
    except SystemExit as exit:
        if not isinstance(exit.code, int | None):
            print(exit.code, file=sys.stderr)
        return exit.code if isinstance(exit.code, int) else int(exit.code is not None)
    return 0

"""Starting a run's processes on this machine, and stopping them all if one fails."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import IO

from helpers.course.cluster import HAS_LAUNCHER, LOOPBACK, LOST_CONTACT
from helpers.errors import CourseError

Child = subprocess.Popen[bytes]
# A process that fails takes the others with it. These exits are the effect, and not the cause.
BYSTANDERS = (LOST_CONTACT, -signal.SIGABRT)


def launch(count: int, arguments: Sequence[str]) -> None:
    """Run `count` copies of a command on the CPU, each started as it would be on its own host."""
    if os.name != "posix":
        raise CourseError("On Windows, JAX cannot join CPU processes. Run this under WSL.")
    with socket.create_server((LOOPBACK, 0)) as probe:
        coordinator = f"{LOOPBACK}:{probe.getsockname()[1]}"
    command = [sys.executable, "-m", "helpers", "launch", "--processes", str(count)]
    command += ["--coordinator", coordinator, "--process-id"]
    # The CPU, because a TPU belongs to one process, which can use all of its host's chips.
    variables = os.environ | {"JAX_PLATFORMS": "cpu", HAS_LAUNCHER: "1"}
    variables["no_grpc_proxy"] = LOOPBACK  # the processes must not look for each other by proxy
    print(f"Starting {count} process(es) on this machine's CPU.", flush=True)

    with ExitStack() as stack:
        # All would give the same notices. The first's are shown, and the others' kept for a crash.
        logs = [None, *(stack.enter_context(tempfile.TemporaryFile()) for _ in range(count - 1))]
        children = []
        for number, log in enumerate(logs):
            child = subprocess.Popen(
                [*command, str(number), "--", *arguments],
                env=variables,
                stdin=subprocess.PIPE,  # it closes if we die, and then they leave too
                stderr=log,
                start_new_session=True,  # so that Ctrl-C reaches them once, through us
            )
            children.append(stack.enter_context(child))
            stack.callback(child.kill)  # JAX catches SIGTERM. A checkpoint is safe from SIGKILL.
        try:
            failed = _wait_for_failure(children)
        except KeyboardInterrupt:
            print("\nStopping. Press Ctrl-C again to stop without saving.", file=sys.stderr)
            for child in children:
                child.send_signal(signal.SIGINT)
            _wait_for_failure(children)
            raise
        if failed is not None:
            raise CourseError(_describe(failed, children, logs[failed]))


def _wait_for_failure(children: list[Child]) -> int | None:
    """The number of the process that failed first, or None once all have succeeded."""
    while not any(codes := [child.poll() for child in children]):
        if None not in codes:
            return None
        time.sleep(0.05)
    deadline = time.monotonic() + 2  # the one that is to blame may still be on its way out
    while None in [child.poll() for child in children] and time.monotonic() < deadline:
        time.sleep(0.05)
    failed = [number for number, child in enumerate(children) if child.returncode]
    return min(failed, key=lambda x: (children[x].returncode in BYSTANDERS, not codes[x], x))


def _describe(number: int, children: list[Child], log: IO[bytes] | None) -> str:
    code = children[number].returncode
    how = f"failed with exit code {code}" if code > 0 else f"was killed by signal {-code}"
    if code == -signal.SIGKILL:
        how += ", as happens when memory runs out"
    message = (
        f"Process {number} of {len(children)} {how}. The others have been stopped. If the run has "
        "saved a checkpoint, the same command resumes it."
    )
    if log is None:
        return message  # its errors are on the screen already
    log.seek(0)
    said = "\n".join(log.read().decode(errors="replace").strip().splitlines()[-40:])
    return f"{message} Its last output:\n{said}" if said else message

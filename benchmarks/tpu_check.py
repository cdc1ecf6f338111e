"""Compile the steps of size `full` with the TPU compiler, on a machine that has no TPU.

Nothing is run. It fails if a step does not compile, or needs more memory than its chip has.
`make tpu-check` installs the compiler and calls this. Run one at a time: libtpu takes a lock.
With Colab's old versions, pip installs libtpu 0.0.23. That image's own 0.0.21.1 crashes in the
rows for generation, when JAX asks a described chip for its memory layout.
"""

import argparse
import os
import re
import sys
import time
from collections.abc import Callable
from importlib import metadata
from typing import Any, NamedTuple
from unittest import mock

from helpers.toolbox.runs.memory import memory_of

# Before JAX is imported. Without these, libtpu asks a cloud's metadata server where it is.
os.environ.update(
    JAX_PLATFORMS="cpu",
    TPU_SKIP_MDS_QUERY="1",
    TPU_ACCELERATOR_TYPE="v5litepod-8",
    TPU_WORKER_HOSTNAMES="localhost",
    TPU_LOG_DIR="disabled",
    TRANSFORMERS_NO_ADVISORY_WARNINGS="1",
)

import jax
from jax.experimental import topologies
from tpu_steps import (
    BERT,
    DISTILGPT2,
    GPT2_XL,
    Lowered,
    answering,
    chatting,
    decoding,
    reading_prompts,
    replying,
    training,
)

from helpers import TPU_CHIPS

GIB = 2**30
MARGIN = 1  # GiB of a chip that a step has to leave free. Of a v5e's 16, the compiler offers 15.75.
MACHINES = {  # the chip, and the grid of them in the one host
    "1 x v5e": ("v5e", 1, 1),  # free Colab
    "1 x v6e": ("v6e", 1, 1),
    "8 x v5e": ("v5e", 2, 4),  # Kaggle
}


class Case(NamedTuple):
    name: str
    lower: Callable[[list[Any]], Lowered]
    machines: tuple[str, ...] = tuple(MACHINES)
    has_to_fit: bool = True  # False for a control, which shows that the check can say no


ONE, EIGHT = ("1 x v5e",), ("8 x v5e",)
CASES = [
    Case("DistilGPT-2", training(DISTILGPT2, None)),
    Case("DistilGPT-2, remat", training(DISTILGPT2, None, remat=True), ONE),
    Case("DistilGPT-2, accumulate 4", training(DISTILGPT2, None, accumulate=4), ONE),
    Case("DistilGPT-2, float32", training(DISTILGPT2, None, dtype="float32"), ONE),
    Case("DistilGPT-2, fsdp", training(DISTILGPT2, "fsdp"), EIGHT),
    Case("DistilGPT-2, tensor", training(DISTILGPT2, "tensor"), EIGHT),
    Case("BERT", training(BERT, None)),
    Case("BERT for answers, accumulate 8", answering),
    Case("BERT, remat", training(BERT, None, remat=True), ONE),
    Case("BERT, tensor", training(BERT, "tensor"), EIGHT),
    Case("Qwen 3 with LoRA, accumulate 8", chatting),
    Case("Qwen 3, prefill", replying, ONE),
    Case("Generation, prefill", reading_prompts),
    Case("Generation, decode", decoding),
    Case("GPT-2 XL, data", training(GPT2_XL, "data"), EIGHT, has_to_fit=False),
    Case("GPT-2 XL, fsdp", training(GPT2_XL, "fsdp"), EIGHT),
]


def check(case: Case, machine: str) -> bool:
    """Print the table's row, and say whether it is as it should be."""
    chip, rows, columns = MACHINES[machine]
    room = next(x.memory_gb for x in TPU_CHIPS if x.name == chip)
    devices = topologies.get_topology_desc(
        f"{chip}:{rows}x{columns}", platform="tpu", chips_per_host_bounds=(rows, columns, 1)
    ).devices
    with mock.patch("jax.default_backend", return_value="tpu"):  # our linear layers ask
        step, beside = case.lower(devices)
    started = time.perf_counter()
    try:
        memory = memory_of(step.compile())
    except jax.errors.JaxRuntimeError as error:
        if not re.search("RESOURCE_EXHAUSTED.*hbm", str(error), re.I):  # HBM is a chip's memory
            raise
        asked = re.search(r"([0-9.]+)G\b", str(error))
        figures, fits = ["", "", f"refused at {float(asked[1]):.1f}" if asked else "refused"], False
    else:
        held, working = memory.held + beside, memory.working
        figures = [f"{x / GIB:.1f}" for x in (held, working, held + working)]
        fits = (held + working) / GIB < room - MARGIN
    verdict = ("yes" if fits else "no") + ("" if fits == case.has_to_fit else ": FAILED")
    seconds = f"{time.perf_counter() - started:.0f}"
    print("|", " | ".join([case.name, machine, *figures, verdict, seconds]), "|", flush=True)
    return fits == case.has_to_fit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="words that a row has to hold, such as BERT v6e")
    words = parser.parse_args().only
    rows = [(case, machine) for case in CASES for machine in case.machines]
    rows = [
        (c, m) for c, m in rows if all(word.lower() in f"{c.name} {m}".lower() for word in words)
    ]
    if not rows:
        parser.error(f"no row holds all of {', '.join(words)}")
    versions = ", ".join(f"{x} {metadata.version(x)}" for x in ("jax", "libtpu", "flax"))
    print(f"Compiled for a TPU, not run on one: {versions}. Memory is in GiB on one chip.\n")
    print("| Step | Chips | Held | Working | In all | Fits | Seconds to compile |")
    print("|---|---|---|---|---|---|---|", flush=True)
    sys.exit(0 if all([check(*row) for row in rows]) else 1)  # noqa: C419 (every row is printed)


if __name__ == "__main__":
    main()

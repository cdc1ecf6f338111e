"""Our training and decoding against their peers, in float32 on the CPU: docs/speed.md."""

import argparse
import os
import platform
import re
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

os.environ.update(JAX_PLATFORMS="cpu", TRANSFORMERS_NO_ADVISORY_WARNINGS="1")

import adapters
import decoding
import epochs
import first_step
import growth
import psutil
import race
import shell
import spans
import steps
from work import HELD

from helpers import CourseError

PARTS = ("steps", "bfloat16", "profile", "options", *epochs.MODELS)
PARTS += ("spans", "lora", "dpo", "growth", "decoding", "shell", "first-step", "race")
CPU = Path("/proc/cpuinfo")


def describe(flax_python: str | None) -> str:
    cpu = CPU.read_text("utf-8")
    name = found[1] if (found := re.search(r"model name\s*: (.*)", cpu)) else platform.processor()
    vectors = " with AVX-512" if "avx512f" in cpu else " with AVX2" if "avx2" in cpu else ""
    if os.getenv(HELD):
        vectors += ", held to AVX2"
    memory = psutil.virtual_memory().total / 2**30
    ours = (f"{x} {metadata.version(x)}" for x in ("jax", "flax", "optax", "torch", "transformers"))
    text = f"{os.cpu_count()} cores of {name}{vectors}, {memory:.0f} GiB. "
    text += f"Python {platform.python_version()}, {', '.join(ours)}."
    if flax_python:
        ask = "import jax, transformers as t; print(t.__version__, 'on jax', jax.__version__)"
        theirs = subprocess.check_output([flax_python, "-c", ask], encoding="utf-8").strip()
        return f"{text} The Flax peer is transformers {theirs}."
    return f"{text} Without --flax-python, transformers 4 and the race are left out."


def again_with_only_avx2() -> int:
    """This same command, with only_avx2.c loaded into it and into all that it starts."""
    with tempfile.TemporaryDirectory(prefix="hub-to-tpu-") as scratch:
        source = Path(__file__).with_name("only_avx2.c")
        library = f"{scratch}/only_avx2.so"
        # Bound now: finding a symbol later, inside the signal's handler, is not safe.
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", "-Wl,-z,now", source, "-o", library], check=True
        )
        variables = os.environ | {"LD_PRELOAD": library, HELD: "1"}
        return subprocess.call([sys.executable, *sys.argv], env=variables)


def shape(text: str) -> list[int]:
    rows, tokens = map(int, text.split("x"))
    return [rows, tokens]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    add("--flax-python", help="the Python of an environment with transformers 4")
    add("--ollama", metavar="PROGRAM", help="to decode against")
    add("--avx2", action="store_true", help="hide AVX-512, with no Ollama or torch.compile")
    usual = [[2, 256], [4, 512]]
    add("--shapes", nargs="+", type=shape, default=usual, help="options and race take the last")
    add("--rounds", type=int, default=5, help="timed steps for each (default: 5)")
    add("--minutes", type=float, default=10, help="for the old recipe (default: 10)")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}. Choose from {', '.join(PARTS)}")
    if sys.platform != "linux":
        parser.error("this reads peak memory from /proc, so it needs Linux")
    if given.rounds < 1:
        parser.error("--rounds has to be 1 or more")
    if given.avx2 and not os.getenv(HELD):
        sys.exit(again_with_only_avx2())

    print(describe(given.flax_python), flush=True)
    with tempfile.TemporaryDirectory(prefix="hub-to-tpu-") as scratch:
        for part in given.parts or PARTS:
            if part == "steps":
                steps.against_peers(given.shapes, given.rounds, given.flax_python, scratch)
            elif part == "bfloat16":
                if re.search(r"\b(avx512_|amx_)?bf16\b", CPU.read_text("utf-8")):
                    steps.in_bfloat16(given.shapes[0], given.rounds)
                else:
                    print("\nThis processor has no instructions for bfloat16.")
            elif part == "profile":
                steps.profile(given.shapes, given.rounds)
            elif part == "options":
                steps.memory_options(given.shapes[-1], given.rounds)
            elif part in epochs.MODELS:
                epochs.against_pytorch(part, scratch)
            elif part == "spans":
                spans.against_pytorch(given.rounds, scratch)
            elif part == "shell":
                shell.against_pytorch(given.rounds, scratch)
            elif part == "lora":
                adapters.against_peft(given.rounds, scratch)
            elif part == "decoding":
                ollama = None if given.avx2 else given.ollama
                decoding.against_peers(given.rounds, ollama, scratch)
            elif part == "dpo":
                adapters.against_trl(given.rounds, scratch)
            elif part == "growth":
                growth.by_layers(given.rounds)
            elif part == "first-step":
                first_step.profile(scratch)
            elif given.flax_python:
                race.against_old_recipe(given.shapes[-1], given.minutes, given.flax_python, scratch)


if __name__ == "__main__":
    try:
        main()
    except CourseError as error:
        raise SystemExit(f"Error: {error}") from None

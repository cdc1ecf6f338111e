"""How much of a step's time goes to matrix products, by each side's own profiler."""

import gzip
import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter

Split = tuple[float, float]  # a step's seconds: in all, and in matrix products


@contextmanager
def in_jax(program: str, splits: list[Split]) -> Iterator[None]:
    """Operations overlap, so this is the time during which any product is running."""
    import jax

    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            started = perf_counter()
            yield
            seconds = perf_counter() - started
        (file,) = Path(folder).rglob("*.trace.json.gz")
        events = json.loads(gzip.decompress(file.read_bytes()))["traceEvents"]
    # XLA does a product itself, or hands it to the YNNPACK library.
    names = set(re.findall(r"%(\S+) = .* dot\(", program))
    names |= set(re.findall(r"%(ynn_fusion\S*) = .*op_name=\S*dot_general", program))
    products = (x for x in events if x.get("name") in names)
    covered = until = 0.0
    for start, end in sorted((x["ts"], x["ts"] + x["dur"]) for x in products):
        covered, until = covered + max(end - max(start, until), 0), max(end, until)
    splits.append((seconds, covered / 1e6))


@contextmanager
def in_pytorch(splits: list[Split]) -> Iterator[None]:
    import torch

    with torch.profiler.profile() as profile:
        started = perf_counter()
        yield
        seconds = perf_counter() - started
    names = ("aten::mm", "aten::addmm", "aten::bmm")
    products = sum(x.self_cpu_time_total for x in profile.key_averages() if x.key in names)
    splits.append((seconds, products / 1e6))

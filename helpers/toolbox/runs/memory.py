"""How much memory is free, how much a step takes, and what to say when it runs out."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import psutil

from helpers._errors import CourseError
from helpers.toolbox.devices import Devices
from helpers.toolbox.editions import gettext

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
TRAINING_ADVICE = """Try these in order. On the command line they are --accumulate 4 and so on.
  accumulate=4      takes each batch in at least 4 parts, which leaves more room: the same result.
  remat=True        computes each block again instead of keeping it: the same result, but slower.
  dtype="bfloat16"  makes activations smaller. It is the default on a TPU, and slow on most CPUs.
  strategy="fsdp"   shares out the weights and the optimizer's state, if you have several devices.
A smaller batch or shorter rows help too: helpers.largest_batch finds the batch size that fits.
In a notebook, models from earlier cells still take room until you `del` them."""
READING_ADVICE = "Use a smaller batch size, which does not change the result, or shorter rows."


def free_memory(devices: Devices) -> int | None:
    """The bytes that are free now on the fullest of this process's `devices`, if they tell."""
    own = [device for device in devices if device.process_index == jax.process_index()]
    if own[0].platform != "cpu":
        every = [device.memory_stats() or {} for device in own]
        if not all("bytes_limit" in stats for stats in every):
            return None
        return min(stats["bytes_limit"] - stats["bytes_in_use"] for stats in every)
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # no container, or one whose limit is "max"
        free = min(free, int(CONTAINER_LIMIT.read_bytes()) - psutil.Process().memory_info().rss)
    return max(free, 0) // len(own)  # simulated devices share the one memory


def is_out_of_memory(error: BaseException) -> bool:
    """JAX raises it as a RuntimeError or as a ValueError, so only the words tell."""
    if isinstance(error, CourseError) or not isinstance(error, RuntimeError | ValueError):
        return isinstance(error, MemoryError)
    return "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)


@contextmanager
def advice_if_out_of_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        cause = (str(error) or "MemoryError").splitlines()[0][:200]
        raise CourseError(f"The memory ran out ({cause}).\n{advice}") from error


@dataclass(frozen=True, repr=False)
class Memory:
    """The bytes that a compiled step takes on one device."""

    held: int  # its arguments: the weights, the optimizer's state and the batch
    working: int  # all else: activations, gradients, and results that reuse no argument's room

    @property
    def total(self) -> int:
        return self.held + self.working

    def __repr__(self) -> str:
        total, held, working = map(megabytes, (self.total, self.held, self.working))
        return gettext("{}: {} held and {} to work in").format(total, held, working)


def memory_of(compiled: Any) -> Memory:
    plan = compiled.memory_analysis()
    results = plan.output_size_in_bytes - plan.alias_size_in_bytes  # donation reuses the rest
    working = plan.temp_size_in_bytes + plan.generated_code_size_in_bytes + results
    return Memory(plan.argument_size_in_bytes, working)


def megabytes(size: float) -> str:
    if size < 1e4:
        return f"{size:,.0f} bytes"
    return f"{size / 1e6:,.{0 if size >= 1e7 else 2}f} MB"


def planned_memory(lowered: Any) -> Memory:
    """As `memory_of`, but infinite if a TPU's compiler refuses what its chip cannot hold."""
    try:
        return memory_of(lowered.compile())
    except Exception as error:
        if is_out_of_memory(error):
            return Memory(0, math.inf)  # type: ignore[arg-type]
        raise

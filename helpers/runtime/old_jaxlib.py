"""A way round a fault of jaxlib before 0.8.2, which includes Colab's.

On a CPU, its XNNPACK kernels keep a packed copy of a matrix that is an argument of the program, and
use that again while the argument's address stays the same. After a donated step it does stay the
same, so training silently multiplies by old weights. Without XNNPACK the results are right.
"""

import os
from typing import Any

import jaxlib.version

IS_AFFECTED = jaxlib.version.__version_info__ < (0, 8, 2)
OPTION = "xla_cpu_use_xnnpack"


def turn_off_xnnpack() -> None:
    """For every program, the reader's own too. XLA reads its flags only once, when JAX starts."""
    if IS_AFFECTED and OPTION not in (flags := os.environ.get("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = f"{flags} --{OPTION}=false".strip()


def compiler_options(devices: Any) -> dict[str, bool] | None:
    """For our own steps, in case JAX had started before `helpers` was imported."""
    return {OPTION: False} if IS_AFFECTED and devices[0].platform == "cpu" else None

"""Finding out what JAX compiles."""

import logging
import re
from collections.abc import Callable
from logging.handlers import BufferingHandler

import jax


def compilations(work: Callable[[], object]) -> list[str]:
    """Call `work()` under `jax.log_compiles`. For each program compiled, its arguments' types."""
    logger, log = logging.getLogger("jax"), BufferingHandler(capacity=10**9)
    before = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [log], False
    try:
        with jax.log_compiles():
            work()
    finally:
        logger.handlers, logger.propagate = before
    lines = [record.getMessage() for record in log.buffer]
    return [" ".join(re.findall(r"\w+\[[\d,]*\]", x)) for x in lines if x.startswith("Compiling")]

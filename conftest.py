"""Settings for every test run. Notebook kernels inherit them through the environment."""

import os
import signal
import tempfile

_scratch = tempfile.TemporaryDirectory(prefix="hub-to-tpu-")
os.environ.update(
    COURSE_SIZE="tiny",
    COURSE_OUTPUT=f"{_scratch.name}/outputs",
    COURSE_DATA=f"{_scratch.name}/data",
    JAX_PLATFORMS="cpu",
    # Compiling is most of the time at size tiny, and each lesson is run three times.
    JAX_COMPILATION_CACHE_DIR=f"{_scratch.name}/compiled",
    JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0.2",
)
# A shell starts a background job with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_unconfigure():
    _scratch.cleanup()

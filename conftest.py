"""Settings for every test run. Notebook kernels inherit them through the environment."""

import os
import signal
import tempfile

_scratch = tempfile.TemporaryDirectory(prefix="hub-to-tpu-")
os.environ.update(
    COURSE_SIZE="tiny",
    COURSE_OUTPUT=f"{_scratch.name}/outputs",
    COURSE_DATA=f"{_scratch.name}/data",
    HF_DATASETS_CACHE=f"{_scratch.name}/datasets",
    JAX_PLATFORMS="cpu",
    # Compiling is most of the time at size tiny, and tests and lessons share many programs.
    JAX_COMPILATION_CACHE_DIR=f"{_scratch.name}/compiled",
    JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
)
# A shell starts a background job with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_itemcollected(item):
    if item.path.suffix == ".ipynb":
        item.add_marker("lesson")
    if item.path.parent.name == "real":
        item.add_marker("pytorch")


def pytest_unconfigure():
    _scratch.cleanup()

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

CLOSE_TO_JAX = "01", "04b", "06", "07", "08", "09"  # the lessons with pmap, Orbax and Pallas


def pytest_itemcollected(item):
    notebook = None
    if item.path.suffix == ".ipynb":
        item.add_marker("lesson")
        notebook = item.path
    elif item.get_closest_marker("solved") and hasattr(item, "callspec"):
        notebook = item.callspec.params["path"]
    if notebook and notebook.name.startswith(CLOSE_TO_JAX):
        item.add_marker("old_jax")
    if notebook and notebook.parent.name == "notebooks":
        item.add_marker("english")
    if item.path.parent.name == "real":
        item.add_marker("pytorch")


def pytest_unconfigure():
    _scratch.cleanup()

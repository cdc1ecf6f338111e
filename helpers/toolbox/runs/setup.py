"""Starting JAX, and choosing the size of a run."""

import contextlib
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import jax

from helpers._errors import CourseError
from helpers.toolbox.devices import (
    Devices,
    compute_dtype,
    default_devices,
)
from helpers.toolbox.editions import gettext, use_edition
from helpers.toolbox.folders import compiled_folder, output_folder
from helpers.toolbox.notices import notice
from helpers.toolbox.sizes import FULL_MEMORY, SIZES, Size, named_size

SIMULATED_DEVICES = 8
COMPILED_BYTES = 10**9  # beyond this, the programs that were used longest ago are deleted
WORTH_KEEPING = 0.2  # seconds of compiling


@dataclass(frozen=True, repr=False)
class Course:
    """What `setup` found and chose."""

    size: Size  # for the functions that take one. `toolbox/sizes.py` has its settings
    devices: Devices  # for real work: every accelerator, or else one CPU device
    simulated: Devices  # CPU devices that share this machine's cores, for learning
    output: Path  # the folder that the lessons write to

    def __repr__(self) -> str:
        return gettext(
            "Size:       {size}\n"
            "Trains on:  {count} x {kind}, in {dtype}\n"
            "Simulated:  {simulated} CPU device{s}\n"
            "Writes to:  {output}"
        ).format(
            size=self.size.name,
            count=len(self.devices),
            kind=self.devices[0].device_kind,
            dtype=compute_dtype(self.devices).name,
            simulated=len(self.simulated),
            s="s" if len(self.simulated) > 1 else "",
            output=self.output,
        )


def setup(
    size: str | None = None,
    *,
    edition: str | None = None,
    drive: bool = False,
    simulate: bool = True,
) -> Course:
    """Start JAX with simulated CPU devices beside any accelerator, and pick the size.

    Call it before any other JAX work. Calling it again is harmless.

    - `size`: "tiny", "laptop" or "full". By default COURSE_SIZE. Otherwise "full" on an accelerator
      that has bfloat16 and gives JAX 11 GiB, and "laptop" on anything else, such as a T4.
    - `edition`: "en" or "zh-TW", the language of the lines, labels and forms that `helpers` shows.
      It is "en" until a call chooses. Errors and warnings are English in both.
    - `drive`: on Colab, mount Google Drive and move the output folder there.
    - `simulate`: if false, there is one CPU device, whose work is done before a call returns. On a
      CPU, that trains faster.

    >>> course = helpers.setup("laptop")
    >>> course.size.name
    'laptop'
    """
    chosen = named_size(size)
    if edition:
        use_edition(edition)
    if drive:
        write_to_drive()
    start_jax(simulate)
    simulated = jax.local_devices(backend="cpu")[:SIMULATED_DEVICES]
    if simulate and len(simulated) < SIMULATED_DEVICES and not jax.distributed.is_initialized():
        notice(
            f"JAX had already started, with {len(simulated)} CPU device(s). To get "
            f"{SIMULATED_DEVICES}, restart the kernel and call helpers.setup() first."
        )
    devices = default_devices()
    chosen = chosen or default_size(devices)
    # A folder for each size, so that a quick try never replaces a model that took a while.
    return Course(chosen, devices, simulated, output_folder() / chosen.name)


def default_size(devices: Devices) -> Size:
    """`full` where it fits and takes minutes. Without bfloat16, a chip is too old for that."""
    device = devices[0]
    if device.platform == "cpu":
        return SIZES["laptop"]
    memory = (device.memory_stats() or {}).get("bytes_limit", 0)
    if compute_dtype(devices) != "bfloat16":
        reason = "could take an hour for a lesson"
    elif memory < FULL_MEMORY:
        reason = f"needs {FULL_MEMORY / 2**30:.0f} GiB, and JAX has {memory / 2**30:.1f}"
    else:
        return SIZES["full"]
    notice(
        f"The size is laptop, because on a {device.device_kind}, full {reason}. "
        'To try it anyway, use helpers.setup("full") or --size full.'
    )
    return SIZES["laptop"]


def start_jax(simulate: bool) -> None:
    """The settings that JAX reads once. If it has started already, they stay as they are."""
    with contextlib.suppress(RuntimeError):  # which changing the count then raises
        if not jax.distributed.is_initialized():  # several processes are the real thing
            count = SIMULATED_DEVICES if simulate else 1
            jax.config.update("jax_num_cpu_devices", count)  # each brings a thread of its own
            if count == 1:  # runs/workspace.py says why
                jax.config.update("jax_cpu_enable_async_dispatch", False)
            _keep_compiled_programs()  # among several, one that finds a program may hang the rest
        platforms = jax.config.values["jax_platforms"]
        if platforms and "cpu" not in platforms:  # JAX_PLATFORMS=tpu would hide the CPU
            jax.config.update("jax_platforms", f"{platforms},cpu")


def _keep_compiled_programs() -> None:
    """On disk, so that a second run need not compile. A cache that the user has set up stays."""
    options = jax.config.values
    if options["jax_compilation_cache_dir"] is None and options["jax_enable_compilation_cache"]:
        with contextlib.suppress(OSError, RuntimeError):  # no home, or one that is read-only
            compiled_folder().mkdir(parents=True, exist_ok=True)
            if os.access(compiled_folder(), os.W_OK):
                jax.config.update("jax_compilation_cache_dir", str(compiled_folder()))
                jax.config.update("jax_compilation_cache_max_size", COMPILED_BYTES)
                if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
                    jax.config.update("jax_persistent_cache_min_compile_time_secs", WORTH_KEEPING)
                # On a full disk JAX warns of each program, though it only has to compile again.
                warnings.filterwarnings("ignore", "Error .* persistent compilation cache entry")


# Google Drive, for what has to outlive a Colab machine.

MOUNT = "/content/drive"
# A file that is deleted there goes to Drive's bin, and counts against the free 15 GB for 30 days.
# So what matters is how much a run writes in all, and not how much of it is kept.
BYTES_FOR_A_RUN = 3e9


def saves_allowed(folder: Path, size: int) -> int | None:
    """How many checkpoints of this size a run should write, its last included. None for any."""
    is_on_drive = folder.resolve().is_relative_to(MOUNT)
    return max(2, int(BYTES_FOR_A_RUN // size)) if is_on_drive else None


def write_to_drive() -> None:
    """Mount Drive and put the output folder there, for this process and any that it starts."""
    try:
        from google.colab import drive
    except ImportError:
        raise CourseError(
            "drive=True works only on Colab. Elsewhere, leave it False, and choose a folder with "
            "the environment variable COURSE_OUTPUT."
        ) from None
    try:
        drive.mount(MOUNT)
    except Exception as error:  # Colab has error classes of its own, and Kaggle imitates it
        raise CourseError(
            f"Google Drive was not mounted ({error}). On Colab, run the cell again and allow "
            "access. Or go on with drive=False."
        ) from None
    os.environ["COURSE_OUTPUT"] = f"{MOUNT}/MyDrive/hub-to-tpu"

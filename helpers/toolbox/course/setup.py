"""Starting JAX, and choosing the size of a run."""

import contextlib
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import jax

from helpers.toolbox.course.sizes import SIZES, Size, named_size
from helpers.toolbox.folders import compiled_folder, output_folder
from helpers.toolbox.notices import notice
from helpers.toolbox.runs.devices import (
    SIMULATED_DEVICES,
    Devices,
    compute_dtype,
    default_devices,
    is_pretend_tpu,
    is_pretending,
)
from helpers.toolbox.runs.drive import write_to_drive

COMPILED_BYTES = 10**9  # beyond this, the programs that were used longest ago are deleted


@dataclass(frozen=True, repr=False)
class Course:
    """What `setup` found and chose."""

    size: Size
    devices: Devices  # for real work: every accelerator, or else one CPU device
    simulated: Devices  # CPU devices that share this machine's cores, for learning
    output: Path

    def __repr__(self) -> str:
        return (
            f"Size:       {self.size.name}\n"
            f"Trains on:  {len(self.devices)} x {self.devices[0].device_kind}, "
            f"in {compute_dtype(self.devices).name}\n"
            f"Simulated:  {len(self.simulated)} CPU devices\n"
            f"Writes to:  {self.output}"
        )


def setup(size: str | None = None, *, drive: bool = False) -> Course:
    """Start JAX with simulated CPU devices beside any accelerator, and pick the size.

    `size` wins over COURSE_SIZE. With neither, a CPU gets `laptop` and an accelerator `full`.
    On Colab, `drive` mounts Google Drive and moves the output folder there.
    Call it before any other JAX work; calling it again is harmless.
    """
    chosen = named_size(size)
    if drive:
        write_to_drive()
    with contextlib.suppress(RuntimeError):  # the count is fixed once JAX has started
        if not jax.distributed.is_initialized():  # several processes are the real thing
            jax.config.update("jax_num_cpu_devices", SIMULATED_DEVICES + is_pretending())
            _keep_compiled_programs()  # among several, one that finds a program may hang the rest
        platforms = jax.config.values["jax_platforms"]
        if platforms and "cpu" not in platforms:  # JAX_PLATFORMS=tpu would hide the CPU
            jax.config.update("jax_platforms", f"{platforms},cpu")
    simulated = jax.local_devices(backend="cpu")[:SIMULATED_DEVICES]
    if len(simulated) < SIMULATED_DEVICES and not jax.distributed.is_initialized():
        notice(
            f"JAX had already started, with {len(simulated)} CPU device(s). To get "
            f"{SIMULATED_DEVICES}, restart the kernel and call helpers.setup() first."
        )
    devices = default_devices()
    if is_pretend_tpu(devices[0]):
        jax.config.update("jax_default_device", devices[0])
    chosen = chosen or SIZES["laptop" if devices[0].platform == "cpu" else "full"]
    # A folder for each size, so that a quick try never replaces a model that took a while.
    return Course(chosen, devices, simulated, output_folder() / chosen.name)


def _keep_compiled_programs() -> None:
    """On disk, so that a second run need not compile. A cache that the user has set up stays."""
    options = jax.config.values
    if options["jax_compilation_cache_dir"] is None and options["jax_enable_compilation_cache"]:
        with contextlib.suppress(OSError, RuntimeError):  # no home, or one that is read-only
            compiled_folder().mkdir(parents=True, exist_ok=True)
            if os.access(compiled_folder(), os.W_OK):
                jax.config.update("jax_compilation_cache_dir", str(compiled_folder()))
                jax.config.update("jax_compilation_cache_max_size", COMPILED_BYTES)
                # On a full disk JAX warns of each program, though it only has to compile again.
                warnings.filterwarnings("ignore", "Error .* persistent compilation cache entry")

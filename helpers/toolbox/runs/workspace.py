"""Keeping a CPU step's working memory from one step to the next.

XLA asks `malloc` for all of it as one block, in every step. Linux's glibc gives a large block back
to the system when it is freed, so each step would wait for its pages to be handed out and zeroed.
Only the main thread can keep one, and steps run there after `setup(simulate=False)`.
Only telling glibc to keep freed memory is not enough: the block then moves now and then, and a run
holds several times what its step needs.
"""

import ctypes
import platform
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax

from helpers.toolbox.devices import Devices

TRIM_THRESHOLD = -1  # mallopt's numbers for its settings
MMAP_THRESHOLD = -3
MMAP_MAX = -4
KEEPING = {MMAP_MAX: 0, TRIM_THRESHOLD: -1}
USUAL = {MMAP_MAX: 65_536, MMAP_THRESHOLD: 2**25, TRIM_THRESHOLD: 2**26}  # where glibc settles
ALIGNING = 128  # the bytes that glibc adds to a block that has to be aligned
MOST_PLUGS = 64
WAITS = 0, 0.001, 0.005, 0.03  # seconds. Another thread may free the last step's block a bit late.


def can_keep(devices: Devices) -> bool:
    is_main = threading.current_thread() is threading.main_thread()
    is_one_cpu = [device.platform for device in devices] == ["cpu"]
    steps_run_here = is_main and not jax.config.values["jax_cpu_enable_async_dispatch"]
    return steps_run_here and is_one_cpu and platform.libc_ver()[0] == "glibc"


class Workspace:
    """One run's working memory. Outside `kept`, or where it cannot be kept, this does nothing."""

    def __init__(self) -> None:
        self.libc: Any = None
        self.sizes: set[int] = set()
        self.place = 0  # the block's address
        self.plugs: list[int] = []  # blocks that nobody touches, and so take no memory

    @contextmanager
    def kept(self, devices: Devices) -> Iterator[None]:
        if not can_keep(devices):
            yield
            return
        self.libc = libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        libc.sbrk.restype = ctypes.c_void_p
        try:
            for setting in KEEPING.items():
                libc.mallopt(*setting)
            yield
        finally:
            for setting in USUAL.items():
                libc.mallopt(*setting)
            while self.plugs:
                self._free(self.plugs.pop())
            self.give_back()
            self.libc = None

    def give_back(self) -> None:
        if self.libc:
            self.libc.malloc_trim(0)

    def make_room(self, size: int) -> None:
        """Call this before each step, with the bytes that it works in. All sizes share one place.

        A small allocation can get in the block's way, so that it moves and leaves its old pages
        idle. So look where it will go, which touches no page, and give those back beforehand.
        """
        if not self.libc:
            return
        if size in self.sizes and any(map(self._is_in_place, WAITS)):
            return
        self.sizes.add(size)
        self.give_back()
        # An allocation goes to the smallest gap that fits. So small ones get a gap of their own,
        # fenced off from the block's place. With none, they would push the block on at every step.
        spare = self._take(max(self.sizes) // 10)
        self.plugs.append(self._take(max(self.sizes) // 10))
        self.place = self._take(max(self.sizes))
        # And the block gets no other gap. One can be a little smaller than the size we are told.
        heap_end = self.libc.sbrk(ctypes.c_ssize_t(0))  # what goes past it was in no gap
        for wanted in sorted((size * 9 // 10 for size in self.sizes), reverse=True):
            gap = self._take(wanted)
            while gap + wanted <= heap_end and len(self.plugs) < MOST_PLUGS:
                self.plugs.append(gap)
                gap = self._take(wanted)
            self._free(gap)
        self._free(self.place)
        self._free(spare)

    def _is_in_place(self, wait: float) -> bool:
        time.sleep(wait)
        place = self._take(max(self.sizes))
        self._free(place)
        return abs(place - self.place) <= max(self.sizes) / 10

    def _take(self, size: int) -> int:
        return self.libc.malloc(ctypes.c_size_t(size + ALIGNING)) or 0

    def _free(self, place: int) -> None:
        self.libc.free(ctypes.c_void_p(place))

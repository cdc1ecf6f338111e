"""Ctrl-C and a notebook's stop button, held back until it is safe to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import jax

from helpers.runtime.processes import from_each, is_time_to_talk


class StopButton(ExitStack):
    """One process stops at once, or at the end of its step. Several stop after the same step."""

    def __enter__(self) -> "StopButton":
        # One that stopped by itself would leave the others waiting for it.
        self.pressed = self.enter_context(_recording()) if jax.process_count() > 1 else None
        return self

    @contextmanager
    def held(self) -> Iterator[None]:
        """An interrupt in this block is passed on at its end."""
        handler: Any = signal.getsignal(signal.SIGINT)
        with _recording() as arrived:
            yield
        if arrived:
            handler(*arrived[0])

    @contextmanager
    def after(self, step: int) -> Iterator[None]:
        with self.held():
            yield
        if self.pressed is not None and is_time_to_talk(step) and any(from_each(len(self.pressed))):
            raise KeyboardInterrupt


@contextmanager
def _recording() -> Iterator[list[Any]]:
    """Interrupts in this block are only added to the list."""
    arrived: list[Any] = []
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield arrived  # no interrupt can arrive here
        return
    signal.signal(signal.SIGINT, lambda *details: arrived.append(details))
    try:
        yield arrived
    finally:
        signal.signal(signal.SIGINT, handler)

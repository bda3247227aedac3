"""Holds Ctrl-C back while Python code takes locks, or changes state that must not be left half changed."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# Those whose handlers raise, as interrupts, shutdowns and timeouts do.
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGALRM") if hasattr(signal, name)]


@contextmanager
def deferred() -> Iterator[None]:
    """Signals that arrive meanwhile are handled at the end. Other threads than the main one never handle any."""
    on_main = threading.current_thread() is threading.main_thread()
    handlers = {number: handler for number in _SIGNALS if on_main and callable(handler := signal.getsignal(number))}
    arrived: dict[int, FrameType | None] = {}
    holding = True

    def hold(number: int, frame: FrameType | None) -> None:
        if holding:
            arrived[number] = frame
        else:  # One signal has cut short the restoring of another's handler.
            handlers[number](number, frame)

    try:
        for number in handlers:
            signal.signal(number, hold)
        yield
    finally:
        try:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        finally:
            holding = False
        for number, frame in arrived.items():
            handlers[number](number, frame)

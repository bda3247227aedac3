"""Lets an object announce changes without knowing who watches."""

import logging
from collections.abc import Callable


class Signal:
    """Calls its listeners, on the thread that emits. They read what they need from the source."""

    def __init__(self) -> None:
        self._listeners: list[Callable[[], None]] = []

    def connect(self, listener: Callable[[], None]) -> Callable[[], None]:
        """Add a listener, and return the function that removes it."""
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener)

    def emit(self) -> None:
        for listener in tuple(self._listeners):
            try:
                listener()
            except Exception:
                # A broken view must harm neither the source nor the other listeners.
                logging.getLogger("nbnn").exception("A listener failed.")

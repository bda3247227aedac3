"""Pauses Python's garbage collector where it would find nothing, and calls it where it would come too late."""

import gc
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_WORTH_THE_YOUNG, _WORTH_ALL = 1 << 23, 1 << 29


@contextmanager
def collector_paused() -> Iterator[None]:
    """Around work that makes many objects and keeps them.

    Python would go through all objects several times meanwhile, for 0.4 s each once PyTorch is loaded.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Ballast:
    """Large arrays that end up in models. Only the collector frees a model, and it counts objects, not bytes."""

    def __init__(self) -> None:
        self._arrays: list[tuple[weakref.ref[Any], int]] = []
        self._in_use = 0
        """What the last full collection left."""

    def add(self, array: Any) -> None:
        self._arrays.append((weakref.ref(array), array.nbytes))

    def shed(self) -> None:
        """Before more is allocated. Young objects are quick to go through. The others wait until it has doubled."""
        if gc.isenabled() and self._held() >= _WORTH_THE_YOUNG:
            gc.collect(1)
            if self._held() >= max(_WORTH_ALL, 2 * self._in_use):
                gc.collect()
                self._in_use = self._held()

    def _held(self) -> int:
        self._arrays = [each for each in self._arrays if each[0]() is not None]
        held = sum(nbytes for _, nbytes in self._arrays)
        self._in_use = min(self._in_use, held)
        return held

"""The threads that help with jobs."""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from nbnn.backends.cpu import handover
from nbnn.backends.cpu.crowding import Crowding
from nbnn.process import fork

_NICENESS = 10
_SECONDS_OF_SITTING_OUT = 0.1


class Team:
    """Helpers start when first needed, and use no CPU between jobs. One that other work keeps from a core sits out."""

    def __init__(self) -> None:
        self._start_afresh()
        # A forked process has none of its parent's threads, of which one may have held the lock.
        fork.in_child(self._start_afresh)

    def _start_afresh(self) -> None:
        self._lock, self._size = threading.Lock(), 0
        self._queue: SimpleQueue[tuple[Callable[[int], None], int]] = SimpleQueue()
        self.board = (ctypes.c_int64 * handover.WORDS)()
        self.has_taken_all = self._queue.empty

    def help(self, work: Callable[[int], None], helpers: int) -> None:
        """Have `work` called with 1 to `helpers`, each when a helper is free. Nobody waits for that."""
        with self._lock:
            while self._size < helpers:
                threading.Thread(target=self._serve, name=f"nbnn-cpu-{self._size + 1}", daemon=True).start()
                self._size += 1
        for number in range(1, helpers + 1):
            self._queue.put((work, number))

    def _serve(self) -> None:
        if sys.platform == "linux":
            # There it applies to this thread alone, which then gives way to a busy cell.
            with suppress(OSError):
                os.nice(_NICENESS)
        crowding = Crowding()
        while True:
            work, number = self._queue.get()
            if crowding.is_crowded:
                crowding.try_out()
            if not crowding.is_crowded:
                work(number)
                del work
                crowding.review()
            else:
                del work
                self._sit_out()

    def _sit_out(self) -> None:
        """A job gets on without the helpers that never come. Calls for help that wait would keep its memory."""
        time.sleep(_SECONDS_OF_SITTING_OUT)
        with suppress(Empty):
            while self._queue.qsize() > 1:
                self._queue.get_nowait()

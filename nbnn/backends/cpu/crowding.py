"""Tells a helper whether it gets a core when it wants one. If it does not, all wait for each piece that it holds."""

import hashlib
import os
from contextlib import suppress

# In nanoseconds. A shorter stretch says little, since the system's own slices last a few milliseconds.
_LEAST_OBSERVED = 20_000_000
# For each unit of running. With its low priority, a helper that shares a core with one busy thread waits for nine.
_MOST_WAITING = 3
# About 8 ms.
_ROUNDS_OF_A_TRIAL = 40_000


class Crowding:
    """For the thread that makes it. Only Linux keeps the count, and elsewhere no thread is ever crowded."""

    def __init__(self) -> None:
        self._counts: int | None = None
        with suppress(OSError):
            self._counts = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
        self._last = self._read()
        self.is_crowded = False

    def review(self) -> None:
        """After some work: whether it has lately spent most of its time in line for a core."""
        now = self._read()
        ran, waited = now[0] - self._last[0], now[1] - self._last[1]
        if ran + waited >= _LEAST_OBSERVED:
            self._last, self.is_crowded = now, waited > _MOST_WAITING * ran

    def try_out(self) -> None:
        """Find out with work that nobody waits for. The standard library does this without the GIL."""
        first = self._read()
        hashlib.pbkdf2_hmac("sha256", b"", b"", _ROUNDS_OF_A_TRIAL)
        self._last = self._read()
        self.is_crowded = self._last[1] - first[1] > _MOST_WAITING / 2 * (self._last[0] - first[0])

    def _read(self) -> tuple[int, int]:
        if self._counts is None:
            return 0, 0
        ran, waited, *_ = os.pread(self._counts, 128, 0).split()
        return int(ran), int(waited)

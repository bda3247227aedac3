"""Measures time and memory. MXNet's interpreter imports this too, so it needs only the standard library."""

import os
import resource
import sys
import time
from collections.abc import Callable

# A first call is to compile, however often a script has run before.
os.environ.setdefault("NBNN_CACHE", "off")

TURN = 0.3
"""Seconds that a contender is timed for in one round."""


def seconds_of(work: Callable, *arguments) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def seconds_each(work: Callable[[int], object], duration: float = 0.5, clock=time.perf_counter) -> float:
    """The time of one repeat, where `work(n)` makes n of them."""
    repeats = 1
    while True:
        start = clock()
        work(repeats)
        elapsed = clock() - start
        if elapsed > duration:
            return elapsed / repeats
        repeats = max(repeats + 1, min(repeats * 10, int(repeats * 1.2 * duration / elapsed)))


def timer(work: Callable[[int], object], duration: float = TURN, clock=time.perf_counter) -> Callable[[], float]:
    """Warms `work` up, and gives a function that measures one repeat of it."""
    work(1)
    return lambda: seconds_each(work, duration, clock)


def call_timer(function: Callable, *arguments, duration: float = TURN / 3, clock=time.perf_counter):
    def work(calls: int) -> None:
        for _ in range(calls):
            function(*arguments)

    return timer(work, duration, clock)


def peak_bytes() -> int:
    """The most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

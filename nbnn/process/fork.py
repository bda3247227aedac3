"""What a fork has to wait for, and what its child has to forget: it gets none of the parent's other threads."""

import os
import sys
import threading
from collections.abc import Callable, Iterable

# Windows cannot fork.
_register = getattr(os, "register_at_fork", lambda **handlers: None)


def is_multiprocessing_child() -> bool:
    return "multiprocessing" in sys.modules and sys.modules["multiprocessing"].parent_process() is not None


def in_child(start_afresh: Callable[[], None]) -> None:
    _register(after_in_child=start_afresh)


def wait_for(locks: Callable[[], Iterable["threading.RLock"]]) -> None:
    """Hold these locks over each fork, in this order, so that the child finds no work under them half done."""
    forking = threading.local()

    def acquire() -> None:
        forking.held = []
        for lock in locks():
            lock.acquire()
            forking.held.append(lock)

    def release() -> None:
        for lock in forking.held:
            lock.release()

    _register(before=acquire, after_in_parent=release, after_in_child=release)

"""Locks that a forked process finds free, since it has none of the threads that held them."""

import threading
import weakref
from typing import Any

from nbnn.process import fork

_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def new_lock() -> "threading.RLock":
    """Name it directly in `with`: an interrupt can leak a lock that Python code takes, as a context manager's does."""
    lock = threading.RLock()
    _locks.add(lock)
    return lock


def _free_all() -> None:
    for lock in _locks:
        # It is free, or else the forking thread's, which goes on and will release it.
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()  # What `logging` does. Nothing public frees another thread's lock.


fork.in_child(_free_all)

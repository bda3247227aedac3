"""Workers as threads of this process, for the many graphs that need no real cluster. `client` is their number."""

import ctypes
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np

from nbnn.cluster import device, member
from nbnn.cluster.links import Link, Word
from nbnn.errors import WorkerError


class Meeting:
    def __init__(self):
        self.arrays, self.sizes, self.barrier = {}, [], None
        self._lock = threading.Lock()

    def join(self, workers):
        with self._lock:
            self.barrier = self.barrier or threading.Barrier(workers, timeout=60)

    def sum(self, rank, array):
        self.arrays[rank] = array.copy()
        self.barrier.wait()
        self.sizes += [array.size] * (not rank)
        with np.errstate(all="ignore"):  # The gaps between the sums hold anything.
            array[:] = sum(self.arrays[each] for each in sorted(self.arrays))
        self.barrier.wait()


class ThreadLink(Link):
    meeting = None

    def invite(self):
        ThreadLink.meeting = Meeting()

    def join(self, invitation, rank, places):
        (meeting := self.meeting).join(len(places))

        def add(_, values, count):
            meeting.sum(rank, np.ctypeslib.as_array(values, (count,)))

        self._callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.POINTER(ctypes.c_float), ctypes.c_int64)(add)
        self.words[Word.FUNCTION] = ctypes.cast(self._callback, ctypes.c_void_p).value


class ThreadCrew:
    is_lost, lost, memory = False, WorkerError, 2**30

    def __init__(self, count):
        self.workers, self.orders = [f"thread {rank}" for rank in range(count)], []
        alike = {"state": SimpleNamespace(nthreads=1), "memory_manager": SimpleNamespace(memory_limit=self.memory)}
        self.members = [member.Member(SimpleNamespace(address=each, ip="", **alike)) for each in self.workers]

    def tell(self, orders):
        self.orders += orders
        with ThreadPoolExecutor(len(self.members)) as pool:
            answers = list(pool.map(lambda each: each.obey(pickle.loads(pickle.dumps(orders))), self.members))
        return lambda: answers


def use_threads(monkeypatch):
    monkeypatch.setattr(device, "Crew", ThreadCrew)
    monkeypatch.setitem(member.LIBRARIES, "Gloo", ThreadLink)

import ctypes
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

from nbnn.backends.cpu import naps, team
from nbnn.backends.cpu.chains import Chain, Task
from nbnn.backends.cpu.crowding import Crowding
from nbnn.backends.cpu.device import CpuDevice
from nbnn.backends.cpu.image import _useful_threads
from nbnn.backends.cpu.jit import Jit
from nbnn.backends.cpu.target import host
from tests.api.samples import until
from tests.backends.cpu.test_cpu_device import after, training_step


@pytest.mark.parametrize(
    ("timer", "is_set", "want"), [(77, 1, [0, 1, 2, 3]), (77, 0, [0, 1, 3]), (0, 0, [0, 4])], ids=str
)
def test_the_nap_for_windows_waits_on_a_fine_timer_and_closes_it(timer, is_set, want):
    """With stand-ins for the system's functions."""
    calls, word, half = [], ctypes.c_int64, ctypes.c_int32
    forms = [(word, word, half, half), (word, ctypes.POINTER(word), half, word, word, half), (word, half), (word,), ()]
    arguments = [(0, 0, 2, 0x1F0003), (77, -500, 0, 0, 0, 0), (77, -1), (77,), ()]

    def stand_in(place):
        def called(*given):
            calls.append((place, tuple(each if isinstance(each, int) else each[0] for each in given)))
            return [timer, is_set, 0, 1, 1][place]

        return ctypes.CFUNCTYPE(word, *forms[place])(called)

    functions, nap = list(map(stand_in, range(len(naps.WINDOWS_CALLS)))), Jit(host()).load_driver()[-1]

    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(nap.address)((word * 5)(*map(naps.address_of, functions)))

    assert calls == [(place, arguments[place]) for place in want]


@pytest.mark.skipif(not Path("/proc/thread-self/schedstat").exists(), reason="the system keeps no count")
def test_a_helper_finds_out_that_it_shares_its_core():
    def verdict():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        loop = "print(flush=True)\nwhile True: pass"
        with subprocess.Popen([sys.executable, "-S", "-c", loop], stdout=subprocess.PIPE) as busy:
            try:
                busy.stdout.readline()
                os.nice(10)
                crowding = Crowding()
                return any(crowding.try_out() or crowding.is_crowded for _ in range(20))
            finally:
                busy.kill()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(verdict).result()


def test_a_crowded_helper_takes_no_work_until_it_has_a_core_again(monkeypatch):
    crowded, trials, done = [True], [], threading.Semaphore(0)
    monkeypatch.setattr(team, "_SECONDS_OF_SITTING_OUT", 0.001)
    monkeypatch.setattr(Crowding, "review", lambda self: setattr(self, "is_crowded", crowded[0]))
    monkeypatch.setattr(Crowding, "try_out", lambda self: self.review() or trials.append(self.is_crowded))
    device, step = CpuDevice(threads=2), training_step()
    device.team.help(lambda _: done.release(), 1)
    assert done.acquire(timeout=30)

    device.team.help(lambda _: done.release(), 1)
    for got, want in zip(after(device, 3, *step), after(CpuDevice(threads=1), 3, *step), strict=True):
        assert_array_equal(got, want)
    until(lambda: trials and device.team.has_taken_all())
    assert not done.acquire(blocking=False)

    crowded[0] = False
    device.team.help(lambda _: done.release(), 1)
    assert done.acquire(timeout=30)


@pytest.mark.parametrize(
    ("phases", "want"),
    [
        ([], 1),
        ([[(8, 1e6)]], 8),
        ([[(8, 1e6), (8, 1e6)]], 16),
        # The wide phase takes 1% of the time that 8 threads need.
        ([[(8, 1e6)], [(32, 1e4)]], 8),
        ([[(1, 1e6), (32, 4e5)]], 2),
        ([[(1, 1e6)], [(32, 1e4)]], 1),
    ],
)
def test_a_job_takes_no_thread_that_would_only_wait(phases, want):
    phases = [[Chain(0, pieces, [Task(None, 0, cycles)], 1, pieces) for pieces, cycles in phase] for phase in phases]

    assert _useful_threads(phases, 64) == want

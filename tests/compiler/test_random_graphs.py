import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from nbnn.backends.cpu import (
    borders,
    chain_assignment,
    chains,
    panels,
    prefetching,
    recomputation,
    schedule,
    slices,
    winograd,
)
from nbnn.backends.cpu.device import CpuDevice
from nbnn.backends.reference import ReferenceDevice, evaluate
from nbnn.graph import convolution
from tests.backends.cpu.guards import guard
from tests.compiler.random_graphs import RandomGraphWithLoops
from tests.compiler.random_programs import RandomProgram
from tests.support import ROOT, assert_close, compute


def as_if_large(monkeypatch, seed):
    """Small graphs then take the paths of large ones: chains, partial sums, panels, slices and Winograd's method."""
    for module, name, value in [
        (schedule, "_SMALL_PROGRAM", 0),
        (schedule, "_SMALL_INFERENCE", 0),
        (schedule, "_SMALL_TURN", 0),
        (chain_assignment, "_SMALL_KERNEL", seed % 3 * 100),
        (chain_assignment, "LARGE_FACTOR", 1000),
        (panels, "_REUSE_WORTH_ALIGNING", 0),
        (chains, "_SMALL_PARTIAL_SUM", seed % 4 * 10),
        (panels, "_WIDE_ROW", 4),
        (panels, "_LONG_SUM", 8),
        (prefetching, "_LEAST_TERMS", 0),
        (prefetching, "_LEAST_BYTES", 0),
        (recomputation, "_LARGE_BYTES", 0),
        (recomputation, "_MANY_BYTES", 0),
        (recomputation, "_LONG_WAIT", seed % 3),
        (slices, "_BARRIER_CYCLES", 0),
        (slices, "_CYCLES_OF_A_CALL", 0),
        (slices, "_ELEMENTS_A_CYCLE", np.inf),
        (borders, "_LEAST_TERMS", 0),
        (borders, "_LEAST_COLUMNS", 2),
        (borders, "_TERMS_OF_A_LOOP", 0),
        (winograd, "_LEAST_GAIN", -np.inf),
        (winograd, "_LEAST_CONSTANT_GAIN", -np.inf),
        (convolution, "_WORTH_SKIPPING", 1),
    ]:
        monkeypatch.setattr(module, name, value)


# In 311, one product is stored twice in the same array.
@pytest.mark.parametrize("seed", sorted({311, *range(int(os.environ.get("NBNN_RANDOM_GRAPHS", "40")))}))
def test_random_graphs_match_the_reference_in_float64_and_stay_within_their_arrays(device, seed, monkeypatch):
    if seed % 2:
        as_if_large(monkeypatch, seed)
    graph = RandomGraphWithLoops(seed)
    outputs, weights = (graph.results, graph.weights) if seed % 5 == 0 else (graph.outputs, ())

    results = compute(device, outputs, graph.values, weights)

    for got, want in zip(results, evaluate(outputs, graph.values, np.dtype(np.float64)), strict=True):
        assert_close(got, want, 1e-3)
    if isinstance(device, CpuDevice):
        monkeypatch.setattr(device, "threads", 1)
        # One thread plays the slices of many.
        monkeypatch.setattr("nbnn.backends.cpu.device.in_slices", lambda *given: slices.in_slices(*given[:2], 24))
        monkeypatch.setattr(device._jit, "stored_program", lambda name: None)
        monkeypatch.setattr(device._jit, "store_program", lambda name, stored: None)
        guard(monkeypatch, at_end=seed % 8 < 6)
        for got, want in zip(compute(device, outputs, graph.values, weights), results, strict=True):
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("seed", range(int(os.environ.get("NBNN_RANDOM_GRAPHS", "40")) // 5))
def test_random_programs_match_the_reference_over_several_runs(device, seed, monkeypatch):
    if seed % 4:
        as_if_large(monkeypatch, seed)
    graph = RandomProgram(seed, trains=seed % 5 < 3)

    results = graph.play(device)

    for got, want in zip(results, graph.play(ReferenceDevice()), strict=True):
        assert_close(got, want, 1e-3)
    if isinstance(device, CpuDevice):
        monkeypatch.setattr("nbnn.backends.cpu.device._CYCLES_WORTH_HELP", 0)
        monkeypatch.setattr(device, "threads", 3)
        for got, want in zip(graph.play(device), results, strict=True):
            np.testing.assert_array_equal(got, want)


@pytest.mark.skipif(sys.platform == "win32", reason="the guards need mprotect")
@pytest.mark.parametrize(("at_end", "offset"), [(True, 4), (False, -4)])
def test_a_guard_catches_an_access_that_strays_by_one_element(at_end, offset):
    script = f"""
import pytest
from nbnn.backends.cpu import device, image
from nbnn.graph.node import variable
from tests.compiler.random_programs import RandomProgram
from tests.backends.cpu.guards import guard
from tests.support import compute

guard(pytest.MonkeyPatch(), {at_end})
place = image.ImageWriter._place
def strayed(self, storage, windows):
    found = place(self, storage, windows)
    return found._replace(address=found.address + {offset} * storage.is_temporary)
image.ImageWriter._place = strayed
x = variable((5, 5))
compute(device.CpuDevice(threads=1), [x @ (x + 1)], {{x: [[1] * 5] * 5}})
"""
    ended = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True)

    assert -ended.returncode in (signal.SIGSEGV, signal.SIGBUS)

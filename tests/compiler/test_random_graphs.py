import os

import numpy as np
import pytest

from nbnn.backends.cpu import schedule, winograd
from nbnn.backends.reference import evaluate
from tests.compiler.random_graphs import RandomGraph
from tests.support import assert_close, compute


@pytest.mark.parametrize("seed", range(int(os.environ.get("NBNN_RANDOM_GRAPHS", "40"))))
def test_random_graphs_match_the_reference_in_float64(device, seed, monkeypatch):
    if seed % 2:
        # Small graphs then take the paths of large ones: chains, partial sums and panels.
        monkeypatch.setattr(schedule, "_SMALL_PROGRAM", 0)
        monkeypatch.setattr(schedule, "_SMALL_KERNEL", seed % 3 * 100)
        monkeypatch.setattr(schedule, "_LARGE_FACTOR", 1000)
        monkeypatch.setattr(winograd, "_LEAST_GAIN", -np.inf)
    graph = RandomGraph(seed)

    results = compute(device, graph.outputs, graph.values)

    for got, want in zip(results, evaluate(graph.outputs, graph.values, np.dtype(np.float64)), strict=True):
        assert_close(got, want, 1e-3)

"""Convolutions that leave out the terms that meet only padding."""

import numpy as np
import pytest
import torch

from nbnn.backends.cpu import borders, winograd
from nbnn.backends.cpu.device import CpuDevice
from nbnn.backends.reference import evaluate
from nbnn.graph import ops
from tests.backends.cpu.guards import guard
from tests.compiler.test_precision import assert_close, drawn, with_gradients
from tests.graph.cases import convolution
from tests.graph.test_ops import traced
from tests.support import compile_afresh, compute

CASES = [
    convolution((6, 4, 4, 18), (3, 3), 40, padding=1),
    convolution((5, 3, 7, 9), (3, 5), 17, padding="same"),
    convolution((4, 7, 6, 16), (3, 3), 32, strides=2, padding=1),
    convolution((2, 5, 4, 16), (3, 2), 16, dilation=2, padding=2),
    convolution((4, 2, 1, 32), (3, 3), 16, padding=4),
    convolution((3, 10, 12), (5,), 48, groups=2, padding=3),
    convolution((2, 3, 2, 4, 8), (3, 3, 3), 16, padding=1),
    convolution((2, 3, 3, 500), (3, 3), 16, padding=1),
]


@pytest.fixture
def everywhere(monkeypatch):
    """Small products skip too. Gives a list that grows with each loop that does."""
    compile_afresh(monkeypatch)
    monkeypatch.setattr(borders, "_LEAST_TERMS", 0)
    monkeypatch.setattr(borders, "_TERMS_OF_A_LOOP", 0)
    loops, original = [], borders.turns_inside
    monkeypatch.setattr(borders, "turns_inside", lambda *args: loops.append(args) or original(*args))
    return loops


@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case.shapes))
def test_a_convolution_and_its_gradients_match_pytorch(case, everywhere, monkeypatch):
    guard(monkeypatch, at_end=bool(CASES.index(case) % 2))
    y, slopes, values = traced(case)
    *inputs, dy = (torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in values.values())

    results = compute(CpuDevice(threads=1), [y, *slopes], values)

    expected = case.theirs(*inputs)
    assert_close(results, [x.detach().numpy() for x in (expected, *torch.autograd.grad(expected, inputs, dy))])
    assert everywhere


@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case.shapes))
def test_a_pair_that_lies_half_in_the_padding_is_kept(case, everywhere):
    values = drawn(*case.shapes)
    outputs = with_gradients(case.ours, values)

    assert_close(compute(CpuDevice(threads=1), outputs, values), evaluate(outputs, values))


def test_a_small_map_reads_no_tap_that_meets_only_padding(monkeypatch):
    monkeypatch.setattr(winograd, "_LEAST_GAIN", np.inf)
    values = drawn((48, 2, 2, 64), (3, 3, 64, 64))
    x, kernel = values
    values[kernel][0, 0] = np.nan

    [y] = compute(CpuDevice(), [ops.conv(x, kernel, 1, "same")], values)

    assert np.isnan(y).all((0, 3)).tolist() == np.isnan(y).any((0, 3)).tolist() == [[False, False], [False, True]]


def test_threads_change_no_bit():
    values = drawn((8, 4, 4, 128), (3, 3, 128, 192))
    outputs = with_gradients(lambda x, w: ops.conv(x, w, 1, "same"), values)

    few, many = (compute(CpuDevice(threads=count), outputs, values) for count in (1, 12))

    assert [each.tobytes() for each in few] == [each.tobytes() for each in many]

"""Products in bfloat16, against float64 arithmetic on factors that NumPy has rounded."""

import os

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from nbnn.backends.cpu import pairs, panels
from nbnn.backends.cpu.device import CpuDevice
from nbnn.backends.cpu.target import host
from nbnn.backends.reference import evaluate
from nbnn.compiler.precision import in_precision
from nbnn.graph import ops
from nbnn.graph.autodiff import gradients
from nbnn.graph.dtype import BFLOAT16
from nbnn.graph.node import made_by, variable
from nbnn.graph.program import Assignment
from tests.backends.cpu.guards import guard
from tests.graph.cases import convolution
from tests.support import compile_afresh, compute

needs_pairs = pytest.mark.skipif(not host().multiplies_pairs, reason="this processor has no AVX-512 BF16")


def rounded(x):
    return x.astype(BFLOAT16).astype(np.float64)


def in_bfloat16(outputs):
    return [each.value for each in in_precision([Assignment(variable(y.shape), y) for y in outputs], "bfloat16")]


def drawn(*shapes, seed=0):
    random = np.random.default_rng(seed)
    return {variable(shape): random.standard_normal(shape, np.float32) for shape in shapes}


def with_gradients(function, values):
    """The result and its gradients for a drawn dy, which joins the values."""
    sources = list(values)
    with made_by("a layer"):
        y = function(*sources)
    values |= (dy := drawn(y.shape, seed=1))
    return in_bfloat16([y, *gradients([(y, *dy)], sources)])


def assert_close(results, expected, share=2e-6):
    """Leaving out one rounding would be a thousand times as far off."""
    for result, wanted in zip(results, expected, strict=True):
        assert_allclose(result, wanted, rtol=0, atol=share * np.abs(wanted).max())


@pytest.mark.parametrize("sizes", [(32, 64, 48), (37, 21, 19), (14, 50, 9)])
def test_a_product_and_its_gradients_round_their_factors_and_nothing_else(device, sizes):
    rows, terms, columns = sizes
    values = drawn((rows, terms), (terms, columns))

    results = compute(device, with_gradients(ops.matmul, values), values)

    x, w, dy = map(rounded, values.values())
    assert_close(results, [x @ w, dy @ w.T, x.T @ dy])


def test_short_sums_single_columns_and_losses_stay_in_float32(device):
    values = drawn((20, 3), (3, 20), (20, 1))
    (a, b, column), (x, y, z) = values, (each.astype(float) for each in values.values())
    with made_by("a layer"):
        positions, estimate = a @ b, b @ column

    results = compute(device, in_bfloat16([positions, estimate, b @ a]), values)

    assert_close(results, [x @ y, y @ z, y @ x])


def test_a_product_inside_a_scan_is_rounded(device):
    values = drawn((16, 32), (32, 32), (1, 16, 32))
    (start, w, steps), (h, weights, inputs) = values, values.values()
    with made_by("a layer"):
        results = ops.scan(lambda state, x: state @ w + x, [start], [ops.concatenate([steps, steps])])

    [states] = compute(device, in_bfloat16(results), values)

    assert_close(states, [rounded(before) @ rounded(weights) + inputs[0] for before in (h, states[0])])


def test_infinities_and_nans_pass_through(device):
    values = drawn((16, 32), (32, 32))
    x, w = values.values()
    x[3, 5], x[7, 0] = np.inf, np.nan
    with made_by("a layer"):
        y = ops.matmul(*values)

    [result] = compute(device, in_bfloat16([y]), values)

    assert_array_equal(result[3], np.inf * np.sign(w[5]))
    assert np.isnan(result[7]).all() and np.isfinite(np.delete(result, [3, 7], 0)).all()


def drawn_layer(random):
    def pick(*choices):
        return choices[random.integers(len(choices))]

    rows, width, columns = pick(1, 2, 7, 16, 26), pick(8, 9, 18, 32, 70), pick(2, 15, 16, 17, 48, 66)
    kind, size, stride, groups = random.integers(4), pick(1, 2, 3), pick(1, 1, 2), pick(1, 1, 2)
    if kind == 0:
        return ops.matmul, [(pick(rows, 130, 2100, 4098), pick(width, 600)), None, pick(columns, 530)]
    if kind == 1:
        return lambda a, b: a[..., 1:] @ ops.swapaxes(b, 1, 2), [(3, rows, width + 1), (3, columns, width)]
    lengths, padding = [pick(4, 7, 12) for _ in range(kind - 1)], pick("same", "valid")
    shapes = [(rows, *lengths, width * groups), (*[size] * len(lengths), width, columns * groups)]
    return lambda x, w: ops.conv(x, w, stride, padding, groups=groups), shapes


@needs_pairs
@pytest.mark.parametrize("seed", range(int(os.environ.get("NBNN_PRODUCTS", "24"))))
def test_drawn_products_in_pairs_match_the_reference_and_stay_within_their_arrays(seed, monkeypatch):
    guard(monkeypatch, at_end=bool(seed % 2))
    if seed % 4 > 1:
        monkeypatch.setattr(panels, "_REUSE_WORTH_PADDING", 0)
    function, (x, w, *columns) = drawn_layer(np.random.default_rng(seed))
    values = drawn(x, w or (x[-1], *columns))
    outputs = with_gradients(function, values)
    constant = list(values)[1:2] if seed % 3 == 0 else ()

    assert_close(compute(CpuDevice(threads=1), outputs, values, constant), evaluate(outputs, values), 5e-6)


@needs_pairs
def test_the_dot_product_is_used_and_threads_change_no_bit(monkeypatch):
    used, original = [], pairs.multiply_add
    compile_afresh(monkeypatch)
    monkeypatch.setattr(pairs, "multiply_add", lambda *args: used.append(args) or original(*args))
    values = drawn((2048, 96), (96, 80))
    outputs = with_gradients(ops.matmul, values)

    one, three = (compute(CpuDevice(threads=count), outputs, values) for count in (1, 3))

    assert used
    assert [each.tobytes() for each in one] == [each.tobytes() for each in three]


@needs_pairs
@pytest.mark.parametrize("shapes", [[(67, 45), (45, 51)], [(2, 17, 17, 3), (7, 7, 3, 32)]], ids=["dense", "stem"])
def test_an_odd_number_of_terms_is_padded_to_pairs_that_no_neighbour_reaches(shapes, monkeypatch):
    guard(monkeypatch, at_end=True)
    used, original = [], pairs.multiply_add
    monkeypatch.setattr(pairs, "multiply_add", lambda *args: used.append(args) or original(*args))
    values = drawn(*shapes)
    x, w = values
    values[x].reshape(-1, x.shape[-1])[7, 0] = np.nan
    with made_by("a layer"):
        outputs = in_bfloat16([x @ w if x.ndim == 2 else ops.conv(x, w, 2, "valid")])

    [result], [expected] = compute(CpuDevice(threads=1), outputs, values), evaluate(outputs, values)

    assert used
    assert_allclose(result, expected, atol=1e-4)


def served_convolution(shape, filters):
    values = drawn(shape, (3, 3, shape[-1], filters))
    with made_by("a layer"):
        outputs = in_bfloat16([ops.conv(*values, 1, "same")])
    return outputs, values, list(values)[1:]


@needs_pairs
@pytest.mark.parametrize("sizes", [((3, 14, 14, 128), 128), ((1, 13, 22, 70), 50), ((2, 20, 11, 49), 81)], ids=str)
def test_inference_by_winograds_method_errs_about_twice_as_much_as_one_rounding(sizes, monkeypatch):
    guard(monkeypatch, at_end=True)
    outputs, values, weights = served_convolution(*sizes)
    x, kernel = (torch.tensor(each, dtype=torch.float64) for each in values.values())
    exact = convolution(x.shape, (3, 3), sizes[1], padding=1).theirs(x, kernel).numpy()

    [result], [direct] = compute(CpuDevice(threads=1), outputs, values, weights), evaluate(outputs, values)

    assert 1.1 < np.linalg.norm(result - exact) / np.linalg.norm(direct - exact) < 2.1


@needs_pairs
@pytest.mark.parametrize("sizes", [(14, 14, 128), (6, 6, 64), (4, 4, 256)], ids=str)
def test_a_row_gets_the_same_bits_in_a_batch_of_any_size(sizes):
    outputs, values, weights = served_convolution((16, *sizes), sizes[-1])
    of_one, (row, kernel), _ = served_convolution((1, *sizes), sizes[-1])
    x, w = values.values()

    [first] = compute(CpuDevice(), of_one, {row: x[:1], kernel: w}, [kernel])

    assert_array_equal(first, compute(CpuDevice(), outputs, values, weights)[0][:1])

"""Products on tensor cores, against float64 arithmetic on factors that NumPy has rounded."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbnn
from benchmarks.workloads import dense
from nbnn.backends import selection
from nbnn.backends.cuda import chunks
from nbnn.backends.cuda.card import Card, Form
from nbnn.backends.cuda.device import CudaDevice
from nbnn.backends.cuda.gpu import Gpu
from nbnn.backends.cuda.self_check import CheckedDevice
from nbnn.backends.reference import evaluate
from nbnn.compiler.precision import in_precision
from nbnn.graph import ops
from nbnn.graph.autodiff import gradients
from nbnn.graph.dtype import BFLOAT16
from nbnn.graph.node import made_by, variable
from nbnn.graph.program import Assignment
from tests.backends.cuda import mock_runtime
from tests.backends.cuda.count_launches import routines
from tests.backends.cuda.test_kernels import normal
from tests.support import assert_close, compute

# Every large tile fills it.
SMALL_CARD = Card(multiprocessors=1)


@pytest.fixture(params=["bfloat16", "tf32"])
def precision(request, cuda, monkeypatch):
    if not cuda._gpu.has_tensor_cores:
        pytest.skip("needs an Ampere or newer GPU")
    monkeypatch.setattr(chunks, "MOST_WORK", 0)
    return request.param


def rounded(x, precision):
    """TF32 has 11 significant bits, and rounds a half away from zero."""
    if precision == "bfloat16":
        return x.astype(BFLOAT16).astype(float)
    fraction, exponent = np.frexp(x.astype(float))
    return np.ldexp(np.trunc(fraction * 2**11 + np.copysign(0.5, x)), exponent - 11)


def on_tensor_cores(cuda, precision, outputs, values, card=SMALL_CARD):
    """The results, and the routines that used them."""
    program = in_precision([Assignment(variable(y.shape), y) for y in outputs], precision)
    used = [each for each in routines(program, card) if "mma.sync" in each.text]
    return compute(CudaDevice(cuda._gpu, card), [each.value for each in program], values), used


def test_every_tile_with_its_factors_lying_either_way_and_an_epilogue(cuda, precision):
    # Rows, terms, columns, and which factors are transposed. Odd sizes are loaded singly.
    cases = [(120, 72, 128, 0, 0), (128, 40, 56, 0, 1), (56, 24, 120, 1, 0), (64, 64, 64, 1, 1), (123, 35, 29, 0, 1)]
    cases += [(31, 9, 127, 1, 0), (120, 33, 13, 1, 1), (16, 48, 248, 0, 0), (61, 17, 32, 0, 0), (32, 16, 56, 1, 1)]
    values, outputs, wanted = {}, [], []
    for rows, terms, columns, *flips in cases:
        shapes = [x[::-1] if flip else x for x, flip in zip([(rows, terms), (terms, columns)], flips, strict=True)]
        values |= (own := normal(*shapes, (columns,)))
        (a, b, bias), (x, w, shift) = (
            [each.T if flip else each for each, flip in zip(some, [*flips, 0], strict=True)]
            for some in (own, own.values())
        )
        with made_by("a layer"):
            outputs.append(ops.relu(a @ b + bias))
        wanted.append(np.maximum(rounded(x, precision) @ rounded(w, precision) + shift, 0))

    results, used = on_tensor_cores(cuda, precision, outputs, values)

    assert len(used) == len(cases)
    for got, want in zip(results, wanted, strict=True):
        assert_close(got, want, 1e-5)


@pytest.mark.parametrize(("channels", "filters", "strides"), [(32, 64, 1), (29, 61, 2)])
def test_a_convolution_and_both_gradients(cuda, precision, channels, filters, strides):
    x, weights = values = normal((2, 11, 14, channels), (3, 2, channels, filters))
    with made_by("a layer"):
        y = ops.conv(x, weights, strides=strides, padding="same")
    values |= (dy := normal(y.shape))
    outputs = [y, *gradients([(y, *dy)], [x, weights])]
    wanted = evaluate(outputs, {node: rounded(each, precision) for node, each in values.items()}, np.dtype(float))

    results, used = on_tensor_cores(cuda, precision, outputs, values)

    assert len(used) == 3
    for got, want in zip(results, wanted, strict=True):
        assert_close(got, want, 1e-5)


def test_a_stack_of_long_products_is_split_into_parts(cuda, precision):
    a, b = values = normal((2, 64, 2056), (2, 2056, 32))
    with made_by("a layer"):
        y = a @ b

    [got], [routine] = on_tensor_cores(cuda, precision, [y], values, Card(multiprocessors=32))

    assert routine.blocks > 2
    assert_close(got, rounded(values[a], precision) @ rounded(values[b], precision), 1e-5)


def test_a_product_inside_a_loop(cuda, precision):
    """Its weights come through a window, and so are stored in 32 bits."""
    start, weights, steps = values = normal((128, 320), (320, 320), (2, 128, 320))
    with made_by("a layer"):
        [states] = ops.scan(lambda state, x: state @ weights + x, [start], [steps])

    [got], used = on_tensor_cores(cuda, precision, [states], values)

    befores = rounded(np.stack([values[start], got[0]]), precision)
    assert used
    assert_close(got, befores @ rounded(values[weights], precision) + values[steps], 1e-5)


def test_an_infinity_or_a_nan_stays_in_its_own_row(cuda, precision):
    a, b = values = normal((61, 19), (19, 59))
    values[a][60, 18], values[a][7, 0] = np.inf, np.nan
    with made_by("a layer"):
        y = a @ b

    [got], [_] = on_tensor_cores(cuda, precision, [y], values)

    assert_array_equal(got[60], np.inf * np.sign(values[b][18]))
    assert np.isnan(got[7]).all() and np.isfinite(np.delete(got, [7, 60], 0)).all()


def fitted(device, precision):
    x = np.random.default_rng(0).standard_normal((128, 64), np.float32)
    model = nbnn.Model(given := nbnn.Input((64,)), dense(given, 64, 10), seed=0, device=device)
    return model.fit(x, x[:, :10].argmax(1), loss="cross_entropy", batch_size=64, steps=6, precision=precision).wait()


def test_fit_follows_the_reference_and_repeats_bit_for_bit(cuda, precision, monkeypatch):
    wanted, exact = (fitted("reference", each).history["step_loss"] for each in (precision, "float32"))
    monkeypatch.setattr(selection, "_open", lambda name: CudaDevice(cuda._gpu, SMALL_CARD))

    first, second = fitted("cuda", precision), fitted("cuda", precision)

    # A rounding to TF32 is up to 5e-4, and the reference makes none.
    assert_close(first.history["step_loss"], wanted, 5e-4)
    assert np.abs(np.subtract(first.history["step_loss"], exact)).max() > 1e-5
    for ours, again in zip(first.model.get_params().values(), second.model.get_params().values(), strict=True):
        assert_array_equal(ours, again)
    assert "gains no speed" not in first.progress().log


def test_an_older_card_computes_tf32_in_float32_and_says_so(runtime, monkeypatch):
    monkeypatch.setattr(mock_runtime, "_ATTRIBUTES", {16: 1, 75: 7, 76: 5})
    device = CheckedDevice(Gpu(mock_runtime.mocked_cupy()))
    monkeypatch.setattr(selection, "_open", lambda name: device)

    run = fitted("cuda", "tf32")

    assert_array_equal(run.history["step_loss"], fitted("cuda", "float32").history["step_loss"])
    assert "computes in float32" in run.progress().log and "failed" not in device.description
    assert device.verdict(Form.TF32) == "not on this card" and not any("mma" in each for each in runtime.sources)

"""Gradient cancelling and the quantizers. A surrogate gradient has no finite difference, so values are by hand."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import nbnn
from nbnn import layers as L
from nbnn import ops
from nbnn.graph.autodiff import gradients
from nbnn.graph.node import variable
from tests.support import compute

NAN, INF = np.nan, np.inf


def value_and_gradient(device, function, values, slopes):
    x, dy = variable((len(values),)), variable((len(values),))
    y = function(x)
    return compute(device, [y, *gradients([(y, dy)], [x])], {x: values, dy: slopes})


def test_gradient_cancel_passes_up_to_and_including_the_threshold(device):
    x = np.array([-1.5, -1, 0, 1, np.nextafter(np.float32(1), 2), NAN, INF, 2, 0.5], np.float32)

    y, dx = value_and_gradient(device, ops.gradient_cancel, x, [3, 3, 3, 3, 3, 3, 3, INF, -INF])

    assert_array_equal(y, x)
    assert_array_equal(dx, [0, 3, 3, 3, 0, 0, 0, 0, -INF])


@pytest.mark.parametrize(
    ("function", "x", "want", "slope"),
    [
        (ops.det_sign, [-2, -0.0, 0, 0.25, 3], [-1, 1, 1, 1, 1], [1, 1, 1, 1, 1]),
        (ops.approx_sign, [-2, -0.5, 0, 0.25, 1], [-1, -1, 1, 1, 1], [-2, 1, 2, 1.5, 0]),
        (ops.round_ste, [-2.5, -0.5, 0.49999997, 0.5, 2.5], [-3, -1, 0, 1, 3], [1, 1, 1, 1, 1]),
        (lambda x: ops.gradient_cancel(x, 0), [-1, 0, 1], [-1, 0, 1], [0, 1, 0]),
    ],
)
def test_quantizers_have_their_values_and_surrogate_slopes(device, function, x, want, slope):
    y, dx = value_and_gradient(device, function, x, np.full(len(x), 2))

    assert_array_equal(y, want)
    assert_array_equal(dx, 2 * np.array(slope))
    for dtype in (np.float32, np.float64):
        assert_array_equal(function(np.array(x, dtype)), np.array(want, dtype), strict=True)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint8", "int32", "int64"])
@pytest.mark.parametrize("cancel", [ops.gradient_cancel, L.GradientCancel(0.5)], ids=["op", "layer"])
def test_an_array_comes_back_at_once_as_a_copy_of_its_type(dtype, cancel):
    x = (np.arange(6).reshape(2, 3) / 0.3).astype(dtype)

    y = cancel(x)

    assert_array_equal(y, x, strict=True)
    assert not np.shares_memory(x, y)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csr_array])
@pytest.mark.parametrize("count", [0, 2])
@pytest.mark.parametrize("cancel", [ops.gradient_cancel, L.GradientCancel()], ids=["op", "layer"])
def test_a_csr_matrix_stays_sparse(kind, count, cancel):
    x = kind(([2.0, -0.5][:count], ([0, 7][:count], [10**11, 3][:count])), shape=(8, 10**12))

    y = cancel(x)

    assert (type(y), y.shape, y.dtype) == (kind, x.shape, x.dtype)
    for part in ("data", "indices", "indptr"):
        assert_array_equal(getattr(y, part), getattr(x, part))


@pytest.mark.parametrize("threshold", [-1, NAN, "1", None])
def test_a_threshold_must_be_a_number_of_zero_or_more(threshold):
    for x in (np.ones(2), nbnn.Input((2,))):
        with pytest.raises(ValueError, match="threshold"):
            ops.gradient_cancel(x, threshold)
    with pytest.raises(ValueError, match="threshold"):
        L.GradientCancel(threshold)


@pytest.mark.parametrize("cancel", [L.GradientCancel, lambda limit: lambda x: ops.gradient_cancel(x, limit)])
def test_a_module_cancels_the_gradient_of_its_input(cancel, device_name):
    x = nbnn.Input((4,), name="x")
    module = nbnn.Module(nbnn.Model(x, cancel(2)(x), device=device_name), {"x": (1, 4)}, inputs_need_grad=True)

    module.forward(np.array([[-INF, 2, NAN, 5]]))
    module.backward(np.array([[NAN, 7, 1, INF]]))

    assert_array_equal(module.get_outputs()[0], [[-INF, 2, NAN, 5]])
    assert_array_equal(module.get_input_grads()[0], [[0, 7, 0, 0]])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint8", "int32", "int64"])
def test_a_cancelled_input_keeps_its_type_through_a_model(dtype, device_name):
    x, values = nbnn.Input((4,), name="x", dtype=dtype), np.array([[0, 2, 3, 100]], dtype)
    model = nbnn.Model(x, [ops.gradient_cancel(L.GradientCancel(2)(x), 3), x * 0.5], device=device_name).clone()
    module = nbnn.Module(model, {"x": (1, 4)}, inputs_need_grad=True)

    module.forward(values)
    module.backward([np.full((1, 4), 1.5), None])

    for kept, computed in (model.predict(values), module.get_outputs()):
        assert_array_equal(kept, values, strict=True)
        assert computed.dtype == np.float32
    want = np.array([[1.5, 1.5, 0, 0]], dtype if "float" in dtype else np.float32)
    assert_array_equal(module.get_input_grads()[0], want, strict=True)


def test_an_integer_tensor_stays_one():
    x = nbnn.Input((2,), dtype="int32")

    y = nbnn.Model(x, L.GradientCancel()(x)).predict([[2**30 + 1, -3]])

    assert_array_equal(y, np.array([[2**30 + 1, -3]], np.int32), strict=True)


@pytest.mark.parametrize(("request_", "want"), [("write", [[1], [0]]), ("add", [[2], [0]]), ("null", None)])
def test_cancelled_gradients_are_written_added_or_skipped(request_, want):
    model = nbnn.Sequential([nbnn.Input((1,), name="x"), L.Dense(2, use_bias=False, name="d"), L.GradientCancel()])
    model.set_params({"d_weight": [[0.5], [3]]})
    module = nbnn.Module(model, {"x": (1, 1)}, grad_req=request_, inputs_need_grad=True)

    for _ in range(2):
        module.forward(np.ones((1, 1)))
        module.backward(np.ones((1, 2)))

    assert {name: each.tolist() for name, each in module.get_param_grads().items()}.get("d_weight") == want
    assert module.get_input_grads()[0].item() == {"write": 0.5, "add": 1, "null": 0}[request_]


def test_a_module_that_skips_all_gradients_takes_its_steps_and_changes_nothing(device_name):
    model = nbnn.Sequential([nbnn.Input((1,)), L.Dense(2), L.GradientCancel()], device=device_name)
    module = nbnn.Module(model, (1, 1), grad_req="null")
    module.init_optimizer("sgd", wd=1)
    before = module.get_params()

    module.forward(np.ones((1, 1)))
    module.backward(np.ones((1, 2)))
    module.update()

    assert module.get_param_grads() == {}
    np.testing.assert_equal(module.get_params(), before)


@pytest.mark.parametrize(("request_", "total"), [("write", 1), ("add", 2), ({"x": "add"}, 2)])
def test_the_gradient_of_an_input_adds_up_until_it_is_cleared(request_, total, device_name):
    model = nbnn.Sequential([nbnn.Input((2,), name="x"), L.GradientCancel()], device=device_name)
    module = nbnn.Module(model, {"x": (1, 2)}, grad_req=request_, inputs_need_grad=True)

    def after_a_pass():
        module.forward(np.array([[1, 2]]))
        module.backward(np.ones((1, 2)))
        return module.get_input_grads()[0].tolist()

    assert [after_a_pass(), after_a_pass()] == [[[1, 0]], [[total, 0]]]
    module.zero_grad()
    assert after_a_pass() == [[1, 0]]

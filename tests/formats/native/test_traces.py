import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbnn
from nbnn import FormatError, Input, Model, ShapeError, from_config, ops
from nbnn import layers as L
from nbnn.backends.selection import choose
from nbnn.formats.native.traces.steps import OpsTrace, Step, Value
from nbnn.formats.native.traces.verification import ops_trace
from nbnn.graph.elementwise import remainder
from tests.formats.models import Gated, Noisy
from tests.layers.running import normal, run
from tests.support import DATA, assert_close

REFERENCE = choose("reference").device


def model_of(build, *shapes, **methods):
    inputs = [Input(shape) for shape in shapes or [(None, 4)]]
    layer = type(nbnn.Layer)("Mine", (nbnn.Layer,), {"build": build, **methods})()
    return Model(inputs, layer(inputs))


def test_a_trace_holds_public_ops_and_not_what_they_are_made_of():
    model = model_of(lambda self, x: ops.gelu(x * self.param("gain", 4)) / x.shape[0])

    trace = ops_trace(model["mine1"], [model.input.node])

    assert trace.steps == [
        Step("param", ("gain",), {}),
        Step("multiply", (Value(0), Value(1)), {}),
        Step("gelu", (Value(2),), {}),
        Step("size", (Value(0), 0), {}),
        Step("divide", (Value(3), Value(4)), {}),
    ]
    assert trace.outputs == (Value(5),)


@pytest.mark.parametrize(
    "scale",
    [
        lambda n, t: 1.0 / n,
        lambda n, t: np.float64(2) * t,
        lambda n, t: float(t),
        lambda n, t: 1 / math.sqrt(t),
        lambda n, t: -(t % 3) + n * t // 2,
        lambda n, t: math.prod((n, t)),
        lambda n, t: min(t, 10) + (n == 1),
        lambda n, t: int(n) * int(t) + 1,
    ],
)
def test_arithmetic_on_sizes_stays_free(scale):
    other = from_config(model_of(lambda self, x: x * scale(*x.shape[:2])).to_config())

    for n, t in ((1, 1), (3, 11)):
        assert_array_equal(run(REFERENCE, other, np.ones((n, t, 4), np.float32)).y, np.float32(scale(n, t)))


def test_two_inputs_keep_their_own_lengths():
    model = model_of(lambda self, a, b: a.sum(1) / a.shape[1] + b.sum(1) * b.shape[1], (None,), (None,))

    got = run(REFERENCE, from_config(model.to_config()), np.ones((1, 2), np.float32), np.ones((1, 3), np.float32))

    assert_array_equal(got.y, [1 + 9])


def test_a_loaded_layer_keeps_its_gradient_and_can_be_frozen_and_thawed():
    x = normal(3, 2)
    other = from_config(nbnn.Sequential([Input((2,)), Noisy(trainable=False)]).to_config())
    gain = other.get_params()["noisy1_gain"]

    got = run(REFERENCE, other, x, dy=np.ones_like(x))
    run(REFERENCE, other, x, training=True)
    assert not other.get_params()["noisy1_level"].any()
    other.trainable = True
    run(REFERENCE, other, x, training=True)

    np.testing.assert_allclose(got.input_grads[0], gain * (2 - np.tanh(x)), rtol=1e-6)
    np.testing.assert_allclose(other.get_params()["noisy1_level"], x.mean(0) / 2, rtol=1e-6)


def test_a_loaded_layer_looks_like_the_original_and_refuses_other_shapes():
    layer = from_config(nbnn.Sequential([Input((3,)), Gated(2)]).to_config()).clone()["gated1"]

    assert repr(layer) == "Gated(units=2, name='gated1')"
    with pytest.raises(ShapeError, match=r"was saved for \(None, 3\) float32"):
        layer(Input((5, 3)))


@pytest.mark.parametrize(
    ("base", "settings", "shape"),
    [
        (L.Dense, (2, "relu"), (3,)),
        (L.Conv2D, (2, 3, 1, "same", "channels_first"), (2, 4, 4)),
        (L.MaxPooling2D, (), (4, 4, 2)),
        (L.AveragePooling2D, (), (4, 4, 2)),
        (L.Flatten, (), (2, 2, 3)),
    ],
)
def test_a_subclass_may_build_on_a_built_in_layer(base, settings, shape):
    class Doubled(base):
        def build(self, x):
            return super().build(x) * 2

    model, x = nbnn.Sequential([Input(shape), Doubled(*settings), L.Dense(2)]), normal(3, *shape)

    other = from_config(model.to_config())

    assert_array_equal(*(run(REFERENCE, each, x, training=True).y for each in (other, model)))


@pytest.mark.parametrize(
    ("build", "text"),
    [
        (lambda self, x: -x if int(x.shape[1]) == 77 else x, r"for \(77, 77, 4\)"),
        (lambda self, x: x[:, : int(x.shape[1]) // 2], "Compute with the size itself"),
        (lambda self, x: x * np.random.default_rng().random(), "draws random numbers"),
        (lambda self, x: x * math.log(x.shape[1]), "other constants"),
        (lambda self, x: ops.custom_gradient(x, {x: lambda dy: dy * math.log(dy.shape[0])}), "other constants"),
        (lambda self, x: ops.scan(lambda s, row: s + row * math.log(x.shape[1]), [x[0]], [x]), "other constants"),
        (lambda self, x: self.add_loss(x.sum() * math.log(x.shape[1])) or x, "other constants"),
        (lambda self, x: remainder(x, 2), r"does not come from its inputs, its own parameters and nbnn\.ops"),
    ],
)
def test_what_no_trace_can_hold_is_refused(build, text):
    with pytest.raises(FormatError, match=f'Mine "mine1" cannot be written as nbnn.ops: .*{text}'):
        model_of(build).to_config()


def recurrence(self, x):
    def turn(total, last, row):
        inner = ops.scan(lambda s, column: s * 0.5 + column, [total[:, 0]], [row.T])[0][-1]
        last = ops.custom_gradient(last * 1, {last: lambda dy: dy * row})
        return total * gain + row / x.shape[1] + inner[:, None], ops.tanh(last @ self.param("w", (4, 4)) + total)

    gain, start = self.param("gain", 4), ops.full((x.shape[0], 4), 0.5)
    totals, lasts = ops.scan(turn, [start, x[:, 0]], [ops.moveaxis(x, 1, 0)], reverse=True)
    return ops.moveaxis(totals * lasts, 0, 1)


def test_the_body_of_a_scan_is_numbered_on_from_the_values_before_it():
    model = model_of(lambda self, x: ops.scan(lambda a, b, row: (a + row, a), [x[0]] * 2, [x])[1] * 2)

    trace = ops_trace(model["mine1"], [model.input.node])

    body = OpsTrace([Step("add", (Value(2), Value(4)), {})], (Value(5), Value(2)))
    assert trace.steps[1:] == [
        Step("scan", (body, (Value(1), Value(1)), (Value(0),)), {"reverse": False}),
        Step("multiply", (Value(3), 2), {}),
    ]


def test_scans_are_stored_with_their_gradients():
    model, x = model_of(recurrence), normal(2, 3, 4)
    other = from_config(from_config(model.to_config()).to_config())
    other.set_params(model.get_params())

    got, want = (run(REFERENCE, each, x, dy=x) for each in (other, model))

    np.testing.assert_equal(vars(got), vars(want))


def test_code_beside_build_is_refused():
    with pytest.raises(FormatError, match="has a params_were_set"):
        model_of(lambda self, x: x, params_were_set=lambda self, names: None).to_config()
    with pytest.raises(FormatError, match="is not connected"):
        nbnn.Sequential([Gated(2)]).to_config()


@pytest.mark.parametrize("n", [2, 5, 8])
def test_the_sizes_in_a_trace_of_version_1_stay_free(n):
    x = normal(3, n, 2)
    part = np.pad(x, [(0, 0), (0, -n % 4), (0, 0)])[:, math.ceil(n / 3) :]

    y = nbnn.load(DATA / "nbnn" / "version1.sizes.nbnn", device="reference").predict(x)

    assert_close(y, part.reshape(3, -1) / math.sqrt(n) + round(n / 2) - part.shape[1])

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from nbnn import Input, Model, ShapeError, from_config, ops
from nbnn.backends.selection import choose
from nbnn.graph.autodiff import gradients
from nbnn.graph.dtype import INT32
from nbnn.graph.node import variable
from tests.formats.native.test_traces import model_of
from tests.layers.running import normal, run
from tests.support import assert_close, compute

REFERENCE = choose("reference").device


def alike(function):
    return (lambda a, b: function(ops, a, b), lambda a, b: function(torch, a, b))


def labels(m, b):
    return m.argmax(b, -1)


# Functions of two arrays of (rows, steps, 6).
PAIRS = {
    "sin and cos": alike(lambda m, a, b: m.sin(a * 3) * m.cos(b * 3)),
    "rounding": alike(lambda m, a, b: m.ceil(a) * b + m.round(b * 2)),
    "remainder": (lambda a, b: a % 0.7 + b // 0.3, lambda a, b: a % 0.7 + b.detach() // 0.3),
    "open clip": alike(lambda m, a, b: m.clip(a, None, 0.5) * m.clip(b, 0.1, None)),
    "greater": alike(lambda m, a, b: m.where(m.greater(a, b) & m.greater_equal(b, 0), a, b)),
    "==": alike(lambda m, a, b: a[..., 0] * (labels(m, a) == labels(m, b)) + (labels(m, b) != 2) * b[..., 0]),
    "any, all, argmin": alike(lambda m, a, b: m.any(a > 1, -1) * b[..., 0] + m.all(a > -1, -1) * m.argmin(b, -1)),
    "var": (
        lambda a, b: a.var(1) + b.std((1, 2))[:, None],
        lambda a, b: a.var(1, False) + b.std((1, 2), False)[:, None],
    ),
    "norm": (
        lambda a, b: ops.norm(a, axis=-1) + ops.norm(b, 1, -1) * ops.norm(b, math.inf, -1),
        lambda a, b: a.norm(dim=-1) + b.norm(1, -1) * b.norm(math.inf, -1),
    ),
    "normalize": (lambda a, b: ops.normalize(a) * b, lambda a, b: F.normalize(a, dim=-1) * b),
    "logsumexp": alike(lambda m, a, b: m.logsumexp(a * 100, -1) / 100 + m.logsumexp(b, 1, True)[..., 0]),
    "cumsum": alike(lambda m, a, b: m.cumsum(a, 1) * m.cumsum(b, -1)),
    "top_k": (lambda a, b: ops.top_k(a, 3)[0] * ops.top_k(b, 3)[1], lambda a, b: a.topk(3)[0] * b.topk(3)[1]),
    "sort": (
        lambda a, b: ops.sort(a, 1) * ops.argsort(b, descending=True),
        lambda a, b: a.sort(1)[0] * b.argsort(descending=True),
    ),
    "in_top_k": (
        lambda a, b: ops.in_top_k(labels(ops, b), a, 2) * a[..., 0],
        lambda a, b: (a.topk(2)[1] == labels(torch, b)[..., None]).any(-1) * a[..., 0],
    ),
    "split": (
        lambda a, b: math.prod(ops.split(a, 3, -1)) + ops.split(b, [1, 3], 2)[1],
        lambda a, b: math.prod(a.chunk(3, -1)) + b[..., 1:3],
    ),
    "tile and repeat": (
        lambda a, b: ops.tile(a, (2, 3)) * ops.repeat(ops.repeat(b, 2, 1), 3, -1),
        lambda a, b: a.tile(2, 3) * b.repeat_interleave(2, 1).repeat_interleave(3, -1),
    ),
    "take_along_axis": (
        lambda a, b: ops.take_along_axis(a, ops.argmax(b, 1, keepdims=True), 1),
        lambda a, b: a.gather(1, b.argmax(1, keepdim=True)),
    ),
    "triangles": alike(lambda m, a, b: m.tril(a @ m.swapaxes(b, 1, -1)) @ m.triu(a, 1) + m.eye(6)[2]),
    "made arrays": alike(
        lambda m, a, b: (
            (a + m.ones_like(b) + m.zeros(6)) * m.arange(1, 12, 2) + m.arange(0, a.shape[1] / 2, 0.5)[:, None]
        )
    ),
    "attention": alike(lambda m, a, b: m.einsum("bqk, bkd -> bdq", m.einsum("bqd,bkd->bqk", a, b), b)),
    "three factors": alike(lambda m, a, b: m.einsum("...i,ij,...j->...", a, m.einsum("nti,ntj", a, b), b)),
    "outer product": alike(lambda m, a, b: m.einsum("nti,nsj->nji", a, b) + m.einsum("nti->in", a).T[:, None]),
    "log_sigmoid": (lambda a, b: ops.log_sigmoid(a * 50), lambda a, b: F.logsigmoid(a * 50)),
    "binary_crossentropy": (
        lambda a, b: ops.binary_crossentropy(b > 0, ops.sigmoid(a)) + ops.binary_crossentropy(b > 0, a, True),
        lambda a, b: 2 * F.binary_cross_entropy_with_logits(a, (b > 0).double(), reduction="none"),
    ),
    "categorical_crossentropy": (
        lambda a, b: (
            ops.categorical_crossentropy(ops.softmax(b), ops.softmax(a))
            + ops.sparse_categorical_crossentropy(labels(ops, b), a, from_logits=True)
        ),
        lambda a, b: (
            F.cross_entropy(a.mT, b.softmax(-1).mT, reduction="none")
            + F.cross_entropy(a.mT, labels(torch, b), reduction="none")
        ),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_values_and_gradients_match_pytorch_after_a_trip_through_a_config(name, device_name):
    ours, theirs = PAIRS[name]
    model = from_config(model_of(lambda self, a, b: ours(a, b), (None, 6), (None, 6)).to_config())
    arrays = normal(2, 5, 6), normal(2, 5, 6, seed=1)
    inputs = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in arrays]
    want = theirs(*inputs)
    dy = normal(*want.shape, seed=2)

    got = run(choose(device_name).device, model, *arrays, dy=dy)

    assert_close(got.y, want.detach(), 1e-5)
    slopes = torch.autograd.grad(want, inputs, torch.tensor(dy).double(), materialize_grads=True)
    assert_close(got.input_grads, np.stack(slopes), 1e-5)


def test_between_layers_a_composed_op_is_one_layer():
    x, array = Input((4,)), normal(3, 4)
    first, second = ops.split(ops.sin(x), 2, axis=1)
    model = from_config(Model(x, first * (ops.round(second) == 0)).to_config())

    assert [layer.kind for layer in model.layers] == ["input", "sin", "split", "round", "equal", "multiply"]
    assert_close(model.predict(array), np.sin(array[:, :2]) * (np.sin(array[:, 2:]).round() == 0))


def test_python_still_tells_nodes_apart_by_identity():
    a, b = variable((2,)), variable((3,))

    assert [bool(each) for each in (a == a, a == b, a != a, a != b, a == 0)] == [True, False, False, True, False]
    assert [a, b].index(b) == 1


def test_edges(device_name):
    halves, whole = np.arange(-3, 3, 0.5, np.float32), np.arange(-600, 600, dtype=np.int32)
    masked = np.array([[-np.inf, 1, -np.inf], [-np.inf] * 3, [np.nan, 0, 0]], np.float32)
    x, n, m, zero = variable(halves.shape), variable(whole.shape, INT32), variable((3, 3)), variable((2,))
    lengths = ops.norm(zero) + ops.std(zero) + ops.normalize(zero)[0] * 0
    outputs = [ops.round(x), n // 41, n % -7, ops.logsumexp(m[:2], 1), ops.top_k(m[:2], 3)[1], ops.isnan(m)]
    outputs += [ops.in_top_k(ops.zeros(3), m, 1), ops.take_along_axis(x, np.array([-1, 11]), 0)]
    outputs += gradients([(lengths, ops.ones(()))], [zero])

    got = compute(choose(device_name).device, outputs, {x: halves, n: whole, m: masked, zero: [0, 0]})

    want = [halves.round(), whole // 41, whole % -7, [1, -np.inf], [[1, 0, 2], [0, 1, 2]], np.isnan(masked)]
    for each, expected in zip(got, [*want, [False, True, False], [2.5, 2.5], [0, 0]], strict=True):
        assert_array_equal(each, expected)
    assert got[1].dtype == got[2].dtype == np.int32


def test_normal_numbers_are_normal_independent_and_the_same_on_all_devices(device):
    key, count = variable((), INT32), 200_000
    draws = [ops.random_normal(key, (count,)), ops.random_normal(key + 1, (count,))]

    (a, b), expected = (compute(each, draws, {key: 5}) for each in (device, REFERENCE))

    assert_allclose([a, b], expected, rtol=0, atol=2e-6)
    assert stats.kstest(a, "norm").pvalue > 0.01
    assert stats.binomtest(int((abs(a) > 3.5).sum()), count, 2 * stats.norm.sf(3.5)).pvalue > 0.01
    assert abs(np.corrcoef([a[1:], a[:-1], b[1:], a[1:] ** 2]) - np.eye(4)).max() < 0.01


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: ops.split(x, 4, 1), ShapeError, "into 4 equal parts"),
        (lambda x: ops.einsum("ij,ik->jk", x), ShapeError, "a term of letters for each operand"),
        (lambda x: ops.einsum("ii->i", x), ShapeError, "each axis of its operand once"),
        (lambda x: ops.einsum("ij,jk->ik", x, x), ShapeError, "called 'j' differ"),
        (lambda x: ops.einsum("ij->k", x), ShapeError, "and no others"),
        (lambda x: ops.norm(x, -1), ValueError, "axis=-1"),
        (lambda x: ops.top_k(x, 7), ShapeError, "7 largest"),
        (lambda x: ops.in_top_k(x, x, 1), ShapeError, "ops.argmax"),
        (lambda x: ops.take_along_axis(x, x[0], 1), ShapeError, "cannot pick"),
        (lambda x: ops.categorical_crossentropy(x[:, :1], x), ShapeError, "sparse_categorical_crossentropy"),
        (lambda x: ops.cat, AttributeError, "Did you mean 'concatenate'"),
        (lambda x: ops.reduce_mean, AttributeError, "Did you mean 'mean'"),
    ],
)
def test_mistakes_are_explained(call, error, text):
    with pytest.raises(error, match=text):
        call(variable((2, 6)))

"""A graph that is padded to a capacity gives what the graph of the exact length gives, whatever the padding holds."""

import numpy as np
import pytest

from nbnn.backends.reference import evaluate
from nbnn.compiler.length_padding import with_padding
from nbnn.graph import ops
from nbnn.graph.autodiff import gradients
from nbnn.graph.dtype import INT32
from nbnn.graph.lengths import Lengths, NeedsExactLength, PaddedShapes, capacity_for
from nbnn.graph.node import arange, full, variable
from nbnn.graph.random import uniform
from nbnn.graph.reductions import reduce_prod
from tests.graph.cases import CASES
from tests.support import assert_close, compute

LENGTH = 11
TABLE = np.random.default_rng(0).standard_normal((40_000, 8), np.float32)


def recurrence(x, reverse):
    steps = ops.moveaxis(x, 1, 0)
    return ops.scan(lambda state, each: ops.tanh(state + each), [steps[0] * 0], [steps], reverse)[0]


def attention(x):
    steps = arange(x.shape[1])
    return ops.softmax(ops.where(steps[:, None] >= steps, x @ ops.moveaxis(x, 1, 2), -np.inf)) @ x


def embedded(x):
    ids = (abs(x[..., 0]) * 3).astype(INT32)
    return ops.take(x.mean((0, 1))[:1] * TABLE, ids)


ALONG_STEPS = {
    "mean": lambda x: x.mean(1),
    "extremes": lambda x: x.max(1) * x.min((0, 1)),
    "whole extremes": lambda x: x * (x * 9 - 50).astype(INT32).max(1, keepdims=True),
    "last": lambda x: x[:, -1] * x[:, -3],
    "shifted": lambda x: x[:, 1:] * x[:, :-1],
    "every other": lambda x: x[:, ::2],
    "flipped": lambda x: ops.flip(x, 1) * x,
    "joined": lambda x: ops.concatenate([x[:, :2], x, x * 2, x[:, -1:]], 1),
    "padded": lambda x: ops.pad(x, [(0, 0), (2, 3), (0, 0)], 7.0),
    "merged with the rows": lambda x: ops.cumsum(ops.reshape(x, (-1, 4)), 0),
    "turned by a reshape": lambda x: ops.reshape(x, (3, 4, -1)),
    "random": lambda x: x * uniform(full((), 5, INT32), x.shape),
    "forwards": lambda x: recurrence(x, False),
    "backwards": lambda x: recurrence(x, True),
    "attention": attention,
    "embedding": embedded,
    "division": lambda x: x * (100 // (abs(x) * 5 + 1).astype(INT32)),
    "scaled": lambda x: x * x.shape[1] ** -0.5,
}


def with_gradients(function, inputs):
    y = function(*inputs)
    return [y, *gradients([(y, ops.sin(y * 3))], inputs)]


def exact_and_padded(function, shapes, length, run):
    """Every axis of that length is free. The padding is NaN."""
    arrays = [np.random.default_rng(seed).standard_normal(shape, np.float32) for seed, shape in enumerate(shapes)]
    padded, given = PaddedShapes.of(shapes, [[a for a, n in enumerate(each) if n == length] for each in shapes], 8)
    lengths = Lengths([capacity + 8 * (capacity == length) for capacity in padded.capacities])
    with lengths.tracing():
        free = list(map(variable, lengths.free_shapes(padded)))
        results = with_gradients(function, free)
    variables = {x: variable(lengths.padded_shape(x.shape)) for x in free}
    new = with_padding(results, lengths, variables)
    if (numbers := lengths.values_at(given)) is None:
        raise NeedsExactLength
    values = dict(zip(lengths.variables, numbers, strict=True))
    for x, array in zip(variables.values(), arrays, strict=True):
        values[x] = np.pad(array, [(0, more) for more in np.subtract(x.shape, array.shape)], constant_values=np.nan)
    real = (tuple(map(slice, lengths.shape_at(y.shape, given))) for y in results)
    inputs = list(map(variable, shapes))
    exact = evaluate(with_gradients(function, inputs), dict(zip(inputs, arrays, strict=True)))
    return zip(exact, (y[part] for y, part in zip(run(new, values), real, strict=True)), strict=True)


@pytest.mark.parametrize("name", ALONG_STEPS)
def test_padding_changes_no_value_and_no_gradient(name, device):
    for exact, padded in exact_and_padded(ALONG_STEPS[name], [(3, LENGTH, 4)], LENGTH, lambda *x: compute(device, *x)):
        assert_close(padded, exact, 1e-5)


@pytest.mark.wide
def test_every_op_with_any_axis_free_is_right_or_refused():
    served = 0
    for case in CASES:
        for length in {size for shape in case.shapes for size in shape} - {1}:
            try:
                pairs = list(exact_and_padded(case.ours, case.shapes, length, evaluate))
            except Exception:
                continue
            served += 1
            for exact, padded in pairs:
                assert padded.shape == exact.shape, (case, length)
                np.testing.assert_allclose(padded, exact, 1e-3, 1e-3 * abs(exact).max(), err_msg=f"{case} {length}")
    assert served > len(CASES)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sum(x[:, step] for step in range(x.shape[1])),
        lambda x: x * (2 if x.shape[1] > 12 else 3),
        lambda x: x * float(np.log(x.shape[1])),
        lambda x: x * np.ones((LENGTH, 4), np.float32),
        lambda x: reduce_prod(x, 1),
        lambda x: ops.split(x, 2, 1)[0],
    ],
    ids=["a loop in Python", "a branch below the capacity", "a plain number", "a known size", "a product", "halves"],
)
def test_what_one_program_cannot_do_for_several_lengths_is_refused(function):
    with pytest.raises(NeedsExactLength):
        exact_and_padded(function, [(3, LENGTH, 4)], LENGTH, evaluate)


def test_a_capacity_holds_its_length_with_little_to_spare():
    for length in range(1, 3000):
        capacity = capacity_for(length, 16)
        assert length <= capacity < min(2 * length, max(length + 16, length * 1.125))
        assert capacity_for(capacity, 16) == capacity

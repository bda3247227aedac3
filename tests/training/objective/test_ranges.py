import pytest

import nbnn
from nbnn import layers as L
from nbnn import ops
from nbnn.graph.node import variable
from nbnn.network.trace import Trace, tracing
from nbnn.training.objective.ranges import holds_probabilities


def gated(p, x):
    gate = ops.sigmoid(x[..., :1])
    return gate * p + (1 - gate) * ops.softmax(x)


def mixed(p, x):
    weights = ops.softmax(x)
    return weights[..., :1] * p + weights[..., 1:2] * p + weights[..., 2:] * p


CASES = {
    "global max": (True, lambda p, x: L.GlobalMaxPooling2D()(p)),
    "global average": (True, lambda p, x: L.GlobalAveragePooling2D()(p)),
    "padded max": (True, lambda p, x: L.MaxPooling2D(3, 1, "same")(p)),
    "average": (True, lambda p, x: L.AveragePooling2D(2)(p)),
    "padded average": (True, lambda p, x: L.AveragePooling2D(3, 1, "same")(p)),
    "dropout": (True, lambda p, x: L.Dropout(0.5)(p)),
    "clipped": (True, lambda p, x: ops.clip(p, 0.01, 0.99)),
    "renormalized": (True, lambda p, x: p / p.sum(-1, keepdims=True)),
    "gated": (True, gated),
    "mixed": (True, mixed),
    "weighted sum": (True, lambda p, x: (ops.softmax(x) * p).sum(-1)),
    "rescaled": (False, lambda p, x: L.Rescaling(10, -5)(p)),
    "doubled": (False, lambda p, x: p + p),
    "summed": (False, lambda p, x: p.sum(-1)),
    "difference": (False, lambda p, x: p - ops.softmax(x)),
    "logarithm": (False, lambda p, x: ops.log(p)),
    "dense": (False, lambda p, x: L.Dense(2)(p)),
}


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(("expected", "ending"), CASES.values(), ids=CASES)
def test_probabilities_come_from_a_sigmoid_or_softmax_and_stay_between_0_and_1(expected, ending, training):
    x = nbnn.Input((4, 4, 3))
    model = nbnn.Model(x, ending(ops.sigmoid(x), x))

    with tracing(Trace(training)):
        [output] = model.trace([variable((2, 4, 4, 3))])

    assert holds_probabilities(output) == expected

import pytest

import nbnn
from nbnn import layers as L
from nbnn import ops
from nbnn.graph.node import variable
from nbnn.network.trace import Trace, tracing
from nbnn.training.objective.logits import holds_logits


def gated(p, x):
    gate = ops.sigmoid(x[..., :1])
    return gate * p + (1 - gate) * ops.softmax(x)


def mixed(p, x):
    weights = ops.softmax(x)
    return weights[..., :1] * p + weights[..., 1:2] * p + weights[..., 2:] * p


LOGITS, PROBABILITIES, EITHER = True, False, None
CASES = {
    "global max": (PROBABILITIES, lambda p, x: L.GlobalMaxPooling2D()(p)),
    "global average": (PROBABILITIES, lambda p, x: L.GlobalAveragePooling2D()(p)),
    "padded max": (PROBABILITIES, lambda p, x: L.MaxPooling2D(3, 1, "same")(p)),
    "average": (PROBABILITIES, lambda p, x: L.AveragePooling2D(2)(p)),
    "padded average": (PROBABILITIES, lambda p, x: L.AveragePooling2D(3, 1, "same")(p)),
    "dropout": (PROBABILITIES, lambda p, x: L.Dropout(0.5)(p)),
    "clipped": (PROBABILITIES, lambda p, x: ops.clip(p, 0.01, 0.99)),
    "renormalized": (PROBABILITIES, lambda p, x: p / p.sum(-1, keepdims=True)),
    "gated": (PROBABILITIES, gated),
    "mixed": (PROBABILITIES, mixed),
    "weighted sum": (PROBABILITIES, lambda p, x: (ops.softmax(x) * p).sum(-1)),
    "hard sigmoid": (PROBABILITIES, lambda p, x: ops.hard_sigmoid(x)),
    "sigmoid by hand": (PROBABILITIES, lambda p, x: 1 / (1 + ops.exp(-x))),
    "odds": (PROBABILITIES, lambda p, x: ops.exp(x) / (1 + ops.exp(x))),
    "softmax by hand": (PROBABILITIES, lambda p, x: ops.exp(x) / ops.exp(x).sum(-1, keepdims=True)),
    "exp of log_softmax": (PROBABILITIES, lambda p, x: ops.exp(ops.log_softmax(x))),
    "shifted tanh": (PROBABILITIES, lambda p, x: (ops.tanh(x) + 1) / 2),
    "probit": (PROBABILITIES, lambda p, x: 0.5 + 0.5 * ops.erf(x)),
    "clipped scores": (PROBABILITIES, lambda p, x: ops.clip(x, 0, 1)),
    "capped relu": (PROBABILITIES, lambda p, x: L.ReLU(max_value=1)(x)),
    "bell": (PROBABILITIES, lambda p, x: ops.exp(-(x**2))),
    "squared": (PROBABILITIES, lambda p, x: p**2),
    "upsampled": (PROBABILITIES, lambda p, x: L.UpSampling2D(2, interpolation="bilinear")(p)),
    "masked mean": (PROBABILITIES, lambda p, x: L.GlobalAveragePooling1D()(p[:, 0], mask=x[:, 0, :, 0] > 0)),
    "dense": (LOGITS, lambda p, x: L.Dense(2)(p)),
    "dropped scores": (LOGITS, lambda p, x: L.Dropout(0.5)(x)),
    "pooled scores": (LOGITS, lambda p, x: L.GlobalAveragePooling2D()(L.Conv2D(2, 3, padding="same")(p))),
    "normalized": (LOGITS, lambda p, x: L.BatchNormalization()(p)),
    "tanh": (LOGITS, lambda p, x: 30 * ops.tanh(x / 30)),
    "capped scores": (LOGITS, lambda p, x: ops.clip(x, -10, 10)),
    "leaky": (LOGITS, lambda p, x: ops.leaky_relu(x)),
    "elu": (LOGITS, lambda p, x: ops.elu(x)),
    "selu": (LOGITS, lambda p, x: ops.selu(x)),
    "cosine": (LOGITS, lambda p, x: 16 * x / ops.sqrt((x * x).sum(-1, keepdims=True))),
    "cosine with a margin": (LOGITS, lambda p, x: L.Rescaling(20, -15)(ops.normalize(x))),
    "raised cosine": (EITHER, lambda p, x: (ops.normalize(x) + 1) / 2),
    "masked": (LOGITS, lambda p, x: ops.where(p > 0.5, x, -1e9)),
    "recurrent": (LOGITS, lambda p, x: L.LSTM(2)(x[:, 0])),
    "log_softmax": (LOGITS, lambda p, x: ops.log_softmax(x)),
    "logarithm": (LOGITS, lambda p, x: ops.log(p)),
    "rescaled": (EITHER, lambda p, x: L.Rescaling(10, -5)(p)),
    "relu": (EITHER, lambda p, x: ops.relu(x)),
    "relu by hand": (EITHER, lambda p, x: ops.where(x > 0, x, 0)),
    "elu of a relu": (EITHER, lambda p, x: ops.elu(ops.relu(x))),
    "softplus": (EITHER, lambda p, x: ops.softplus(x)),
    "doubled": (EITHER, lambda p, x: p + p),
    "summed": (EITHER, lambda p, x: p.sum(-1)),
    "noisy or": (EITHER, lambda p, x: p + ops.softmax(x) - p * ops.softmax(x)),
    "shifted softsign": (EITHER, lambda p, x: (ops.softsign(x) + 1) / 2),
    "ramp by hand": (EITHER, lambda p, x: ops.where(abs(x) < 3, x / 6 + 0.5, ops.where(x > 0, 1.0, 0.0))),
    "mixed by a matrix": (EITHER, lambda p, x: p @ ops.softmax(x[:, :3, :, :].mean(2))[:, None]),
}


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(("expected", "ending"), CASES.values(), ids=CASES)
def test_probabilities_stay_between_0_and_1_and_logits_turn_negative(expected, ending, training):
    x = nbnn.Input((4, 4, 3))
    model = nbnn.Model(x, ending(ops.sigmoid(x), x))

    with tracing(Trace(training)):
        [output] = model.trace([variable((2, 4, 4, 3))])

    assert holds_logits(output, is_binary=False) is expected

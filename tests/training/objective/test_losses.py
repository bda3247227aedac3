import numpy as np
import pytest
import torch
from torch.nn import functional as F

from nbnn import ops
from nbnn.errors import ShapeError
from nbnn.graph.autodiff import gradients
from nbnn.graph.node import full, variable
from nbnn.training.objective import losses
from nbnn.training.objective.objective import Head
from tests.support import assert_close, compute

RANDOM = np.random.default_rng(0)
SCORES = RANDOM.normal(size=(5, 3)).astype(np.float32) * 3
LABELS = np.array([0, 2, 1, 1, 0], np.int32)
SOFT = RANDOM.dirichlet(np.ones(3), 5).astype(np.float32)


def loss_and_gradient(device, name, y_true, scores, ending=lambda x: x, channels_first=False):
    x, target = variable(scores.shape), variable(y_true.shape, y_true.dtype)
    [term] = Head("out", losses.get(name), (), channels_first).terms(target, ending(x))
    loss = term.mean.mean()
    return compute(device, [loss, *gradients([(loss, full((), 1))], [x])], {x: scores, target: y_true})


def assert_like_torch(got, function, scores, y_true):
    x, target = torch.tensor(scores, dtype=torch.float64, requires_grad=True), torch.tensor(y_true)
    loss = function(x, target.double() if target.is_floating_point() else target.long())
    loss.backward()
    assert_close(got[0], loss.item(), 1e-5)
    assert_close(got[1], x.grad.numpy(), 1e-5)


@pytest.mark.parametrize(
    ("name", "function", "y_true"),
    [
        ("cross_entropy", F.cross_entropy, LABELS),
        ("cross_entropy", F.cross_entropy, SOFT),
        ("binary_cross_entropy", F.binary_cross_entropy_with_logits, SOFT),
        ("mse", F.mse_loss, SOFT),
        ("mae", F.l1_loss, SOFT),
        ("huber", F.huber_loss, SOFT),
    ],
)
def test_values_and_gradients_match_pytorch(device, name, function, y_true):
    assert_like_torch(loss_and_gradient(device, name, y_true, SCORES), function, SCORES, y_true)


@pytest.mark.parametrize(
    "ending",
    [
        ops.softmax,
        ops.log_softmax,
        lambda x: ops.reshape(ops.softmax(x), (5, 1, 3, 1)),
        lambda x: ops.softmax(ops.reshape(x, (5, 3, 1, 1)), 1),
    ],
)
def test_cross_entropy_sees_a_last_softmax_even_where_it_saturates(device, ending):
    scores = SCORES * 100

    got = loss_and_gradient(device, "cross_entropy", LABELS, scores, ending)

    assert_like_torch(got, F.cross_entropy, scores, LABELS)


def test_binary_cross_entropy_sees_a_last_sigmoid_even_where_it_saturates(device):
    scores = SCORES * 100

    got = loss_and_gradient(device, "binary_cross_entropy", SOFT, scores, ops.sigmoid)

    assert_like_torch(got, F.binary_cross_entropy_with_logits, scores, SOFT)


def test_an_average_of_softmaxes_counts_as_probabilities(device):
    got = loss_and_gradient(device, "cross_entropy", LABELS, SCORES, lambda x: (ops.softmax(x) + ops.softmax(-x)) / 2)

    assert_like_torch(got, lambda x, y: F.nll_loss(((x.softmax(1) + (-x).softmax(1)) / 2).log(), y), SCORES, LABELS)


def test_scores_that_are_only_gated_by_a_sigmoid_count_as_logits(device):
    got = loss_and_gradient(device, "cross_entropy", LABELS, SCORES, ops.silu)

    assert_like_torch(got, lambda x, y: F.cross_entropy(F.silu(x), y), SCORES, LABELS)


def test_a_channels_first_map_has_its_classes_on_axis_one(device):
    random = np.random.default_rng(1)
    scores, labels = random.normal(size=(2, 3, 4, 5)).astype(np.float32), random.integers(3, size=(2, 4, 5), dtype="i4")

    got = loss_and_gradient(device, "cross_entropy", labels, scores, channels_first=True)

    assert_like_torch(got, F.cross_entropy, scores, labels)


def test_a_class_that_is_masked_out_costs_nothing(device):
    scores = np.array([[0, -np.inf, 0]], np.float32)

    loss, gradient = loss_and_gradient(device, "cross_entropy", LABELS[:1], scores)

    assert_close(loss, np.log(2))
    assert_close(gradient, [[-0.5, 0, 0.5]])


@pytest.mark.parametrize(("name", "remedy"), [("cross_entropy", "binary_cross"), ("binary_cross_entropy", "sigmoid")])
def test_a_softmax_of_one_score_is_refused(name, remedy):
    with pytest.raises(ShapeError, match=f'(?s)"out".*{remedy}'):
        Head("out", losses.get(name), (), False).scores(ops.softmax(variable((5, 1))))


@pytest.mark.parametrize("scale", [1, 100])
def test_one_column_of_a_softmax_keeps_its_gradient_where_it_saturates(device, scale):
    scores, y_true = SCORES * scale, SOFT[:, :1].round()

    got = loss_and_gradient(device, "binary_cross_entropy", y_true, scores, lambda x: ops.softmax(x)[:, 1:2])

    def expected(x, y):
        return F.binary_cross_entropy_with_logits(x[:, 1:2] - x[:, ::2].logsumexp(1, keepdim=True), y)

    assert_like_torch(got, expected, scores, y_true)


def test_a_sigmoid_beside_its_complement_counts_as_two_probabilities(device):
    scores, labels = SCORES[:, :1] * 100, LABELS % 2

    def ending(x):
        p = ops.sigmoid(x)
        return ops.concatenate([1 - p, p], 1)

    got = loss_and_gradient(device, "cross_entropy", labels, scores, ending)

    assert_like_torch(got, lambda x, y: F.binary_cross_entropy_with_logits(x[:, 0], y.double()), scores, labels)

"""The steps of docs/own-steps.md, and other well-known ones, against the same loops in PyTorch."""

import ast

import numpy as np
import pytest
import torch
from nbnn.optimizers import SGD, Adam
from numpy.testing import assert_allclose
from torch.nn import functional as F

import nbnn
from nbnn import layers as L
from nbnn import ops
from nbnn.backends.reference import evaluate
from nbnn.graph.dtype import INT32
from nbnn.graph.node import full
from tests.support import ROOT
from tests.test_docs import script_of

RANDOM = np.random.default_rng(0)
IMAGES, LABELS = RANDOM.uniform(-1, 1, (20, 8, 8, 1)).astype(np.float32), np.arange(20) % 3
ROWS = IMAGES[:, 0, :, 0]
IN_ORDER = {"batch_size": 8, "shuffle": False, "steps": 20, "seed": 0}
BATCHES = [slice(start, start + 8) for start in [0, 8, 16] * 7][:20]


def from_the_manual(name):
    tree = ast.parse(script_of(ROOT / "docs" / "own-steps.md"))
    (function,) = (each for each in tree.body if getattr(each, "name", "") == name)
    assert function.end_lineno - function.lineno < 25
    exec(ast.unparse(function), names := {"ops": ops})
    return names[name]


def drawn(sample, step, draw, shape):
    """The random numbers that a run with the seed 0 gets."""
    key = full((), int(np.random.SeedSequence(0).generate_state(1).view(INT32)[0]), INT32)
    return torch.tensor(evaluate([sample(ops.fold_in(ops.fold_in(key, step), draw), shape)], {})[0])


def tensors(model):
    return [torch.tensor(each, requires_grad=True) for each in model.get_params().values()]


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def assert_weights(model, expected, tolerance=2e-5):
    for (name, value), theirs in zip(model.get_params().items(), expected, strict=True):
        assert_allclose(value, theirs.detach(), atol=tolerance, err_msg=name)


def by_epoch(values):
    """Means over the rows of each whole epoch."""
    return np.reshape(values[:18], (6, 3)) @ [0.4, 0.4, 0.2]


def mlp(width, seed, device="cpu", **settings):
    layers = [nbnn.Input((8,), name="x"), L.Dense(width, "tanh", **settings), L.Dense(3, name="out")]
    return nbnn.Sequential(layers, seed=seed, device=device)


def in_mlp(weights, x):
    return F.linear(torch.tanh(F.linear(x, *weights[:2])), *weights[2:])


def test_a_gan_with_a_gradient_penalty(device_name):
    making = [nbnn.Input((16,)), L.Dense(64, "tanh"), L.Reshape((8, 8, 1))]
    judging = [nbnn.Input((8, 8, 1)), L.Conv2D(4, 3, 2, 1, activation="leaky_relu"), L.Conv2D(3, 3, activation="silu")]
    generator = nbnn.Sequential(making, seed=0, device=device_name)
    critic = nbnn.Sequential([*judging, L.GlobalAveragePooling2D(), L.Dense(1, use_bias=False)], seed=1)
    made, judged = tensors(generator), tensors(critic)
    of_generator, of_critic = (torch.optim.Adam(*each, (0.5, 0.9), 1e-12) for each in ((made, 0.002), (judged, 0.01)))

    def score(x):
        hidden = F.leaky_relu(F.conv2d(x.permute(0, 3, 1, 2), *judged[:2], 2, 1), 0.2)
        return F.linear(F.silu(F.conv2d(hidden, *judged[2:4])).mean((2, 3)), judged[4])

    losses, penalties = [], []
    for step, rows in enumerate(BATCHES):
        real = torch.tensor(IMAGES[rows])
        fake = torch.tanh(F.linear(drawn(ops.random_normal, step, 1, (len(real), 16)), *made)).reshape(real.shape)
        share = drawn(ops.random_uniform, step, 2, (len(real), 1, 1, 1))
        mixed = (share * real + (1 - share) * fake).detach().requires_grad_()
        (slope,) = torch.autograd.grad(score(mixed).sum(), mixed, create_graph=True)
        penalty = ((slope.flatten(1).norm(dim=1) - 1) ** 2).mean()
        first = descend(of_critic, score(fake.detach()).mean() - score(real).mean() + 10 * penalty)
        losses.append(first + descend(of_generator, -score(fake).mean()))
        penalties.append(penalty.item())

    optimizers = {"generator": Adam(0.002, 0.5, 0.9, 1e-12), "critic": Adam(0.01, 0.5, 0.9, 1e-12)}
    gan = nbnn.group(generator=generator, critic=critic)
    run = gan.fit(IMAGES, train_step=from_the_manual("gan_step"), optimizer=optimizers, **IN_ORDER)

    assert_allclose(run.history["step_loss"], losses, rtol=1e-4, atol=1e-5)
    assert_allclose(run.history["penalty"][:6], by_epoch(penalties), rtol=1e-4)
    assert_weights(generator, made, 1e-4)
    assert_weights(critic, judged, 1e-4)


def test_distillation_from_a_frozen_teacher(device_name):
    student, teacher = mlp(4, 0, device_name), mlp(16, 1)
    teacher.trainable = False
    learning, knowing, losses, hits = tensors(student), tensors(teacher), [], []
    optimizer = torch.optim.Adam(learning, 0.02, eps=1e-12)
    for rows in BATCHES:
        x, y = torch.tensor(ROWS[rows]), torch.tensor(LABELS[rows])
        scores, wanted = in_mlp(learning, x), F.softmax(in_mlp(knowing, x).detach() / 4, -1)
        soft = F.kl_div(F.log_softmax(scores / 4, -1), wanted, reduction="batchmean")
        losses.append(descend(optimizer, 0.1 * F.cross_entropy(scores, y) + 0.9 * 16 * soft))
        hits.append((scores.argmax(1) == y).float().mean().item())

    settings = {"optimizer": Adam(0.02, epsilon=1e-12), "validation_data": (ROWS[:11], LABELS[:11]), **IN_ORDER}
    run = nbnn.group(student=student, teacher=teacher).fit(
        ROWS, LABELS, train_step=from_the_manual("distil"), **settings
    )

    assert_allclose(run.history["step_loss"], losses, rtol=2e-4)
    assert_allclose(run.history["accuracy"][:6], by_epoch(hits), atol=1e-6)
    assert run.history["val_accuracy"][-1] == pytest.approx(np.mean(student.predict_classes(ROWS[:11]) == LABELS[:11]))
    assert_weights(student, learning)
    assert_weights(teacher, knowing, 0)


def test_several_updates_of_one_model_at_their_own_periods_with_its_regularizers():
    model = mlp(4, 0, kernel_regularizer=nbnn.regularizers.L2(0.1), activity_regularizer=nbnn.regularizers.L2(0.2))
    weights, losses = tensors(model), []
    optimizer = torch.optim.Adam(weights, 0.02, eps=1e-12)
    for step, rows in enumerate(BATCHES):
        x, total = torch.tensor(ROWS[rows]), 0
        for turn in range(3):
            added = 0.1 * weights[0].square().sum() + 0.2 * torch.tanh(F.linear(x, *weights[:2])).square().sum(1).mean()
            loss = (in_mlp(weights, x) - turn * step / 20).square().mean() + added
            total += loss.item() if step % (3 - turn) else descend(optimizer, loss)
        losses.append(total)

    def thrice(step, x):
        for turn in range(3):
            step.minimize((step.model(x) - turn * step.number / 20) ** 2, every=3 - turn)

    run = model.fit(ROWS, train_step=thrice, optimizer=Adam(0.02, epsilon=1e-12), **IN_ORDER)

    assert_allclose(run.history["step_loss"], losses, rtol=1e-4)
    assert_weights(model, weights)


def test_sharpness_aware_gradients_and_a_teacher_that_follows():
    student, teacher = mlp(4, 0), mlp(4, 1)
    learning, following = tensors(student), tensors(teacher)
    for rows in BATCHES:
        x = torch.tensor(ROWS[rows])
        wanted = in_mlp(following, x).detach()
        slopes = torch.autograd.grad(F.mse_loss(in_mlp(learning, x), wanted), learning)
        moved = [w + 0.5 * g for w, g in zip(learning, slopes, strict=True)]
        slopes = torch.autograd.grad(F.mse_loss(in_mlp(moved, x), wanted), learning)
        learning = [(w - 0.1 * g).detach().requires_grad_() for w, g in zip(learning, slopes, strict=True)]
        following = [0.9 * old + 0.1 * new for old, new in zip(following, learning, strict=True)]

    def train_step(step, x):
        student, teacher = step["student"], step["teacher"]
        start, wanted = student.trainable_weights, teacher(x)
        slopes = step.gradients(loss := ops.mean((student(x) - wanted) ** 2), start)
        student.trainable_weights = [w + 0.5 * g for w, g in zip(start, slopes, strict=True)]
        slopes = step.gradients(ops.mean((student(x) - wanted) ** 2), student.trainable_weights)
        student.trainable_weights = start
        step.apply_gradients(slopes, student)
        teacher.weights = [0.9 * old + 0.1 * new for old, new in zip(teacher.weights, student.weights, strict=True)]
        return loss

    nbnn.group(student=student, teacher=teacher).fit(ROWS, train_step=train_step, optimizer=SGD(0.1), **IN_ORDER)

    assert_weights(student, learning)
    assert_weights(teacher, following)


@pytest.mark.parametrize(
    ("layers", "in_torch"),
    [
        (lambda: [L.LayerNormalization(), L.Activation("gelu")], lambda w, x: F.gelu(F.layer_norm(x, (2,), *w, 1e-3))),
        (
            lambda: [L.BatchNormalization(), L.Activation("softplus")],
            lambda w, x: F.softplus(F.batch_norm(x.movedim(3, 1), None, None, *w[:2], True, 0, 1e-3)).movedim(1, 3),
        ),
        (
            lambda: [L.MaxPooling2D(), L.Conv2DTranspose(2, 3, 2, activation="elu"), L.AveragePooling2D()],
            lambda w, x: F.avg_pool2d(F.elu(F.conv_transpose2d(F.max_pool2d(x.movedim(3, 1), 2), *w, 2)), 2).movedim(
                1, 3
            ),
        ),
        (
            lambda: [L.Reshape((4, 8)), L.GRU(3)],
            lambda w, x: torch.gru(x.reshape(-1, 4, 8), torch.zeros(1, 5, 3), w, True, 1, 0.0, True, False, True)[1][0],
        ),
        (lambda: [L.Rescaling(300), L.Activation("sigmoid")], lambda w, x: torch.sigmoid(300 * x)),
    ],
    ids=["layer norm", "batch norm", "pooling", "recurrent", "saturated"],
)
def test_gradients_of_gradients_through_layers(layers, in_torch):
    model = nbnn.Sequential([nbnn.Input((4, 4, 2)), L.Dense(2), *layers()], seed=0)
    weights, x = tensors(model), torch.tensor(IMAGES[:5, :4].reshape(5, 4, 4, 2), requires_grad=True)
    y = in_torch(weights[2:], F.linear(x, *weights[:2]))
    (slope,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
    descend(torch.optim.SGD(weights, 0.1), (slope.square().sum() + 1).log())

    def train_step(step, x):
        step.minimize(ops.log(ops.sum(step.gradients(ops.sin(step.model(x)), x) ** 2) + 1))

    model.fit(x, train_step=train_step, optimizer=SGD(0.1)).wait()

    for (name, value), theirs in zip(model.get_params().items(), weights, strict=True):
        if "moving" not in name:
            assert_allclose(value, theirs.detach(), rtol=1e-3, atol=1e-4, err_msg=name)

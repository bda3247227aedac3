"""Small versions of well-known ways to train. Each is held to PyTorch, or must beat a baseline from outside nbnn."""

import numpy as np
import torch
from nbnn.optimizers import SGD, Adam
from sklearn.datasets import load_digits
from torch import nn

import nbnn
from nbnn import layers as L
from nbnn import ops

PIXELS, LABELS = load_digits(return_X_y=True)
X = (PIXELS / 16).astype("float32")


def _twins():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 10))
    return module, nbnn.from_torch(module, torch.zeros(2, 64))


def _batches(epochs):
    return list(zip(torch.tensor(X[:320]).split(32), torch.tensor(LABELS[:320]).split(32), strict=True)) * epochs


def _assert_alike(model, module):
    scores = model.predict(X[320:])
    np.testing.assert_allclose(scores, module(torch.tensor(X[320:])).detach(), atol=1e-4)
    assert np.mean(scores.argmax(1) == LABELS[320:]) > 0.6


def test_low_rank_adaptation():
    first, last = L.Dense(64), L.Dense(10)
    pixels = nbnn.Input((64,))
    base = nbnn.Model(pixels, last(ops.relu(first(pixels))), seed=0)
    base.fit(X, LABELS, loss="cross_entropy", optimizer=Adam(0.01), epochs=3)
    base.trainable = False
    before, mirrored = base.get_params(), X.reshape(-1, 8, 8)[..., ::-1].reshape(-1, 64)

    def adapted(layer, x):
        down = L.Dense(8, use_bias=False, kernel_initializer="he_uniform")
        return layer(x) + 2 * L.Dense(layer.units, use_bias=False, kernel_initializer="zeros")(down(x))

    model = nbnn.Model(pixels, adapted(last, ops.relu(adapted(first, pixels))), seed=0)
    optimizer = nbnn.optimizers.AdamW(0.01, weight_decay=0.01, global_clipnorm=1.0)
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    model.fit(mirrored[:1500], LABELS[:1500], loss="cross_entropy", optimizer=optimizer, epochs=8)

    nearest = min(np.mean(base.predict_classes(mirrored[1500:]) == LABELS[1500:]) + 0.3, 1)
    assert np.mean(model.predict_classes(mirrored[1500:]) == LABELS[1500:]) > max(nearest, 0.85)
    np.testing.assert_equal(base.get_params(), before)


class CentralizedSGD(SGD):
    def update(self, weight, gradient, state, rate, number):
        if len(gradient.shape) > 1:
            gradient = gradient - ops.mean(gradient, axis=tuple(range(len(gradient.shape) - 1)), keepdims=True)
        return super().update(weight, gradient, state, rate, number)


def test_gradient_centralization():
    module, model = _twins()
    model.fit(X[:320], LABELS[:320], loss="cross_entropy", optimizer=CentralizedSGD(0.1, 0.9), epochs=4, shuffle=False)

    optimizer = torch.optim.SGD(module.parameters(), 0.1, 0.9)
    for x, y in _batches(4):
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(x), y).backward()
        for layer in module[::2]:
            layer.weight.grad -= layer.weight.grad.mean(1, keepdim=True)
        optimizer.step()
    _assert_alike(model, module)


def test_stochastic_weight_averaging():
    module, model = _twins()

    def averaging_step(step, x, y):
        fast, mean = step["fast"], step["mean"]
        step.minimize(ops.sparse_categorical_crossentropy(y, fast(x), from_logits=True), fast)
        count = ops.maximum(step.number - 19, 1)
        mean.weights = [old + (new - old) / count for old, new in zip(mean.weights, fast.weights, strict=True)]

    average = model.clone()
    both = nbnn.group(fast=model, mean=average)
    both.fit(X[:320], LABELS[:320], train_step=averaging_step, optimizer=SGD(0.1, 0.9), epochs=4, shuffle=False)

    optimizer, averaged = torch.optim.SGD(module.parameters(), 0.1, 0.9), torch.optim.swa_utils.AveragedModel(module)
    for number, (x, y) in enumerate(_batches(4)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(x), y).backward()
        optimizer.step()
        if number >= 20:
            averaged.update_parameters(module)
    _assert_alike(average, averaged)


def test_sharpness_aware_minimization():
    module, model = _twins()

    def sharpness_step(step, x, y):
        def loss():
            return ops.mean(ops.sparse_categorical_crossentropy(y, step.model(x), from_logits=True))

        weights, here = step.model.trainable_weights, loss()
        slopes = step.gradients(here, weights)
        norm = ops.sqrt(sum(ops.sum(slope**2) for slope in slopes))
        step.model.trainable_weights = [
            weight + 0.05 * slope / norm for weight, slope in zip(weights, slopes, strict=True)
        ]
        uphill = step.gradients(loss(), step.model.trainable_weights)
        step.model.trainable_weights = weights
        step.apply_gradients(uphill, step.model)
        return {"loss": here}

    model.fit(X[:320], LABELS[:320], train_step=sharpness_step, optimizer=SGD(0.1, 0.9), epochs=4, shuffle=False)

    optimizer = torch.optim.SGD(module.parameters(), 0.1, 0.9)
    for x, y in _batches(4):
        slopes = torch.autograd.grad(nn.functional.cross_entropy(module(x), y), list(module.parameters()))
        norm = torch.nn.utils.get_total_norm(slopes)
        moved = {
            name: weight + 0.05 * slope / norm
            for (name, weight), slope in zip(module.named_parameters(), slopes, strict=True)
        }
        optimizer.zero_grad()
        nn.functional.cross_entropy(torch.func.functional_call(module, moved, x), y).backward()
        optimizer.step()
    _assert_alike(model, module)


def test_actor_critic_on_its_own_play():
    """A walk along a corridor, which pays at the end that a sign points to. The model in training plays."""
    random = np.random.default_rng(0)
    state = nbnn.Input((2,))
    common = L.Dense(32, "relu")(state)
    model = nbnn.Model(state, [L.Dense(2, "softmax")(common), L.Dense(1)(common)], seed=0)

    def play():
        sign, place, states, actions = random.choice([-1, 1], 32), np.zeros(32), [], []
        for _ in range(3):
            states.append(np.stack([sign, place / 3], axis=1))
            actions.append((random.random(32) < model.predict(states[-1])[0][:, 1]).astype(int))
            place = place + 2 * actions[-1] - 1
        return np.concatenate(states), [np.concatenate(actions), np.tile(place == 3 * sign, 3).astype("float32")]

    def episodes():
        while True:
            yield play()

    def actor_critic_step(step, states, outcome):
        (actions, returns), (policy, value) = outcome, step.model(states)
        advantage = returns - value[:, 0]
        actor = ops.sparse_categorical_crossentropy(actions, policy) * ops.stop_gradient(advantage)
        step.minimize(actor + advantage**2)
        return {"reward": returns}

    model.fit(episodes(), train_step=actor_critic_step, optimizer=Adam(0.02), steps=60).wait()

    assert play()[1][1].mean() > 0.9  # A random walk gets 1 in 8.

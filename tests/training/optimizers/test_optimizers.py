import json
from functools import partial

import numpy as np
import pytest
import torch
from nbnn.optimizers import SGD, Adagrad, Adam, AdamW, RMSprop
from nbnn.schedules import Factor, MultiFactor

import nbnn
from nbnn.graph.dtype import INT32
from nbnn.graph.node import variable
from nbnn.graph.program import Assignment
from nbnn.training.optimizers import optimizers
from nbnn.training.optimizers.mxnet_settings import mxnet_optimizer
from nbnn.training.optimizers.schedules import rate_of
from nbnn.training.run.stored_run import decoded, encoded
from tests.api.samples import linear, weight_of
from tests.support import CORPUS, assert_close, compute

CASES = json.loads((CORPUS / "optimizers" / "index.json").read_text())
SCHEDULES = {"FactorScheduler": Factor, "MultiFactorScheduler": MultiFactor}


def from_mxnet(case):
    settings = dict(case["params"])
    if plan := settings.pop("lr_scheduler", None):
        settings["learning_rate"] = SCHEDULES[plan["type"]](settings["learning_rate"], plan["step"], plan["factor"])
    return mxnet_optimizer(case["optimizer"], **settings)


def arrays_of(name):
    with np.load(CORPUS / "optimizers" / f"{name}.npz") as file:
        return dict(file)


def weights_after_each(device, optimizer, start, gradients):
    weight, gradient, *state = (variable(start.shape) for _ in range(2 + optimizer.state_count))
    done = variable((), INT32)
    buffers = {node: device.zeros(node.shape, node.dtype) for node in (weight, gradient, done, *state)}
    updated = optimizer.update(weight, gradient, state, rate_of(optimizer.learning_rate, done), done + 1)
    step = device.compile(list(map(Assignment, [done, weight, *state], [done + 1, *updated])), buffers)
    buffers[weight].write(start.astype(np.float32))
    for each in gradients:
        buffers[gradient].write(each.astype(np.float32))
        device.run([(step, 1)])
        yield buffers[weight].read()


@pytest.mark.parametrize("name", CASES)
def test_updates_match_mxnet(device, name):
    case = arrays_of(name)

    weights = weights_after_each(device, from_mxnet(CASES[name]), case["w0"], case["grads"])

    for got, expected in zip(weights, case["weights"], strict=True):
        assert_close(got, expected)


class Scaled(nbnn.Layer):
    def build(self, x):
        return x * self.param("weight", x.shape[1:])


@pytest.mark.parametrize("name", CASES)
def test_a_module_updates_as_mxnet_does(name):
    case = arrays_of(name)
    model = nbnn.Sequential([nbnn.Input(case["w0"].shape), Scaled(name="only")], device="cpu")
    model.set_params({"only_weight": case["w0"]})
    ones = np.ones((1, *case["w0"].shape))
    module = nbnn.Module(model, ones.shape)
    module.init_optimizer(from_mxnet(CASES[name]))

    for gradient, expected in zip(case["grads"], case["weights"], strict=True):
        module.forward(ones)
        module.backward(gradient[None])
        module.update()
        assert_close(model.get_params()["only_weight"], expected)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (AdamW(0.05, weight_decay=0.3), partial(torch.optim.AdamW, lr=0.05, weight_decay=0.3)),
        (RMSprop(0.02, momentum=0.5, epsilon=0), partial(torch.optim.RMSprop, lr=0.02, alpha=0.9, momentum=0.5)),
        (Adagrad(0.1, 0.5), partial(torch.optim.Adagrad, lr=0.1, initial_accumulator_value=0.5)),
        (Adagrad(0.1, weight_decay=0.3), partial(torch.optim.Adagrad, lr=0.1, weight_decay=0.3)),
        (RMSprop(0.02, centered=True, epsilon=0), partial(torch.optim.RMSprop, lr=0.02, alpha=0.9, centered=True)),
        (
            RMSprop(0.02, weight_decay=0.3, clipvalue=0.5),
            partial(torch.optim.RMSprop, lr=0.02, alpha=0.9, weight_decay=0.3),
        ),
        (Adam(0.05, weight_decay=0.3, clipvalue=0.5), partial(torch.optim.Adam, lr=0.05, weight_decay=0.3)),
        (
            SGD(0.1, 0.9, True, weight_decay=0.3, clipvalue=0.5),
            partial(torch.optim.SGD, lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.3),
        ),
    ],
)
def test_settings_mean_what_they_do_in_pytorch(device, ours, theirs):
    start, *gradients = np.random.default_rng(0).normal(size=(11, 3, 4))
    weight = torch.tensor(start, requires_grad=True)
    reference = theirs([weight])

    for gradient, got in zip(gradients, weights_after_each(device, ours, start, gradients), strict=True):
        weight.grad = torch.tensor(gradient)
        torch.nn.utils.clip_grad_value_(weight, ours.clipvalue or np.inf)
        reference.step()
        assert_close(got, weight.detach())


def test_adamw_takes_no_second_argument_by_position_since_keras_and_pytorch_disagree_on_it():
    with pytest.raises(TypeError, match="positional"):
        AdamW(1e-3, 0.01)


def test_an_optimizer_in_a_run_of_version_1_keeps_mxnets_formulas():
    stored = encoded(RMSprop(0.1, centered=True, weight_decay=0.3, clipvalue=0.5))
    assert decoded(stored) == RMSprop(0.1, centered=True, weight_decay=0.3, clipvalue=0.5)
    del stored["settings"]["decay_as_mxnet"]
    stored["settings"]["momentum"] = None

    assert decoded(stored) == RMSprop(
        0.1, momentum=0.9, centered=True, weight_decay=0.3, clipvalue=0.5, decay_as_mxnet=True
    )


def test_centered_rmsprop_stays_finite_under_a_steady_gradient(device):
    gradients = np.tile(np.linspace(1, 9, 32), (300, 1))

    *_, last = weights_after_each(device, RMSprop(centered=True), np.zeros(32), gradients)

    assert np.isfinite(last).all()


@pytest.mark.parametrize("name", optimizers.BY_NAME)
def test_every_optimizer_lowers_the_loss_under_fit(name):
    x = np.random.default_rng(0).normal(size=(32, 3))
    model = nbnn.Sequential([nbnn.Input((3,)), nbnn.layers.Dense(1)], seed=0, device="cpu")

    loss = model.fit(x, x.sum(1), loss="mse", optimizer=optimizers.BY_NAME[name](0.1), steps=200).history

    assert loss["step_loss"][-1] < loss["step_loss"][0] / 10


def test_settings_by_name_are_checked():
    with pytest.raises(ValueError, match=r"no setting 'beta1'.*momentum"):
        mxnet_optimizer("sgd", beta1=0.9)
    with pytest.raises(ValueError, match="weight_decay twice"):
        mxnet_optimizer("sgd", wd=0.1, weight_decay=0.2)
    with pytest.raises(ValueError, match="to the optimizer itself"):
        mxnet_optimizer(SGD(), momentum=0.9)


@pytest.mark.parametrize("step", [1, 2, 1000, 2**31 - 1])
@pytest.mark.parametrize("beta_1", [0, 0.9])
def test_adams_bias_correction_is_accurate_at_every_step(device, step, beta_1):
    rate, number = variable(()), variable((), INT32)

    [size] = compute(device, [Adam(beta_1=beta_1).step_size(rate, number)], {rate: 1, number: step})

    assert size == pytest.approx((1 - 0.999**step) ** 0.5 / (1 - beta_1**step), rel=2e-6)


@pytest.mark.parametrize(
    "settings",
    [{"learning_rate": -1}, {"learning_rate": np.nan}, {"learning_rate": "0.1"}, {"momentum": 1}, {"clipvalue": 0}],
)
def test_a_senseless_setting_is_refused_by_name(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        SGD(**settings)


def test_optimizers_are_found_by_name_in_any_case():
    assert optimizers.get("SGD") == SGD(0.01)
    assert optimizers.BY_NAME["adam"].learning_rate == 0.001
    with pytest.raises(ValueError, match="adam, sgd"):
        optimizers.get("adamm")


@pytest.mark.parametrize("make", [lambda: SGD(0.1, 0.9, 0.1), lambda: RMSprop(0.01, 0.99, 1e-8, 1e-4, 0.9)])
def test_a_number_in_pytorchs_order_does_not_pass_for_a_flag(make):
    with pytest.raises(ValueError, match="True or False"):
        make()


class Strides(nbnn.optimizers.Optimizer):
    """It has a constructor of its own, and a setting that is no field."""

    state_count = 0

    def __init__(self, length):
        super().__init__(1.0)
        self.length = length

    def update(self, weight, gradient, state, rate, number):
        return [weight - gradient * rate * self.length]


def test_an_optimizer_of_the_users_own_class_trains_forks_and_sweeps():
    x, y, settings = np.ones((4, 1)), np.zeros(4), {"loss": "mae", "steps": 2, "optimizer": Strides(2)}
    run = linear(20).fit(x, y, **settings).wait()

    fork = run.fork(1, learning_rate=3)
    sweep = nbnn.sweep(lambda: linear(20), {"learning_rate": [1, 4]}, x, y, validation_split=0, **settings)

    assert [weight_of(each) for each in (run.model, fork.model, sweep.best_model)] == [16, 12, 4]

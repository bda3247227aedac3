import json

import numpy as np
import pytest
from nbnn.optimizers import SGD, Adam

from nbnn.graph.node import INT, variable
from nbnn.graph.program import Assignment
from nbnn.training import optimizers
from tests.support import DATA, assert_close, compute

CASES = json.loads((DATA / "optimizers" / "index.json").read_text())
KERAS_NAMES = {"wd": "weight_decay", "clip_gradient": "clipvalue", "beta1": "beta_1", "beta2": "beta_2"}


def from_mxnet(case):
    settings = {KERAS_NAMES.get(key, key): value for key, value in case["params"].items() if key != "lr_scheduler"}
    return Adam(**settings) if case["optimizer"] == "adam" else SGD(**settings, nesterov=case["optimizer"] == "nag")


@pytest.mark.parametrize("name", CASES)
def test_updates_match_mxnet(device, name):
    optimizer = from_mxnet(CASES[name])
    with np.load(DATA / "optimizers" / f"{name}.npz") as file:
        case = dict(file)
    weight, gradient, *state = (variable(case["w0"].shape) for _ in range(2 + optimizer.state_count))
    rate, number = variable(()), variable((), INT)
    buffers = {node: device.zeros(node.shape, node.dtype) for node in (weight, gradient, rate, number, *state)}
    updated = optimizer.update(weight, gradient, state, optimizer.step_size(rate, number))
    step = device.compile(list(map(Assignment, [weight, *state], updated)), buffers)
    buffers[weight].write(case["w0"].astype(np.float32))

    for index, expected in enumerate(case["weights"]):
        for node, value in {gradient: case["grads"][index], rate: case["lr"][index], number: index + 1}.items():
            buffers[node].write(np.asarray(value, node.dtype))
        device.run([(step, 1)])
        assert_close(buffers[weight].read(), expected)


@pytest.mark.parametrize("step", [1, 2, 1000, 2**31 - 1])
@pytest.mark.parametrize("beta_1", [0, 0.9])
def test_adams_bias_correction_is_accurate_at_every_step(device, step, beta_1):
    rate, number = variable(()), variable((), INT)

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

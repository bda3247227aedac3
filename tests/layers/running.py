"""Runs networks on a device, and compares them with PyTorch."""

from types import SimpleNamespace

import numpy as np
import torch

from nbnn.graph.autodiff import gradients
from nbnn.graph.dtype import INT32
from nbnn.graph.node import variable
from nbnn.layers import Input
from nbnn.network.network import Network
from nbnn.network.trace import Trace, tracing
from tests.support import assert_close, compute


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def network_of(wire, *arrays):
    """The network that `wire` makes from one input for each array."""
    inputs = [Input(array.shape[1:], dtype=array.dtype) for array in arrays]
    return Network(inputs, wire(*inputs), seed=0)


def randomize(network):
    """Zero biases and unit scales would hide a mixed-up order."""
    random = np.random.default_rng(1)
    params = {
        name: random.uniform(0.5 if name.endswith("_var") else -1, 1, value.shape).astype(np.float32)
        for name, value in network.get_params().items()
    }
    network.set_params(params)
    return params


def run(device, network, *arrays, training=False, key=0, dy=None):
    """One pass, which keeps the layers' new state. With `dy`, also the gradients, in the layouts of files."""
    network.initialize()
    inputs, key_node = [variable(array.shape, array.dtype) for array in arrays], variable((), INT32)
    values = {**dict(zip(inputs, arrays, strict=True)), key_node: key}
    values |= {parameter.node: parameter.value for parameter in network.all_parameters()}
    with tracing(Trace(training, key_node)) as trace:
        outputs = network.trace(inputs)
    learned, grads = {}, []
    if dy is not None:
        trained = network.learned_parameters()
        learned = {
            name: each.parameter for name, each in network.named_parameters().items() if each.parameter in trained
        }
        seed = variable(dy.shape)
        values[seed] = dy
        grads = gradients([(outputs[0], seed)], [*(parameter.node for parameter in learned.values()), *inputs])
    results = iter(compute(device, [*outputs, *trace.updates.values(), *grads], values))
    ys = [next(results) for _ in outputs]
    for parameter in trace.updates:
        parameter.value = next(results)
    param_grads = {name: parameter.to_public(next(results)) for name, parameter in learned.items()}
    return SimpleNamespace(y=ys[0], ys=ys, param_grads=param_grads, input_grads=list(results))


def assert_like_torch(device, wire, expected, *arrays, training=False):
    """Check the shape, values and all gradients of `wire` against `expected(params, *inputs)`. Gives the network."""
    network = network_of(wire, *arrays)
    params = {name: torch.tensor(value, dtype=torch.float64) for name, value in randomize(network).items()}
    inputs = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]
    for name, param in params.items():
        param.requires_grad = "_moving_" not in name
    want = expected(SimpleNamespace(**params), *inputs)
    dy = normal(*want.shape, seed=2)
    want.backward(torch.tensor(dy))

    got = run(device, network, *arrays, training=training, dy=dy)

    assert network.output.shape == (None, *want.shape[1:])
    assert_close(got.y, want.detach())
    for grad, x in zip(got.input_grads, inputs, strict=True):
        assert_close(grad, x.grad)
    assert set(got.param_grads) == {name for name, param in params.items() if param.grad is not None}
    for name, grad in got.param_grads.items():
        assert_close(grad, params[name].grad)
    return network


def to_first(x):
    return x.permute(0, 3, 1, 2)


def to_last(x):
    return x.permute(0, 2, 3, 1)

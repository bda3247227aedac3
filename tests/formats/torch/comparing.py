"""Compares an imported model with its module."""

from copy import deepcopy

import numpy as np
import torch
from torch.utils._pytree import tree_map

import nbnn
from nbnn.backends.reference import evaluate
from nbnn.backends.selection import choose
from nbnn.formats.torch.example import tensors_in
from nbnn.graph.autodiff import gradients
from nbnn.graph.dtype import is_float, stored_as
from nbnn.graph.node import variable
from nbnn.network.trace import Trace, tracing
from tests.support import compute


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def ids(*shape, limit=20, seed=0):
    return torch.randint(limit, shape, generator=torch.Generator().manual_seed(seed))


class Wired(torch.nn.Module):
    """`function(self, *inputs)`, with these modules and parameters."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def shaken(module):
    """Zero biases and unit scales would hide a mistake."""
    random = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for name, x in (*module.named_parameters(), *module.named_buffers()):
            if x.is_floating_point() and x.numel() and x.min() == x.max() and "mask" not in name:
                x += torch.rand(x.shape, generator=random) * 0.2
    return module


def as_tuple(example):
    return (
        tuple(example.values()) if isinstance(example, dict) else example if isinstance(example, tuple) else (example,)
    )


def outputs_of(module, example):
    copies = [x.clone() for x in as_tuple(example)]
    result = module(**dict(zip(example, copies, strict=True))) if isinstance(example, dict) else module(*copies)
    return [y for _, y in tensors_in(result)]


def error_of(ours, theirs, largest=None):
    """As a share of the largest value."""
    theirs = np.asarray(theirs.detach() if torch.is_tensor(theirs) else theirs, float)
    assert np.shape(ours) == theirs.shape
    finite = np.isfinite(theirs)
    np.testing.assert_array_equal(np.asarray(ours, float)[~finite], theirs[~finite])
    return abs(np.asarray(ours)[finite] - theirs[finite]).max(initial=0) / (
        largest or abs(theirs[finite]).max(initial=1e-30)
    )


def prediction_errors(model, module, example):
    arrays = [x.numpy() for x in as_tuple(example)]
    ours = model.predict(arrays if arrays[1:] else arrays[0])
    with torch.no_grad():
        theirs = outputs_of(module.eval(), example)
    return [error_of(*pair) for pair in zip(ours if isinstance(ours, list) else [ours], theirs, strict=True)]


def _backward(module, example, count=None):
    """The outputs of a pass in training, and the weights of the sum whose gradients it leaves."""
    outputs = outputs_of(module.train(), example)[:count]
    weights = [normal(*y.shape, seed=place) for place, y in enumerate(outputs)]
    sum((y * dy).sum() for y, dy in zip(outputs, weights, strict=True) if y.requires_grad).backward()
    return outputs, weights


def training_errors(model, module, example, in_float64=False):
    """By name: of the outputs, gradients and buffers of one pass in training. Gradients share one scale."""
    # Old spectral norm keeps a computed weight, which PyTorch does not copy.
    computed = {id(x): x.detach() for part in module.modules() for x in vars(part).values() if torch.is_tensor(x)}
    module, arrays = deepcopy(module, computed), [x.numpy() for x in as_tuple(example)]
    if in_float64:
        module, example = module.double(), tree_map(lambda x: x.double() if x.is_floating_point() else x, example)
    theirs, weights = _backward(module, example, len(model.outputs))

    values = {variable(x.shape, stored_as(x.dtype)): x.astype(stored_as(x.dtype)) for x in arrays}
    with tracing(Trace(training=True)) as trace:
        outputs = model.trace(list(values))
    seeds = {y: variable(y.shape) for y in outputs if is_float(y.dtype)}
    pairs = [(y, variable(y.shape), dy.numpy()) for y, dy in zip(outputs, weights, strict=True) if y in seeds]
    values |= {seed: dy for _, seed, dy in pairs} | {each.node: each.value for each in model.all_parameters()}
    learned, updated = model.learned_parameters(), list(trace.updates)
    slopes = gradients([(y, seed) for y, seed, _ in pairs], [each.node for each in learned])
    wanted, device = [*outputs, *slopes, *trace.updates.values()], choose(model.device).device
    results = iter(evaluate(wanted, values, np.dtype(float)) if in_float64 else compute(device, wanted, values))

    errors = {f"output {place}": error_of(next(results), y) for place, y in enumerate(theirs)}
    expected = {name: x.grad for name, x in module.named_parameters() if x.grad is not None}
    found = {each.given_name: each.to_public(next(results)) for each in learned}
    largest = max(float(each.abs().max()) for each in expected.values())
    for name in expected.keys() | found.keys():
        errors[name] = error_of(
            found.get(name, 0 * expected.get(name, 0)), expected.get(name, 0 * found.get(name, 0)), largest
        )
    buffers = {each.given_name: each.value for each in model.all_parameters() if each.kind == "state"}
    buffers |= {each.given_name: next(results) for each in updated}
    return errors | {name: error_of(buffers[name], x) for name, x in module.named_buffers() if name in buffers}


def assert_imports(module, example, *others, device="reference", trains=True):
    """Predictions on the other examples, and a pass in training on the last."""
    model = nbnn.from_torch(shaken(module), example, device=device)
    for each in others:
        errors = dict(enumerate(prediction_errors(model, module, each)))
        assert max(errors.values()) < 1e-4, errors
    if trains:
        errors = training_errors(model, module, (example, *others)[-1])
        wrong = {name: error for name, error in errors.items() if not error < 1e-4}
        assert not wrong, wrong
    return model

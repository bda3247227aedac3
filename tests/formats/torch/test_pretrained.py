"""Hugging Face's and timm's modules: outputs at two sizes, gradients, and ten steps. NBNN_HUB=1 adds the large ones."""

import os

import numpy as np
import pytest
import torch
import transformers

import nbnn
from tests.formats.torch.architectures import from_transformers
from tests.formats.torch.comparing import as_tuple, error_of, outputs_of, prediction_errors, shaken, training_errors
from tests.formats.torch.hub import HUB, from_hub, need_the_hub

STEPS = 10


def assert_like_pytorch(module, example, other, in_float64=False):
    model = nbnn.from_torch(module, example)
    outputs = max(error for each in (example, other) for error in prediction_errors(model, module, each))
    gradients = max(training_errors(model, module, other, in_float64).values())
    losses, weights = step_errors(model, module, other)
    print(f"outputs {outputs:.0e}, gradients {gradients:.0e}, losses {losses:.0e}, weights {weights:.0e}")
    assert max(outputs, gradients, losses, weights) < 1e-4


def step_errors(model, module, example):
    """Of the losses and the final weights, when the first output is drawn towards zero. The loss must fall."""
    losses, optimizer = [], torch.optim.SGD(module.parameters(), 1.0)
    for step in range(STEPS):
        optimizer.zero_grad()
        (loss := (y := outputs_of(module.train(), example)[0]).square().mean()).backward()
        if not step:  # A rate at which each step takes about 1% off.
            slope = sum(float(x.grad.square().sum()) for x in module.parameters() if x.grad is not None)
            rate = optimizer.param_groups[0]["lr"] = 0.01 * loss.item() / slope
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.98 * losses[0]

    first, arrays = nbnn.Model(model.inputs, model.outputs[0]), [x.numpy() for x in as_tuple(example)]
    settings = {"loss": "mse", "optimizer": nbnn.optimizers.SGD(rate), "steps": STEPS, "scale_targets": False}
    run = first.fit(arrays if arrays[1:] else arrays[0], np.zeros(y.shape), batch_size=len(y), **settings).wait()
    ours, theirs = model.state_dict(), module.state_dict()
    assert ours.keys() == theirs.keys()
    weights = max(error_of(ours[name].numpy(), x, max(float(x.abs().max()), 0.01)) for name, x in theirs.items())
    return error_of(np.array(run.history["step_loss"]), losses), weights


@pytest.mark.parametrize("kind", ["gpt2", "mixtral"])
def test_a_small_transformer(kind):
    module, *examples = from_transformers(kind, transformers.AutoModelForCausalLM)
    assert_like_pytorch(shaken(module), *examples)


@pytest.mark.parametrize("name", HUB if os.environ.get("NBNN_HUB") else ["all-MiniLM-L6-v2"])
@pytest.mark.wide
def test_a_module_from_the_hub(name):
    need_the_hub()
    # Rounding flips some of its ReLUs, so PyTorch's own gradients differ by 7e-3 between float32 and float64.
    assert_like_pytorch(*from_hub(name), in_float64=name == "resnet18")

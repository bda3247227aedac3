"""A step of three imported models in float32 and bfloat16, beside PyTorch eager with fused Adam and `autocast`."""

import sys
from functools import partial

import torch
from large_models import LARGE
from meters import seconds_each
from report import compared, header
from timing import alternating, seconds_a_step

import nbnn


def torch_steps(module, optimizer, x, y, precision, count):
    for _ in range(count):
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            loss = torch.nn.functional.cross_entropy(module(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def compare(name: str, precision: str) -> None:
    module, (x, y) = LARGE[name].module(), LARGE[name].data(1)
    model, inputs = nbnn.from_torch(module, x[:2]), torch.tensor(x)
    model.precision = precision
    if x.ndim == 4:
        module, inputs = (each.to(memory_format=torch.channels_last) for each in (module, inputs))
    optimizer = torch.optim.Adam(module.parameters(), fused=True)
    theirs = partial(torch_steps, module, optimizer, inputs, torch.tensor(y), precision)
    theirs(2)
    times = alternating(lambda: seconds_a_step(model, x, y, len(x), duration=2), lambda: seconds_each(theirs, 2))
    compared(f"{name} | {precision}", *times)


if __name__ == "__main__":
    header("workload", "precision", "nbnn, ms", "PyTorch, ms", "ratio")
    for each in sys.argv[1:] or LARGE:
        compare(each, "float32")
        compare(each, "bfloat16")

"""What an import from PyTorch costs, and an imported module's step beside that of the same model in nbnn's layers.

`imports` takes the pretrained modules that the tests compare, each in a process of its own. ResNet-18 needs timm.
"""

import argparse
import subprocess
import sys
import time
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import torch
import workloads
from meters import peak_bytes, seconds_of
from report import header, ms, row
from timing import alternating, seconds_a_step
from torch import nn

import nbnn
from nbnn import layers as L
from nbnn.formats.torch import importer, trials

sys.path.append(str(Path(__file__).parents[1]))
from tests.formats.torch.hub import HUB, from_hub


class Block(nn.Module):
    def __init__(self, width: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.heads, self.causal = heads, causal

    def forward(self, x):
        q, k, v = (y.unflatten(2, (self.heads, -1)).transpose(1, 2) for y in self.qkv(self.norm(x)).chunk(3, 2))
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(self, words: int, width: int, heads: int, depth: int, causal: bool) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Embedding(words, width), *(Block(width, heads, causal) for _ in range(depth)))
        self.head = nn.Linear(width, 10)

    def forward(self, ids):
        return self.head(self.body(ids).mean(1))


class Residual(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        first = nn.Conv2d(channels, width, 3, width // channels, 1), nn.BatchNorm2d(width), nn.ReLU()
        self.path = nn.Sequential(*first, nn.Conv2d(width, width, 3, 1, 1), nn.BatchNorm2d(width))
        self.skip = nn.Identity() if channels == width else nn.Conv2d(channels, width, 1, 2)

    def forward(self, x):
        return (self.skip(x) + self.path(x)).relu()


def transformers(shape, words, width, heads, depth, causal):
    ids, given = np.random.default_rng(0).integers(words, size=shape), nbnn.Input(shape[1:], dtype="int32")
    ours = nbnn.Model(given, workloads.transformer(L.Embedding(words, width)(given), heads, depth, 10, causal))
    return Transformer(words, width, heads, depth, causal), ids, ours, ids


def resnets():
    """Ours is channels-last."""
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = nn.Conv2d(3, 64, 7, 2, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    x, given = np.random.default_rng(0).normal(size=(16, 3, 128, 128)), nbnn.Input((128, 128, 3))
    ours = nbnn.Model(given, workloads.resnet(given, 2))
    return nn.Sequential(*stem, *map(Residual, widths, widths[1:]), *head), x, ours, np.moveaxis(x, 1, -1)


TWINS = {
    "minilm": lambda: transformers((16, 64), 30_522, 384, 12, 6, False),
    "long-context": lambda: transformers((4, 1024), 256, 128, 4, 2, True),
    "resnet18": resnets,
}


def steps(name: str) -> None:
    module, x, ours, our_x = TWINS[name]()
    imported, y = nbnn.from_torch(module, x[:2]), np.arange(len(x)) % 10
    times = alternating(lambda: seconds_a_step(imported, x, y, len(x)), lambda: seconds_a_step(ours, our_x, y, len(x)))
    row(name, *map(ms, times), f"{times[0] / times[1]:.2f}")


def one_import(name: str) -> None:
    """PyTorch's share is its exports and the runs of the module. Memory is what is held beyond the module."""
    module, example, _ = from_hub(name)
    nbnn.from_torch(nn.Linear(2, 2), torch.ones(2, 2))  # Loads the libraries.
    for x in module.parameters():
        x.data = x.data.clone()  # Its file is mapped, and would count once it is read.
    weights, theirs = sum(x.nbytes for x in module.parameters()), []

    def timed(function):
        def call(*arguments):
            start = time.perf_counter()
            try:
                return function(*arguments)
            finally:
                theirs.append(time.perf_counter() - start)

        return call

    before = psutil.Process().memory_info().rss
    with ExitStack() as stack:
        for owner, function in ((importer, "exported"), (trials, "results_of")):
            stack.enter_context(patch.object(owner, function, timed(getattr(owner, function))))
        total = seconds_of(nbnn.from_torch, module, example)
    row(
        name,
        f"{total - sum(theirs):.2f}",
        f"{sum(theirs):.2f}",
        f"{weights / 1e6:.0f}",
        f"{(peak_bytes() - before) / weights:.1f}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["imports", "steps", "one-import"])
    parser.add_argument("names", nargs="*")
    given = parser.parse_args()
    if given.job == "one-import":
        one_import(*given.names)
    elif given.job == "imports":
        header("module", "nbnn, s", "PyTorch, s", "weights, MB", "peak memory / weights")
        for each in given.names or [name for name in HUB if name != "resnet18" or find_spec("timm")]:
            subprocess.run([sys.executable, __file__, "one-import", each], check=True, stderr=subprocess.DEVNULL)
    else:
        header("workload", "imported, ms", "in nbnn's layers, ms", "ratio")
        for each in given.names or TWINS:
            steps(each)

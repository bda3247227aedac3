"""What an import from PyTorch costs, and an imported module's step beside that of the same model in nbnn's layers.

`imports` takes the pretrained modules that the tests compare, each in a process of its own. It needs Linux, and
ResNet-18 needs timm.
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
from large_models import CLASSES, LARGE
from meters import peak_bytes, seconds_of
from report import header, ms, row
from timing import alternating, seconds_a_step
from torch import nn

import nbnn
from nbnn import layers as L
from nbnn.formats.torch import importer, trials
from nbnn.formats.torch.example import Example

sys.path.append(str(Path(__file__).parents[1]))
from tests.formats.torch.hub import HUB, from_hub


def in_layers(name: str) -> nbnn.Model:
    """The ResNet is channels-last."""
    large = LARGE[name]
    if large.words is None:
        image = nbnn.Input((*large.shape[2:], large.shape[1]))
        return nbnn.Model(image, workloads.resnet(image, 2, CLASSES))
    ids, module = nbnn.Input(large.shape[1:], dtype="int32"), large.module()
    x, block = L.Embedding(large.words, module.embedding.embedding_dim)(ids), module.blocks[0]
    return nbnn.Model(ids, workloads.transformer(x, block.heads, len(module.blocks), CLASSES, block.causal))


def steps(name: str) -> None:
    large, ours = LARGE[name], in_layers(name)
    x, y = large.data(1)
    imported, our_x = nbnn.from_torch(large.module(), x[:2]), x if large.words else np.moveaxis(x, 1, -1)
    times = alternating(lambda: seconds_a_step(imported, x, y, len(x)), lambda: seconds_a_step(ours, our_x, y, len(x)))
    row(name, *map(ms, times), f"{times[0] / times[1]:.2f}")


def one_import(name: str) -> None:
    """PyTorch's share is its exports and the runs of the module. Memory is what is held beyond the module.

    Any comparison at two sizes takes the memory of the module's own pass on a row more, so that is measured first.
    """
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

    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak of loading the module.
    before = psutil.Process().memory_info().rss
    given = Example.of(module, example)
    trials.results_of(module.eval(), given.resized({(at, 0): len(x) + 1 for at, x in enumerate(given.tensors)}))
    own_pass = peak_bytes() - before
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
        f"{own_pass / weights:.1f}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["imports", "steps", "one-import"])
    parser.add_argument("names", nargs="*")
    given = parser.parse_args()
    if given.job == "one-import":
        one_import(*given.names)
    elif given.job == "imports":
        header("module", "nbnn, s", "PyTorch, s", "weights, MB", "peak memory / weights", "the module's own pass")
        for each in given.names or [name for name in HUB if name != "resnet18" or find_spec("timm")]:
            subprocess.run([sys.executable, __file__, "one-import", each], check=True, stderr=subprocess.DEVNULL)
    else:
        header("workload", "imported, ms", "in nbnn's layers, ms", "ratio")
        for each in given.names or LARGE:
            steps(each)

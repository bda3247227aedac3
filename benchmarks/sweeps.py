"""Times a sweep, with and without early dropping, beside a plain PyTorch loop over the same grid."""

import itertools
import math
import time

import numpy as np
import torch
from sklearn.datasets import load_digits
from twin import Twin

import nbnn
from nbnn import layers as L
from nbnn.sweeps.halving import shares_for

nbnn.settings.cache_folder = None  # The first sweep is to compile.

GRID = {"units": [32, 128, 256], "learning_rate": [0.0003, 0.001, 0.003, 0.01]}
EPOCHS, BATCH = 32, 32

pixels, labels = load_digits(return_X_y=True)
order = np.random.default_rng(0).permutation(len(labels))
pixels, labels = (pixels[order] / 16).astype(np.float32), labels[order]
x, y, x_val, y_val = pixels[:1440], labels[:1440], pixels[1440:], labels[1440:]


def build(units):
    return nbnn.Sequential([nbnn.Input((64,)), L.Dense(units, activation="relu"), L.Dense(10)])


def ours(drop: bool) -> float:
    settings = {"epochs": EPOCHS, "batch_size": BATCH, "validation_data": (x_val, y_val)}
    return nbnn.sweep(build, GRID, x, y, loss="cross_entropy", seed=0, drop=drop, **settings).best_score


def pytorch(drop: bool) -> float:
    torch.manual_seed(0)
    twins, losses, done = [], {}, 0
    for units, rate in itertools.product(*GRID.values()):
        twins.append(Twin(build(units)))
        twins[-1].optimizer.param_groups[0]["lr"] = rate
    for share in shares_for(len(twins), EPOCHS) if drop else [1]:
        cut = math.ceil(share * EPOCHS)
        for twin, _ in itertools.product(twins, range(done, cut)):
            twin.fit(x, y, BATCH, len(x) // BATCH)
            scores = torch.from_numpy(twin.predict(x_val))
            losses[twin] = torch.nn.functional.cross_entropy(scores, torch.from_numpy(y_val)).item()
        twins, done = sorted(twins, key=losses.get)[: math.ceil(len(twins) / 2)], cut
    return losses[twins[0]]


def timed(search, drop: bool) -> tuple[float, float]:
    start = time.perf_counter()
    loss = search(drop)
    return time.perf_counter() - start, loss


if __name__ == "__main__":
    # Models this small are quicker on one thread. The first optimizer takes seconds of imports.
    torch.set_num_threads(1)
    Twin(build(8)).fit(x, y, BATCH, 1)
    print("| 12 trials | nbnn, s | PyTorch, s | ratio | nbnn's best loss | PyTorch's |\n|---|---|---|---|---|---|")
    for name, drop in (("dropping early, kernels not yet compiled", True), ("all in full", False), ("dropping", True)):
        (seconds, loss), (their_seconds, their_loss) = timed(ours, drop), timed(pytorch, drop)
        times = f"{seconds:.2f} | {their_seconds:.2f} | {their_seconds / seconds:.1f}"
        print(f"| {name} | {times} | {loss:.3f} | {their_loss:.3f} |", flush=True)

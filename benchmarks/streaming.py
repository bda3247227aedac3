"""Times training on a memory map and on a DataLoader beside PyTorch, and measures a run's memory on 10 GB."""

import multiprocessing
import re
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
from meters import seconds_of
from report import compared, header, row
from timing import alternating

import nbnn
from nbnn import layers as L

FEATURES, HIDDEN, CLASSES, BATCH, ROWS = 256, 128, 10, 64, 64_000


def model_for(features):
    return nbnn.Sequential([nbnn.Input((features,)), L.Dense(HIDDEN, activation="relu"), L.Dense(CLASSES)], seed=0)


def with_nbnn(*data):
    """Compiling is included."""
    model_for(FEATURES).fit(*data, loss="cross_entropy", batch_size=BATCH).wait()


def with_pytorch(batches):
    import torch
    from torch import nn

    model = nn.Sequential(nn.Linear(FEATURES, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, CLASSES))
    optimizer = torch.optim.Adam(model.parameters())
    for x, y in batches():
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(torch.as_tensor(x).float()), torch.as_tensor(y)).backward()
        optimizer.step()


def shuffled_batches(x, y):
    for rows in np.random.default_rng(0).permutation(len(x)).reshape(-1, BATCH):
        yield x[rows], y[rows]


def compare(folder):
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    random = np.random.default_rng(0)
    np.save(folder / "x.npy", random.normal(size=(ROWS, FEATURES)))
    x, y = np.load(folder / "x.npy", mmap_mode="r"), random.integers(CLASSES, size=ROWS)
    loader = DataLoader(TensorDataset(torch.tensor(x).float(), torch.tensor(y)), BATCH, shuffle=True)
    header("an epoch from", "nbnn, ms", "PyTorch, ms", "ratio")
    jobs = {
        "a float64 memory map": ((x, y), partial(shuffled_batches, x, y)),
        "a DataLoader": ([loader], lambda: loader),
    }
    for name, (data, batches) in jobs.items():
        compared(name, *alternating(partial(seconds_of, with_nbnn, *data), partial(seconds_of, with_pytorch, batches)))


def private_bytes():
    """Linux counts the pages of files apart."""
    return 1024 * int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure_memory(folder, dtype, features):
    """The files are sparse, and hold zeros."""
    nbnn.settings.runs_folder = None
    rows = 10**10 // (features * np.dtype(dtype).itemsize)
    x = np.memmap(folder / "large-x", dtype, "w+", shape=(rows, features))
    y = np.memmap(folder / "large-y", np.int64, "w+", shape=rows)
    samples = []

    def sample():
        while True:
            samples.append(private_bytes())
            time.sleep(0.005)

    threading.Thread(target=sample, daemon=True).start()
    start = time.perf_counter()
    run = model_for(features).fit(x, y, loss="cross_entropy", batch_size=BATCH, steps=500, validation_split=1e4 / rows)
    returned = time.perf_counter() - start
    row(f"{dtype} ({rows:,}, {features})", f"{returned:.2f}", run.wait().step, f"{max(samples) / 1e6:.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        header("10 GB of", "until fit returns, s", "steps", "peak private memory, MB")
        for shape in (("float64", 1000), ("float32", 600), ("float16", 32)):
            process = multiprocessing.get_context("spawn").Process(target=measure_memory, args=(Path(folder), *shape))
            process.start()
            process.join()
        compare(Path(folder))

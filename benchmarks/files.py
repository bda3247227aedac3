"""Times listing and reading a large `.params` file, and saving and loading a `.nbnn` file, beside plain I/O.

Each figure comes from a fresh process, with the file in the page cache. Memory is the rise of the peak resident size.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from meters import peak_bytes
from workers import in_new_process

import nbnn
from nbnn.formats.params import list_params

WIDTH, ROUNDS = 1024, 7


def model_of(megabytes: int) -> nbnn.Model:
    """Each layer holds a little over 4 MB."""
    layers = [nbnn.layers.Dense(WIDTH) for _ in range(max(1, round(megabytes * 1e6 / (4 * WIDTH**2))))]
    model = nbnn.Sequential([nbnn.Input((WIDTH,)), *layers], seed=0)
    model.initialize()
    return model


def write_files(folder: Path, megabytes: int) -> None:
    model = model_of(megabytes)
    model.save_params(folder / "m.params")
    model.save(folder / "m.nbnn")


def plain_write(path: Path, data: np.ndarray) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def prepared(job: str, folder: Path, megabytes: int):
    """The function to time."""
    params = folder / "m.params"
    if job == "plain write":
        data = np.fromfile(params, np.uint8)
        return lambda: plain_write(folder / "copy", data)
    if job == "save":
        model = model_of(megabytes)
        return lambda: model.save(folder / "copy")
    return {
        # Several times quicker than Path.read_bytes, because NumPy asks for huge pages.
        "plain read": lambda: np.fromfile(params, np.uint8),
        "list_params": lambda: list_params(params),
        "read_params": lambda: nbnn.read_params(params),
        "load": lambda: nbnn.load(folder / "m.nbnn"),
    }[job]


def measure(job: str, folder: Path, megabytes: int) -> tuple[float, int]:
    work = prepared(job, folder, megabytes)
    before, start = peak_bytes(), time.perf_counter()
    result = work()
    seconds = time.perf_counter() - start
    del result  # Only now, so that freeing it is not timed.
    return seconds, peak_bytes() - before


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    megabytes = parser.parse_args().megabytes
    baselines = dict.fromkeys(["plain read", "list_params", "read_params", "load"], "plain read")
    baselines |= dict.fromkeys(["plain write", "save"], "plain write")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        in_new_process("files", "write_files", folder, megabytes)
        size = (folder / "m.params").stat().st_size
        # They take turns, because a shared machine's speed drifts.
        rounds = [
            {job: in_new_process("files", "measure", job, folder, megabytes) for job in baselines}
            for _ in range(ROUNDS)
        ]
    # A virtual machine may take ten times as long over memory that it has given back to its host.
    seconds = {job: min(each[job][0] for each in rounds) for job in baselines}
    print(f"| {size / 1e6:.0f} MB | ms | times plain | memory, in file sizes |\n|---|---|---|---|")
    for job, baseline in baselines.items():
        memory = max(each[job][1] for each in rounds) / size
        print(f"| {job} | {seconds[job] * 1e3:.1f} | {seconds[job] / seconds[baseline]:.2f} | {memory:.2f} |")

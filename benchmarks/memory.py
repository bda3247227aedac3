"""The peak memory of training above the data, beside PyTorch, in a new process for each figure."""

import importlib
import subprocess
import sys

from meters import peak_bytes
from report import header, row
from timing import chosen_workloads, workload_named
from workers import in_new_process

STEPS = 5


def with_nbnn(name: str) -> tuple[int, int]:
    """The bytes of the whole process, and their rise after the imports. The copy of the data in `fit` counts."""
    # Both libraries put off some imports until they train.
    importlib.import_module("nbnn.backends.cpu.device")
    workload = workload_named(name)
    x, y = workload.data()
    before, data = peak_bytes(), x.nbytes + y.nbytes
    model, inputs = workload.ours(x)
    model.fit(inputs, y, loss="cross_entropy", batch_size=workload.batch, steps=STEPS).wait()
    peak = peak_bytes() - (0 if inputs is x else inputs.nbytes)
    return peak - data, peak - before


def with_pytorch(name: str, bytes_of_nbnn: int) -> tuple[int, int]:
    importlib.import_module("torch._dynamo")
    from twin import Twin

    workload = workload_named(name)
    x, y = workload.data()
    before = peak_bytes()
    Twin(workload.model()).fit(x, y, workload.batch, STEPS)
    return peak_bytes() - x.nbytes - y.nbytes - bytes_of_nbnn, peak_bytes() - before


def bytes_of_nbnn() -> int:
    """What importing it adds to NumPy. The twin needs it, and a user of PyTorch would not."""
    code = "import numpy, psutil; held = lambda: psutil.Process().memory_info().rss; first = held(); import nbnn"
    return int(subprocess.check_output([sys.executable, "-c", f"{code}; print(held() - first)"]))


if __name__ == "__main__":
    workloads, extra = chosen_workloads(__doc__), bytes_of_nbnn()
    print("Megabytes above the data.")
    header("workload", "data", "process: nbnn", "PyTorch", "share", "rise after imports: nbnn", "PyTorch", "share")
    for name, workload in workloads.items():
        both = in_new_process("memory", "with_nbnn", name), in_new_process("memory", "with_pytorch", name, extra)
        pairs = [
            (f"{ours / 1e6:.0f}", f"{theirs / 1e6:.0f}", f"{ours / theirs:.0%}")
            for ours, theirs in zip(*both, strict=True)
        ]
        row(name, f"{workload.batches() * workload.batch_bytes / 1e6:.0f}", *pairs[0], *pairs[1])

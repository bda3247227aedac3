"""How time and memory grow with ten times the rows, the depth and the width, beside the growth of the arithmetic."""

import argparse
import importlib

from floor import multiply_adds
from meters import peak_bytes, seconds_of
from report import header, ms, row
from timing import seconds_a_step
from workers import in_new_process
from workloads import Workload, dense, normalized, recurrent

from nbnn import layers as L

BATCHES = 32


def convolutions(x, depth: int, width: int):
    for _ in range(depth):
        x = L.ReLU()(normalized(x, width))
    return dense(L.GlobalAveragePooling2D()(x), 10)


FAMILIES = {
    "dense": lambda depth, width: Workload((256,), 128, lambda x: dense(x, *[200 * width] * 3 * depth, 10)),
    "conv": lambda depth, width: Workload((24, 24, 3), 32, lambda x: convolutions(x, 3 * depth, 16 * width)),
    "lstm": lambda depth, width: Workload((30, 32), 32, lambda x: recurrent(x, L.LSTM, 48 * width, depth, 10)),
}
GROWTHS = {"base": (1, 1, 1), "10x rows": (10, 1, 1), "10x depth": (1, 10, 1), "10x width": (1, 1, 10)}


def measure(family: str, rows: int, depth: int, width: int) -> tuple[float, ...]:
    """The multiply-adds of an epoch, the seconds to the first step and of an epoch, and the bytes above the data."""
    importlib.import_module("nbnn.backends.cpu.device")
    workload, batches = FAMILIES[family](depth, width), BATCHES * rows
    x, y = workload.data(batches)
    before, model = peak_bytes(), workload.model()
    first = seconds_of(lambda: model.fit(x, y, loss="cross_entropy", batch_size=workload.batch, steps=1).wait())
    memory = peak_bytes() - before
    epoch = batches * seconds_a_step(model, x, y, workload.batch)
    return batches * multiply_adds(workload), first, epoch, memory


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of: {', '.join(FAMILIES)} (default: all)")
    names = parser.parse_args().names or FAMILIES
    header("model", "size", "arithmetic", "first step, ms", "growth", "epoch, ms", "growth", "memory, MB", "growth")
    for name in names:
        base = None
        for size, factors in GROWTHS.items():
            _, first, epoch, memory = figures = in_new_process("scaling", "measure", name, *factors)
            base = base or figures
            grown = [f"{now / then:.1f}x" for now, then in zip(figures, base, strict=True)]
            row(name, size, grown[0], ms(first), grown[1], ms(epoch), grown[2], f"{memory / 1e6:.0f}", grown[3])

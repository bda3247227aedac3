"""Times what a notebook's user feels: how soon `fit` returns and starts, and how a run and a busy cell share cores."""

import subprocess
import sys
import time
from pathlib import Path

from timing import alternating, chosen_workloads, seconds_a_step
from workloads import Workload

FIRST_STEP = """
import sys, time
start = time.perf_counter()
from workloads import OTHERS, STANDARD
workload = (STANDARD | OTHERS)[sys.argv[1]]
model, (x, y) = workload.model(), workload.data(batches=1)
called = time.perf_counter()
run = model.fit(x, y, loss="cross_entropy", batch_size=workload.batch, steps=1)
returned = time.perf_counter()
run.wait()
print(returned - called, time.perf_counter() - start)
"""


def in_new_process(name: str) -> list[float]:
    """Seconds for `fit` to return, and from import to the end of the first step."""
    command = [sys.executable, "-c", FIRST_STEP, name]
    result = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, check=True)
    return list(map(float, result.stdout.split()))


def busy_cell(seconds: float = 3.0) -> float:
    """Turns a second of a loop of pure Python."""
    turns, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        for _ in range(10_000):
            turns += 1
    return turns / (time.perf_counter() - start)


def shares_kept(workload: Workload) -> tuple[float, float]:
    """The speed that the run keeps beside a busy cell, and the speed that the cell keeps."""
    model, (x, y), rates = workload.model(), workload.data(), []
    idle, busy, cell_alone, cell_beside = alternating(
        lambda: seconds_a_step(model, x, y, workload.batch),
        lambda: seconds_a_step(model, x, y, workload.batch, meanwhile=lambda: rates.append(busy_cell())),
        lambda: busy_cell(1.0),
        rates.pop,
    )
    return idle / busy, cell_beside / cell_alone


if __name__ == "__main__":
    print("| workload | `fit` returns, ms | import to first step, s | run keeps | cell keeps |\n|---|---|---|---|---|")
    for name, workload in chosen_workloads(__doc__).items():
        (returned, first_step), (run, cell) = in_new_process(name), shares_kept(workload)
        print(f"| {name} | {returned * 1e3:.0f} | {first_step:.2f} | {run:.0%} | {cell:.0%} |", flush=True)

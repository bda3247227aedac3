"""Times what a notebook's user feels: how soon `fit` returns and starts, and how a run and a busy cell share cores."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from report import header, row
from timing import alternating, chosen_workloads, seconds_a_step
from workers import ROUNDS
from workloads import Workload


def first_steps(name: str, byte_code: str, compiled: str = "off") -> list[float]:
    """What first_steps.py prints. Its byte code is cached in the folder given, as an installed package has it."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": byte_code, "NBNN_CACHE": compiled}
    command = [sys.executable, Path(__file__).with_name("first_steps.py"), name]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(result.stderr)
    return list(map(float, result.stdout.split()))


def busy_cell(seconds: float = 2.0) -> float:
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
        lambda: seconds_a_step(model, x, y, workload.batch, duration=0.5),
        lambda: seconds_a_step(model, x, y, workload.batch, meanwhile=lambda: rates.append(busy_cell())),
        lambda: busy_cell(0.5),
        rates.pop,
    )
    return idle / busy, cell_beside / cell_alone


if __name__ == "__main__":
    workloads = chosen_workloads(__doc__)
    waits = ("`fit` returns", "import to first step", "`configure` to first step", "rebuilding to first step")
    header("workload", *(f"{wait}, s" for wait in waits), "import to first step, warm, s", "run keeps", "cell keeps")
    with tempfile.TemporaryDirectory() as folder:
        first_steps("lenet", folder)  # This fills the cache of byte code.
        for name, workload in workloads.items():
            times = zip(*(first_steps(name, folder) for _ in range(ROUNDS)), strict=True)
            seconds = [f"{statistics.median(each):.3f}" for each in times]
            _, *warm = (first_steps(name, folder, folder)[1] for _ in range(1 + ROUNDS))
            seconds.append(f"{statistics.median(warm):.3f}")
            row(name, *seconds, *(f"{share:.0%}" for share in shares_kept(workload)))

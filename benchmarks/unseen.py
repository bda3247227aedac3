"""Times a training step of seeded random models, and of imported ResNet-18 and MobileNet, beside PyTorch eager."""

import argparse

from random_models import random_workloads
from report import compared, header, row, summary
from timing import add_avx2, first_workers
from workers import race
from workloads import OTHERS

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 24], metavar=("START", "STOP"))
    parser.add_argument("--no-imported", action="store_true")
    add_avx2(parser)
    chosen = parser.parse_args()
    workloads, (ours, pytorch) = random_workloads(range(*chosen.seeds)), first_workers(chosen.avx2)
    workloads |= {name: each for name, each in OTHERS.items() if each.imported and not chosen.no_imported}

    ratios = {}
    header("model", "input", "nbnn, ms", "PyTorch, ms", "ratio")
    for name, workload in workloads.items():
        try:
            times = race({"nbnn": (ours, "step", name), "eager": (pytorch, "step", name)})
        except ChildProcessError as error:
            # PyTorch 2.13 crashes on some of these shapes.
            row(name, str(error), "", "", "")
            continue
        shape = "x".join(map(str, (workload.batch, *workload.shape)))
        ratios[name] = compared(f"{name} | {shape}", *times.values())
    summary(ratios)

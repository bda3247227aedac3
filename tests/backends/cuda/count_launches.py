"""Prints the kernel launches of one training step for each standard workload. It needs neither a GPU nor CuPy."""

from benchmarks.workloads import STANDARD
from nbnn.backends.cuda.card import Card
from nbnn.backends.cuda.launches import launches_in
from nbnn.backends.cuda.schedule import schedule
from nbnn.compiler.plan import plan


def launches(program, card=None):
    """Those of one run, in order, but with those of a loop together."""
    return [launch for launch, count in launches_in(schedule(plan(program), card or Card())) for _ in range(count)]


def routines(program, card=None):
    return [routine for launch in dict.fromkeys(launches(program, card)) for routine in launch.routines]


if __name__ == "__main__":
    print("| workload | batch | kernels of the plan | launches | distinct launches |\n" + "|---" * 5 + "|")
    for name, workload in STANDARD.items():
        made = launches(program := workload.step_program())
        row = (name, workload.batch, len(plan(program)), len(made), len({each.name for each in made}))
        print("|", " | ".join(map(str, row)), "|")

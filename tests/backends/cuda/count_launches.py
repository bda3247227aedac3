"""Prints the kernel launches of one training step for each standard workload. It needs neither a GPU nor CuPy."""

from benchmarks.workloads import STANDARD
from nbnn.api.fit_setup import prepare
from nbnn.api.model import Model
from nbnn.backends.cuda.launches import launches_in
from nbnn.backends.cuda.schedule import schedule
from nbnn.compiler.plan import plan
from nbnn.training.step.timetable import Batch


def launches(program):
    """Those of one run, in order, but with those of a loop together."""
    return [launch for launch, count in launches_in(schedule(plan(program))) for _ in range(count)]


def routines(program):
    return [routine for launch in dict.fromkeys(launches(program)) for routine in launch.routines]


def step_program(workload):
    """What `fit` compiles for cross-entropy and Adam, with no metrics."""
    x, y = workload.data(2)
    given = {"x": x, "y": y, "loss": "cross_entropy", "metrics": [], "batch_size": workload.batch}
    return prepare(workload.model(), Model.fit.__kwdefaults__ | given).graph.program(Batch(True, workload.batch))


if __name__ == "__main__":
    print("| workload | batch | kernels of the plan | launches | distinct launches |\n" + "|---" * 5 + "|")
    for name, workload in STANDARD.items():
        made = launches(program := step_program(workload))
        row = (name, workload.batch, len(plan(program)), len(made), len({each.name for each in made}))
        print("|", " | ".join(map(str, row)), "|")

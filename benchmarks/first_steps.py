"""Prints the seconds to the first step of the workload named, in this new process and after edits."""

import time

START = time.perf_counter()

import sys  # noqa: E402

from workloads import OTHERS, STANDARD  # noqa: E402

import nbnn  # noqa: E402


def widen(model: nbnn.Model) -> None:
    """By a quarter, the last hidden layer that can change alone."""
    for layer in model.layers[-2::-1]:
        for setting in ("units", "filters"):
            if width := getattr(layer, setting, None):
                try:
                    layer.configure(**{setting: width + max(1, width // 4)})
                except nbnn.ShapeError:
                    continue
                return
    raise ValueError("No layer of this model can be widened alone.")


if __name__ == "__main__":
    workload = (STANDARD | OTHERS)[sys.argv[1]]
    model, (x, y) = workload.model(), workload.data(batches=1)
    settings = {"loss": "cross_entropy", "batch_size": workload.batch, "steps": 1}
    called = time.perf_counter()
    run = model.fit(x, y, **settings)
    returned = time.perf_counter()
    run.wait()
    stepped = time.perf_counter()

    widen(model)
    model.fit(x, y, **settings).wait()
    configured = time.perf_counter()

    widen(model)
    cell, variables = model.to_code(), {}
    rewritten = time.perf_counter()
    exec(cell, variables)
    variables["model"].device = "cpu"
    variables["model"].fit(x, y, **settings).wait()
    print(returned - called, stepped - START, configured - stepped, time.perf_counter() - rewritten)

"""Times a Module's forward, backward and update, and a Predictor on one batch, beside `fit` and PyTorch."""

from functools import partial

from timing import alternating, chosen_workloads, seconds_a_step, seconds_each
from twin import Twin

import nbnn


def train(module: nbnn.Module, x, y, batch: int, steps: int) -> None:
    for step in range(steps):
        start = step * batch % len(x)
        module.forward(x[start : start + batch], y[start : start + batch])
        module.backward()
        module.update()


def warm_seconds(work) -> float:
    work(1)
    return seconds_each(work)


def repeat(call, x, times: int) -> None:
    for _ in range(times):
        call(x)


if __name__ == "__main__":
    print("| workload | Module step, ms | `fit` step | PyTorch step | Predictor, ms | PyTorch inference |")
    print("|---|---|---|---|---|---|")
    for name, workload in chosen_workloads(__doc__).items():
        model, (x, y), batch = workload.model(), workload.data(), workload.batch
        # The layers' own initializers, as under `fit`.
        model.initialize()
        twin, module = Twin(model), nbnn.Module(model, x[:batch].shape, loss="cross_entropy")
        module.init_optimizer("adam")
        seconds = alternating(
            partial(warm_seconds, partial(train, module, x, y, batch)),
            partial(seconds_a_step, workload.model(), x, y, batch),
            partial(warm_seconds, partial(twin.fit, x, y, batch)),
            partial(warm_seconds, partial(repeat, nbnn.Predictor(model).predict, x[:batch])),
            partial(warm_seconds, partial(repeat, twin.predict, x[:batch])),
        )
        print(f"| {name} | {' | '.join(f'{each * 1e3:.3g}' for each in seconds)} |", flush=True)

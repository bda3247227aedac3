"""The most that more cores could speed a step up, by the schedule's own count of cycles. Nothing is timed."""

import sys
from unittest.mock import patch

from large_models import LARGE
from report import header, row
from workloads import OTHERS, STANDARD

import nbnn
from nbnn.backends.cpu import device
from nbnn.backends.cpu.jit import Jit
from nbnn.backends.cpu.slices import cycles_on, in_slices

CORES = (2, 8, 12, 16, 32, 64)


def model_and_batch(name: str):
    if name in LARGE:
        x, y = LARGE[name].data(1)
        return nbnn.from_torch(LARGE[name].module(), x[:2]), x, y
    workload = (STANDARD | OTHERS)[name]
    return workload.model(), *workload.data(1)


def speed_ups(name: str) -> list[float]:
    model, x, y = model_and_batch(name)
    with (
        patch.object(device, "in_slices", wraps=in_slices) as spy,
        patch.object(Jit, "stored_program", lambda *_: None),
    ):
        model.fit(x, y, loss="cross_entropy", batch_size=len(x), steps=1).wait()
    phases, target, _ = max((call.args for call in spy.call_args_list), key=lambda args: cycles_on(1, args[0]))
    return [cycles_on(1, phases) / cycles_on(cores, in_slices(phases, target, cores)) for cores in CORES]


if __name__ == "__main__":
    header("cores", *map(str, CORES))
    for each in sys.argv[1:] or [*LARGE, *STANDARD]:
        row(each, *(f"{gain:.1f}" for gain in speed_ups(each)))

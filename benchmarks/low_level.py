"""Times `Module`, `Predictor`, `evaluate`, validation, saving and loading at two sizes, beside PyTorch."""

import tempfile
from pathlib import Path

from floor import multiply_adds
from report import compared, header, summary
from timing import first_workers, parser_of, workloads_in
from workers import race
from workloads import Workload

# A large input has as many rows as this much arithmetic of training, or this much data, allows.
LARGE_MULTIPLY_ADDS, LARGE_BATCHES = 5e10, 2048


def jobs_for(workload: Workload):
    """Each as its title, its rows, and the functions of nbnn and of PyTorch."""
    small = workload.batch
    large = small * max(2, workload.batches(min(LARGE_BATCHES, int(LARGE_MULTIPLY_ADDS / multiply_adds(workload)))))
    yield from (("`Predictor`", rows, "predictor", "predict") for rows in (1, small))
    yield from (("`evaluate`", rows, "evaluate", "evaluate") for rows in (small, large))
    yield from (("a step and a validation", rows, "validated_epoch", "validated_epoch") for rows in (small, large))


if __name__ == "__main__":
    names = parser_of(__doc__).parse_args().names or ["tabular", "mlp", "resnet20", "wide"]
    (ours, pytorch), ratios = first_workers(), {}

    def compare(name: str, job: str, rows: object, our_call: tuple, their_call: tuple) -> None:
        times = race({"nbnn": (ours, *our_call), "PyTorch": (pytorch, *their_call)})
        ratios[f"{name}, {job} {rows}".strip()] = compared(f"{name} | {job} | {rows}", *times.values())

    header("workload", "job", "rows", "nbnn, ms", "PyTorch, ms", "ratio")
    for name, workload in workloads_in(names).items():
        compare(name, "a step of a `Module`", workload.batch, ("module_step", name), ("step", name))
        for job, rows, *functions in jobs_for(workload):
            compare(name, job, rows, *((function, name, rows) for function in functions))
        with tempfile.TemporaryDirectory() as folder:
            for job in ("save", "load"):
                compare(name, f"`{job}`", "", *((job, name, str(Path(folder, file))) for file in ("m.nbnn", "m.pt")))
    summary(ratios)

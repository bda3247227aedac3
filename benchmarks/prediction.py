"""Times `predict` on one row and on 256, beside PyTorch, and ONNX Runtime on PyTorch's export and on nbnn's."""

import itertools

from report import compared, header, summary
from timing import first_workers, parser_of, workloads_in
from workers import Worker, race

if __name__ == "__main__":
    parser = parser_of(__doc__, avx2=True)
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 256])
    chosen = parser.parse_args()
    ours, pytorch = first_workers(chosen.avx2)
    jobs = {"nbnn": (ours, "predict"), "PyTorch": (pytorch, "predict")}
    # ONNX Runtime cannot be held to AVX2.
    if not chosen.avx2:
        jobs["ONNX Runtime, PyTorch's export"] = (Worker("contenders.onnx_runtime"), "from_pytorch")
        jobs["ONNX Runtime, nbnn's export"] = (Worker("contenders.onnx_runtime"), "from_nbnn")

    ratios = {}
    print("Milliseconds a call.")
    header("workload", "rows", *jobs, "ratio")
    for name, rows in itertools.product(workloads_in(chosen.names), chosen.rows):
        times = race({label: (*job, name, rows) for label, job in jobs.items()})
        ratios[f"{name}, batch {rows}"] = compared(f"{name} | {rows}", *times.values())
    summary(ratios)

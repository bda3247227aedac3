"""Times imported models in float32 and bfloat16, beside the fastest peer at the same precision.

`steps` times a step through `from_torch` and `fit`, beside PyTorch eager and `torch.compile`, with fused Adam and
`autocast`. `predictions` times `predict` beside ONNX Runtime, which is always float32, and OpenVINO.
"""

import argparse
import json
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from drawn_modules import DRAWN
from large_models import LARGE
from report import compared, header, row, summary
from workers import Worker, race

PRECISIONS = ("float32", "bfloat16")
OURS, FIRST_PEER, SECOND_PEER = (
    Worker("contenders.imported", limit=900, TORCHINDUCTOR_COMPILE_THREADS="1") for _ in range(3)
)


def steps(names: list[str], precision: str) -> Iterator[tuple[str, dict]]:
    for name in names or [*LARGE, *DRAWN]:
        entries = {
            "nbnn": (OURS, "our_step", name, precision),
            "PyTorch eager": (FIRST_PEER, "torch_step", name, precision, False),
            "`torch.compile`": (SECOND_PEER, "torch_step", name, precision, True),
        }
        yield name, entries


def predictions(names: list[str], precision: str) -> Iterator[tuple[str, dict]]:
    for name, rows in product(names or ["minilm", "resnet18"], [1, 32]):
        entries = {
            "nbnn": (OURS, "our_prediction", name, rows, precision),
            "ONNX Runtime": (FIRST_PEER, "onnx_runtime_prediction", name, rows),
            "OpenVINO": (SECOND_PEER, "openvino_prediction", name, rows, precision),
        }
        yield f"{name}, {rows} x", entries


def show(times: dict[str, dict[str, dict[str, float]]]) -> None:
    """`times` has seconds by precision, workload and contender."""
    for precision, table in times.items():
        header(f"{precision}, ms", *next(iter(table.values())), "ratio")
        summary({name: compared(name, *each.values()) for name, each in table.items()})
    if len(times) == len(PRECISIONS):
        header("workload", "nbnn's float32 / its bfloat16")
        wide, narrow = (times[each] for each in PRECISIONS)
        for name in filter(narrow.__contains__, wide):
            row(name, f"{wide[name]['nbnn'] / narrow[name]['nbnn']:.2f}")


if __name__ == "__main__":
    jobs = {"steps": steps, "predictions": predictions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join([*LARGE, *DRAWN])}, the last with any seed")
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    parser.add_argument("--add-to", type=Path, help="a JSON file that gathers the parts of one table")
    parser.add_argument("--only-compile", action="store_true", help="fill the cache of torch.compile, and time nothing")
    chosen = parser.parse_args()

    times = json.loads(chosen.add_to.read_text()) if chosen.add_to and chosen.add_to.exists() else {}
    for precision in chosen.precisions:
        for label, entries in jobs[chosen.job](chosen.names, precision):
            if chosen.only_compile:
                worker, *call = entries["`torch.compile`"]
                worker.call(*call)
                continue
            times.setdefault(precision, {})[label] = race(entries)
            if chosen.add_to:
                chosen.add_to.write_text(json.dumps(times))
    show(times)

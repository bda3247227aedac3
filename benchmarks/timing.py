"""How the benchmarks take their times."""

import argparse
import statistics
import time
from collections.abc import Callable

from meters import seconds_each as seconds_each
from random_models import random_workloads
from workers import ROUNDS, Worker
from workloads import OTHERS, STANDARD, Workload

import nbnn


def workload_named(name: str) -> Workload:
    """A random model's name ends with its seed."""
    seed = name.rpartition("-")[2]
    return (random_workloads(range(int(seed), int(seed) + 1)) if seed.isdigit() else STANDARD | OTHERS)[name]


def workloads_in(names: list[str]) -> dict[str, Workload]:
    groups = {"all": STANDARD | OTHERS, "others": OTHERS}
    return {each: workload_named(each) for name in names or STANDARD for each in groups.get(name, [name])}


def add_avx2(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--avx2", action="store_true", help="hold nbnn and PyTorch to AVX2, and leave other peers out")


def parser_of(description: str, avx2: bool = False) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"all, others, or some of: {', '.join(STANDARD | OTHERS)}")
    if avx2:
        add_avx2(parser)
    return parser


def chosen_workloads(description: str) -> dict[str, Workload]:
    return workloads_in(parser_of(description).parse_args().names)


def first_workers(avx2: bool = False) -> tuple[Worker, Worker]:
    """Those of nbnn and of PyTorch."""
    ours = Worker("contenders.ours")
    if not avx2:
        return ours, Worker("contenders.pytorch")
    ours.call("hold_to_avx2")
    limits = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
    return ours, Worker("contenders.pytorch", **limits)


def endless_run(model: nbnn.Model, x, y, batch: int) -> nbnn.Run:
    """One that is past its first steps."""
    run = model.fit(x, y, loss="cross_entropy", batch_size=batch, steps=10**8)
    while run.step < 3 and run.state in ("queued", "running"):
        time.sleep(0.01)
    return run


def seconds_a_step(
    model: nbnn.Model, x, y, batch: int, meanwhile: Callable[[], object] | None = None, duration: float = 1.0
) -> float:
    """Through `fit`, from just after its first steps until it is stopped. `meanwhile` stands for the user's cell."""
    run = endless_run(model, x, y, batch)
    run.pause()
    while run.state == "running":
        time.sleep(0.001)
    first, start = run.step, time.perf_counter()
    run.resume()
    meanwhile() if meanwhile else time.sleep(duration)
    run.stop()
    run.wait()
    return (time.perf_counter() - start) / (run.step - first)


def alternating(*contenders: Callable[[], float]) -> list[float]:
    """The median of each. They take turns, because a shared machine's speed drifts."""
    rounds = []
    for _ in range(ROUNDS):
        rounds.append([])
        for contender in contenders:
            # The last contender's threads may still be spinning.
            time.sleep(0.2)
            rounds[-1].append(contender())
    return [statistics.median(times) for times in zip(*rounds, strict=True)]

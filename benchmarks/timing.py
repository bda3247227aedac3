"""How the benchmarks take their times."""

import argparse
import statistics
import time
from collections.abc import Callable

from workloads import OTHERS, STANDARD, Workload

import nbnn

ROUNDS = 3


def chosen_workloads(description: str) -> dict[str, Workload]:
    known = STANDARD | OTHERS
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"all, or some of: {', '.join(known)} (default: the first five)")
    names = parser.parse_args().names
    return known if names == ["all"] else {name: known[name] for name in names or STANDARD}


def seconds_each(work: Callable[[int], object], duration: float = 0.5, clock=time.perf_counter) -> float:
    """The time of one repeat, where `work(n)` makes n of them."""
    repeats = 1
    while True:
        start = clock()
        work(repeats)
        elapsed = clock() - start
        if elapsed > duration:
            return elapsed / repeats
        repeats = max(repeats + 1, min(repeats * 10, int(repeats * 1.2 * duration / elapsed)))


def seconds_a_step(model: nbnn.Model, x, y, batch: int, meanwhile: Callable[[], object] | None = None) -> float:
    """Through `fit`, from just after its first steps until it is stopped. `meanwhile` stands for the user's cell."""
    run = model.fit(x, y, loss="cross_entropy", batch_size=batch, steps=10**8)
    while run.step < 3 and run.state in ("queued", "running"):
        time.sleep(0.01)
    run.pause()
    while run.state == "running":
        time.sleep(0.001)
    first, start = run.step, time.perf_counter()
    run.resume()
    meanwhile() if meanwhile else time.sleep(1.0)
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

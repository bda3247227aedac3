"""How two runs share the cores, and the CPU that a paused run and an idle process use."""

import time

from report import header, row
from timing import alternating, chosen_workloads, endless_run, seconds_a_step
from workloads import Workload


def share_of_a_core(seconds: float = 0.5) -> str:
    # What follows the last step is not idle time.
    time.sleep(0.1)
    start = time.process_time()
    time.sleep(seconds)
    return f"{(time.process_time() - start) / seconds:.2%}"


def measure(name: str, workload: Workload) -> None:
    data, models, rates = (*workload.data(), workload.batch), [workload.model(), workload.model()], []

    def together() -> float:
        runs = [endless_run(model, *data) for model in models]
        firsts, start = [run.step for run in runs], time.perf_counter()
        time.sleep(1.0)
        made, seconds = [run.step - first for run, first in zip(runs, firsts, strict=True)], time.perf_counter() - start
        for run in runs:
            run.stop()
            run.wait()
        rates.append(min(made) / seconds)
        return max(made) / seconds

    alone, faster, slower = alternating(lambda: seconds_a_step(models[0], *data, duration=0.5), together, rates.pop)
    run = endless_run(models[0], *data)
    run.pause()
    paused = share_of_a_core()
    run.stop()
    run.wait()
    row(name, *(f"{rate * alone:.0%}" for rate in (faster, slower, faster + slower)), paused, share_of_a_core())


if __name__ == "__main__":
    workloads = chosen_workloads(__doc__)
    print("Speeds are shares of that of one run alone, and CPU is a share of one core.")
    header("workload", "faster of two runs", "slower", "both", "CPU, paused", "CPU, idle")
    for name, workload in workloads.items():
        measure(name, workload)

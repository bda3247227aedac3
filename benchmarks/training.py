"""Times a training step through `fit`, beside PyTorch."""

import statistics

import torch
from timing import alternating, chosen_workloads, seconds_a_step, seconds_each
from twin import Twin
from workloads import Workload


def compare(workload: Workload) -> list[float]:
    model, (x, y), batch = workload.model(), workload.data(), workload.batch
    twin = Twin(model)

    def pytorch(threads: int) -> float:
        torch.set_num_threads(threads)
        return seconds_each(lambda steps: twin.fit(x, y, batch, steps))

    # Small models are quicker on one thread.
    threads = min({1, CORES}, key=pytorch)
    return alternating(lambda: seconds_a_step(model, x, y, batch), lambda: pytorch(threads))


CORES = torch.get_num_threads()

if __name__ == "__main__":
    ratios = []
    print("| workload | nbnn, ms | PyTorch, ms | ratio |\n|---|---|---|---|")
    for name, workload in chosen_workloads(__doc__).items():
        ours, theirs = compare(workload)
        ratios.append(theirs / ours)
        print(f"| {name} | {ours * 1e3:.3g} | {theirs * 1e3:.3g} | {ratios[-1]:.2f} |", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")

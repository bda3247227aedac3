"""Times `predict` on one row and on 256, beside PyTorch."""

from functools import partial

from timing import alternating, chosen_workloads, seconds_each
from twin import Twin


def seconds_a_call(model, x) -> float:
    model.predict(x)
    return seconds_each(lambda calls: [model.predict(x) for _ in range(calls)], 0.2)


if __name__ == "__main__":
    print("| workload | rows | nbnn, ms | PyTorch, ms | ratio |\n|---|---|---|---|---|")
    for name, workload in chosen_workloads(__doc__).items():
        model = workload.model()
        for rows in (1, 256):
            x, _ = workload._replace(batch=rows).data(batches=1)
            ours, theirs = alternating(*(partial(seconds_a_call, each, x) for each in (model, Twin(model))))
            print(f"| {name} | {rows} | {ours * 1e3:.3g} | {theirs * 1e3:.3g} | {theirs / ours:.2f} |", flush=True)

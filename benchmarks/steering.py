"""How soon Pause acts, and what a million steps cost in memory and in reading the curves."""

import statistics
import tempfile
import time

import numpy as np
from meters import peak_bytes, seconds_of

import nbnn
from nbnn import layers as L

PAUSES, LEGS, STEPS_A_LEG = 30, 10, 100_000


def start(width: int, rows: int, batch: int, steps: int) -> nbnn.Run:
    random = np.random.default_rng(0)
    x, y = random.normal(size=(rows, width)).astype(np.float32), random.integers(10, size=rows)
    layers = [nbnn.Input((width,)), L.Dense(width, "relu"), L.Dropout(0.1), L.Dense(10)]
    model = nbnn.Sequential(layers, seed=0)
    return model.fit(x, y, loss="cross_entropy", batch_size=batch, steps=steps, validation_split=0.1)


def pause_latency(width: int, batch: int) -> None:
    run = start(width, 4096, batch, steps=10**9)
    while run.progress().epoch < 2:
        time.sleep(0.01)
    waits = []
    for gap in np.random.default_rng(0).uniform(0.05, 0.3, PAUSES):
        time.sleep(gap)
        waits.append(seconds_of(run.pause) * 1e3)
        run.resume()
    step = batch / run.progress().examples_per_second * 1e3
    run.stop()
    print(f"| {width} | {batch} | {step:.3g} | {statistics.median(waits):.3g} | {max(waits):.3g} |")


def million_steps() -> None:
    """Epochs of four steps, so that the values of epochs pile up too."""
    run = start(16, 128, 32, STEPS_A_LEG)
    for leg in range(LEGS):
        if leg:
            run.extend(steps=STEPS_A_LEG)
        while run.state == "running":
            repr(run)
            time.sleep(0.1)
        now = run.progress()
        reads = [seconds_of(lambda now=now: run.curves(now.step - 1000, now.epoch - 250)) for _ in range(50)]
        print(f"| {now.step:,} | {peak_bytes() / 2**20:.0f} | {statistics.median(reads) * 1e6:.0f} |")
    print(f"\nA rewind to the middle took {seconds_of(lambda: run.rewind(run.step // 2 + 1)):.2f} s.")
    run.stop()
    run.join()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        nbnn.settings.runs_folder = folder
        print("| steps | peak memory, MB | reading 1,000 new steps, µs |\n|---|---|---|")
        million_steps()
        nbnn.settings.runs_folder = None
        print("\n| width | batch | a step, ms | Pause, median ms | Pause, longest ms |\n|---|---|---|---|---|")
        for width, batch in ((16, 32), (512, 128), (2048, 512)):
            pause_latency(width, batch)

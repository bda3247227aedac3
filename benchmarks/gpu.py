"""Times one contender's training step on a GPU, with the data on the device.

scripts/gpu_report.py starts one process for each. A process compiles, prints "ready", waits for a line of input, and
only then takes its times, so that all can compile at once and yet each has the GPU to itself. Times go out as JSON.
"""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

REHEARSAL = bool(os.environ.get("NBNN_REHEARSAL"))
SECONDS = 0.05 if REHEARSAL else 0.2
Measure = Callable[[], dict[str, float]]


def chosen(name: str):
    from workloads import LARGE, OTHERS, STANDARD, dense, normalized, residual, transformer

    from nbnn.layers import Embedding

    workload = (STANDARD | OTHERS | LARGE)[name]
    if REHEARSAL:
        workload = workload._replace(shape=tuple(min(size, 8) for size in workload.shape), batch=2)
    if REHEARSAL and name == "resnet18":
        # Its weights alone would take the shim seconds at each step.
        workload = workload._replace(wire=lambda x: dense(residual(normalized(x, 8, 7, 2), (8, 16), 1), 10))
    if REHEARSAL and name in LARGE and workload.ids:
        workload = workload._replace(wire=lambda x: transformer(Embedding(96, 16)(x), 2, 1, 2), ids=96)
    return workload, *workload.data()


def start_fit(workload, x, y, steps: int, precision: str = "float32"):
    import nbnn

    given = workload.input()
    model = nbnn.Model(given, workload.wire(given), seed=0, device="cuda")
    return model.fit(x, y, loss="cross_entropy", batch_size=workload.batch, steps=steps, precision=precision)


def wait_for(run) -> None:
    """In another thread, where waiting draws no progress bar and so needs no tqdm."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(run.wait).result()


def first_step(name: str) -> Measure:
    """Nothing is done beforehand, not even an import. Making up the data is not counted."""

    def measure():
        start = time.perf_counter()
        import nbnn  # noqa: F401

        imported = time.perf_counter()
        workload, x, y = chosen(name)
        called = time.perf_counter()
        wait_for(start_fit(workload, x, y, 1))
        return {"first step": imported - start + time.perf_counter() - called}

    return measure


def through_fit(name: str, precision: str) -> Measure:
    from responsiveness import busy_cell

    workload, x, y = chosen(name)

    def pause(run):
        run.pause()
        while run.state == "running":
            time.sleep(0.001)
        if run.state != "paused":
            wait_for(run)

    def started():
        run = start_fit(workload, x, y, 10**8, precision)
        while run.step < 1 and run.state in ("queued", "running"):
            time.sleep(0.001)
        pause(run)
        return run

    def seconds_a_step(run, meanwhile, seconds):
        first, start = run.step, time.perf_counter()
        run.resume()
        meanwhile(seconds)
        while run.step == first and run.state in ("queued", "running", "paused"):
            time.sleep(0.001)
        pause(run)
        return (time.perf_counter() - start) / (run.step - first)

    warm = started()
    beside_a_cell = {"busy": warm, "busy from the start": started()} if precision == "float32" else {}

    def measure():
        # Its graphs grow to their full length.
        seconds_a_step(warm, time.sleep, 3 * SECONDS)
        times = {"step": statistics.median(seconds_a_step(warm, time.sleep, SECONDS) for _ in range(3))}
        for label, run in beside_a_cell.items():
            times[label] = seconds_a_step(run, busy_cell, 4 * SECONDS)
        for run in (warm, *beside_a_cell.values()):
            run.stop()
        return times

    return measure


def peer(work: Callable[[int], object]) -> Measure:
    """`work(n)` makes n steps and waits for them."""
    from timing import seconds_each

    work(5)
    return lambda: {"step": statistics.median(seconds_each(work, SECONDS) for _ in range(3))}


def in_pytorch(name: str, mode: str, precision: str) -> Measure:
    import torch
    from twin import Twin

    if precision == "float32":
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    device, (workload, x, y) = "cpu" if REHEARSAL else "cuda", chosen(name)
    twin = Twin(workload.model()).to(device)
    workload.check_twin(twin.parameter_count())
    optimizer = torch.optim.Adam(twin.parameters(), fused=True, capturable=mode == "graph" and not REHEARSAL)
    inputs, labels = torch.from_numpy(x).to(device), torch.from_numpy(y).to(device)
    order = torch.randperm(len(x), device=device).reshape(-1, workload.batch)
    turn = torch.zeros(1, dtype=torch.int64, device=device)

    def loss_of(givens, classes):
        # A capture cannot keep the rounded weights from one step to the next.
        with torch.autocast(device, torch.bfloat16, precision == "bfloat16", cache_enabled=mode != "graph"):
            return torch.nn.functional.cross_entropy(twin(givens), classes)

    if mode == "reduce-overhead":
        loss_of = torch.compile(loss_of, mode=mode) if not REHEARSAL else torch.compile(loss_of, backend="aot_eager")

    def step_on(rows):
        optimizer.zero_grad()
        loss_of(inputs[rows], labels[rows]).backward()
        optimizer.step()

    def next_step():
        """It finds its rows on the device, so a replay needs nothing from the host."""
        step_on(order.index_select(0, turn)[0])
        turn.add_(1).remainder_(len(order))

    replay = _captured(next_step) if mode == "graph" and not REHEARSAL else next_step
    batches = order.unbind()

    def work(steps):
        for step in range(steps):
            if mode == "graph":
                replay()
                continue
            if mode == "reduce-overhead":
                torch.compiler.cudagraph_mark_step_begin()
            step_on(batches[step % len(batches)])
        getattr(torch, device).synchronize()

    return peer(work)


def _captured(step: Callable[[], None]) -> Callable[[], None]:
    import torch

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def in_jax(name: str, mode: str, precision: str) -> Measure:
    import jax
    from jax_twin import JaxTwin

    if precision == "float32":
        jax.config.update("jax_default_matmul_precision", "highest")
    if jax.default_backend() != "gpu" and not REHEARSAL:
        sys.exit("JAX finds no GPU.")
    workload, x, y = chosen(name)
    twin, x, y = JaxTwin(workload.model()), jax.device_put(x), jax.device_put(y.astype("int32"))
    workload.check_twin(sum(each.size for each in jax.tree.leaves(twin.state[0])))
    fit = twin.fit if mode == "step" else twin.fit_in_one_loop
    return peer(lambda steps: fit(x, y, workload.batch, steps))


CONTENDERS = {"first": first_step, "nbnn": through_fit, "torch": in_pytorch, "jax": in_jax}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("contender", choices=CONTENDERS)
    modes = (
        "nbnn: a precision. torch: eager, reduce-overhead or graph; jax: step or loop; "
        "then float32, default (which allows TF32) or, for torch, bfloat16"
    )
    parser.add_argument("mode", nargs="*", help=modes)
    given = parser.parse_args()
    measure = CONTENDERS[given.contender](given.workload, *given.mode)
    print("ready", flush=True)
    sys.stdin.readline()
    print("times", json.dumps(measure()), flush=True)

"""Times a step on one worker and on two, each of one core, beside PyTorch's DistributedDataParallel on Gloo.

All share one batch. Then it estimates larger clusters from the sizes that the workers exchange.
"""

import argparse
import itertools
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import dask
from report import header, ms, row
from workloads import STANDARD

import nbnn
from nbnn.cluster.links import PIECE
from nbnn.cluster.shipping import packed_program, unpacked_program
from nbnn.cluster.splitting import split
from nbnn.compiler.exchanges import WorkerSum
from nbnn.graph.node import ancestry, variable
from nbnn.graph.shapes import ceil_div
from nbnn.training.step.timetable import Batch

sys.path.append(str(Path(__file__).resolve().parent.parent))
from tests.cluster.clusters import mpi_cluster, ordinary_cluster

TURN = 1.5
# Bits a second, and the seconds that one short message takes: by TCP, and by RDMA.
NETWORKS = {"10 Gbit/s": (10e9, 30e-6), "100 Gbit/s": (100e9, 3e-6)}
CORES_OF_A_MACHINE = 16


def problem(name: str):
    """The model, its twin in PyTorch, the data and the batch size."""
    from large_models import LARGE
    from twin import Twin

    if name in STANDARD:
        model = STANDARD[name].model()
        return lambda: model, lambda: Twin(model), *STANDARD[name].data(8), STANDARD[name].batch
    import torch

    (x, y), batch = LARGE[name].data(8), LARGE[name].shape[0]
    return lambda: nbnn.from_torch(LARGE[name].module(), torch.from_numpy(x[:2])), LARGE[name].module, x, y, batch


def seconds_a_step(run: nbnn.Run) -> float:
    """Between the ends of ranges of steps, so with every round trip. The first after a pause sends the weights."""
    reached = {run.step: 0.0}
    disconnect = run.changed.connect(lambda: reached.setdefault(run.step, time.perf_counter()))
    run.resume()
    while len(ends := list(reached.items())) < 3 or ends[-1][1] - ends[1][1] < TURN:
        if run.state == "failed":
            run.wait()
        time.sleep(0.1)
    disconnect()
    run.pause()
    return (ends[-1][1] - ends[1][1]) / (ends[-1][0] - ends[1][0])


def hold_to_core(rank: int) -> None:
    """The threads that this one starts keep to it too."""
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])


def paused_run(model: nbnn.Model, x, y, batch: int, client) -> nbnn.Run:
    run = model.clone().fit(x, y, loss="cross_entropy", metrics=[], batch_size=batch, steps=10**6, client=client)
    while run.step < 2 and run.state != "failed":
        time.sleep(0.05)
    run.pause()
    return run


def pytorch_worker(name: str, rank: int, store: str, pipe) -> None:
    """Its batch norms see only the worker's own rows: SyncBatchNorm needs a GPU."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    hold_to_core(rank)
    import torch

    _, twin, x, y, batch = problem(name)
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    module = torch.nn.parallel.DistributedDataParallel(twin(), gradient_as_bucket_view=True)
    optimizer = torch.optim.Adam(module.parameters(), fused=True)
    halves = list(zip(*(torch.from_numpy(each).split(batch // 2)[rank::2] for each in (x, y)), strict=True))
    while steps := pipe.recv():
        began = time.perf_counter()
        for step in range(steps):
            rows, labels = halves[step % len(halves)]
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(module(rows), labels).backward()
            optimizer.step()
        pipe.send((time.perf_counter() - began) / steps)


@contextmanager
def pytorch(name: str):
    context = multiprocessing.get_context("spawn")
    pipes = [context.Pipe() for _ in range(2)]

    def seconds(steps: int) -> float:
        for ours, _ in pipes:
            ours.send(steps)
        return max(ours.recv() for ours, _ in pipes)

    with tempfile.TemporaryDirectory() as folder, ExitStack() as ending:
        for rank, (_, theirs) in enumerate(pipes):
            (process := context.Process(target=pytorch_worker, args=(name, rank, f"{folder}/store", theirs))).start()
            ending.callback(process.kill)
        seconds(2)
        yield partial(seconds, max(round(TURN / seconds(1)), 2))


def exchanged(run: nbnn.Run, batch: int, workers: int) -> list[int]:
    """The bytes of each exchange of a step, where every worker has `batch` rows."""
    whole, _ = unpacked_program(packed_program(run._loop._graph.program(Batch(True, batch * workers)), {}))
    sources = (x for each in split(whole, 0, workers, variable((1,))).program for x in each.sources)
    return [4 * x.size for x in ancestry(sources) if isinstance(x.primitive, WorkerSum)]


def estimate(name: str, run: nbnn.Run, seconds: float, batch: int) -> None:
    """The gain over one machine with as many rows. Each piece of a sum goes by halving and doubling in turn."""
    for machines, batches in itertools.product((8, 64), (1, CORES_OF_A_MACHINE)):
        sizes, step = exchanged(run, batch * batches, machines), seconds * batches / CORES_OF_A_MACHINE
        pieces = sum(ceil_div(size, 4 * PIECE) for size in sizes)
        hops, bits = 2 * (machines - 1).bit_length() * pieces, 2 * (machines - 1) / machines * 8 * sum(sizes)
        gains = (f"{machines * step / (step + bits / rate + hops * delay):.1f}" for rate, delay in NETWORKS.values())
        row(name, machines, batch * batches, ms(step), len(sizes), f"{sum(sizes) / 1e6:.1f}", *gains)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["resnet20", "minilm"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--gloo", action="store_true", help="time nbnn on Gloo, in place of MPI")
    parser.add_argument(
        "--usual-dask", action="store_true", help="leave the schedulers and idle workers as busy as usual"
    )
    given, nbnn.settings.runs_folder, alone = parser.parse_args(), None, []
    if not given.usual_dask:
        # nbnn quietens the workers that train. Here two schedulers and the other contender's workers share their cores.
        os.environ["DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL"] = "1s"
        os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"
        dask.config.refresh()
    cluster = ordinary_cluster if given.gloo else mpi_cluster
    header("model", "one worker, ms", "two, ms", "exchanging", "gain", "PyTorch on two, ms", "ratio")
    with cluster(1) as one, cluster(2) as two:
        for client in (one, two):
            for rank, worker in enumerate(client.nthreads()):
                client.run(hold_to_core, rank, workers=[worker])
        for name in given.names:
            ours, _, x, y, batch = problem(name)
            model = ours()
            runs = [paused_run(model, x, y, batch, client) for client in (one, two)]
            with pytorch(name) as theirs:
                rounds = [(*map(seconds_a_step, runs), theirs()) for _ in range(given.rounds)]
            single, double, peer = map(statistics.median, zip(*rounds, strict=True))
            share = f"{runs[1].progress().exchange_share:.0%}"
            row(name, ms(single), ms(double), share, f"{single / double:.2f}", ms(peer), f"{peer / double:.2f}")
            alone.append((name, runs[0], single, batch))
            for run in runs:
                run.stop()
    header(
        "estimate", "machines", "rows each", "computing, ms", "sums", "MB", *(f"gain on {each}" for each in NETWORKS)
    )
    for each in alone:
        estimate(*each)


if __name__ == "__main__":
    main()

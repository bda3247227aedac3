"""Times packed binary networks through `predict`, beside the same networks in float32 on PyTorch and ONNX Runtime."""

import argparse
import time
from functools import partial

import numpy as np
import torch
from avx2 import use_device
from contenders.onnx_runtime import exported, session_of
from meters import call_timer
from timing import alternating
from torch import nn

import nbnn
from nbnn import layers as L


def vgg() -> tuple[nbnn.Model, nn.Module]:
    ours, theirs, channels = [nbnn.Input((32, 32, 3))], [], 3
    for index, filters in enumerate((128, 128, 256, 256, 512, 512)):
        ours.append((L.QConv2D if index else L.Conv2D)(filters, 3, padding="same", use_bias=False))
        theirs += [nn.Conv2d(channels, filters, 3, padding=1), nn.ReLU()]
        if index % 2:
            ours.append(L.MaxPooling2D(2))
            theirs.append(nn.MaxPool2d(2))
        ours += [L.BatchNormalization(), L.QActivation()]
        channels = filters
    ours += [L.Flatten(), L.QDense(10)]
    return nbnn.Sequential(ours, seed=0, device="cpu"), nn.Sequential(*theirs, nn.Flatten(), nn.Linear(8192, 10))


def mlp() -> tuple[nbnn.Model, nn.Module]:
    ours, theirs = [nbnn.Input((784,))], []
    for index in range(3):
        ours += [(L.QDense if index else L.Dense)(4096, use_bias=False), L.BatchNormalization(), L.QActivation()]
        theirs += [nn.Linear(4096 if index else 784, 4096), nn.ReLU()]
    return nbnn.Sequential([*ours, L.QDense(10)], seed=0, device="cpu"), nn.Sequential(*theirs, nn.Linear(4096, 10))


# The float networks have no norms, because their users would fold those into the weights.
NETWORKS = {"vgg": vgg, "mlp": mlp}


def calls_of(packed: nbnn.Model, network: nn.Module, rows: int, threads: int) -> list[partial]:
    """Each gets its input in the layout that it likes best."""
    x = np.random.default_rng(0).standard_normal((rows, *packed.input.shape[1:]), np.float32)
    tensor = torch.from_numpy(x).movedim(-1, 1)
    session = session_of(exported(network, tensor.contiguous()), threads)
    return [
        partial(packed.predict, x),
        partial(torch.inference_mode()(network.to(memory_format=torch.channels_last)), tensor),
        partial(session.run, None, {"x": tensor.contiguous().numpy()}),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of: {', '.join(NETWORKS)} (default: both)")
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 256])
    parser.add_argument(
        "--avx2", action="store_true", help="compile nbnn's kernels for AVX2; the others stay as they are"
    )
    parser.add_argument(
        "--cpu-time", action="store_true", help="one thread and the process's CPU time, for busy machines"
    )
    chosen = parser.parse_args()

    device = use_device(chosen.avx2, threads=1 if chosen.cpu_time else None)
    torch.set_num_threads(device.threads)
    clock = time.process_time if chosen.cpu_time else time.perf_counter

    print(f"{device.description}\n\n| network | rows | nbnn packed, ms | PyTorch, ms | ONNX Runtime, ms | ratio |")
    print("|---|---|---|---|---|---|")
    for name in chosen.names or NETWORKS:
        model, network = NETWORKS[name]()
        packed = model.pack()
        for rows in chosen.rows:
            calls = calls_of(packed, network.eval(), rows, device.threads)
            ours, *theirs = times = alternating(*(call_timer(call, duration=0.2, clock=clock) for call in calls))
            cells = " | ".join(f"{seconds * 1e3:.4g}" for seconds in times)
            print(f"| {name} | {rows} | {cells} | {min(theirs) / ours:.1f} |", flush=True)

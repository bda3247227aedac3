"""Training steps of full size, tried on a user's GPU for a bug report. They leave no model, run or file behind."""

import math
import time
from collections.abc import Callable, Iterator

import numpy as np

from nbnn.backends.cuda.self_check import difference, load, results_of
from nbnn.backends.device import Device, Executable
from nbnn.backends.reference import ReferenceDevice
from nbnn.errors import DeviceError
from nbnn.graph import ops
from nbnn.graph.autodiff import gradients
from nbnn.graph.dtype import INT32
from nbnn.graph.node import Node, full, variable
from nbnn.graph.program import Assignment, Program

# Long sums of terms that cancel round differently in each order.
_TOLERANCE = 1e-3
_STEPS_TO_REPEAT, _SECONDS_TO_TIME = 12, 0.3

Weight = Callable[..., Node]


def _dense(weight: Weight, batch: int, *widths: int) -> Node:
    x = variable((batch, widths[0]))
    for width in widths[1:]:
        x = ops.tanh(x @ weight(x.shape[-1], width))
    return x


def _convolutional(weight: Weight, batch: int, side: int, *channels: int) -> Node:
    x = variable((batch, side, side, channels[0]))
    for count in channels[1:]:
        x = ops.tanh(ops.conv(x, weight(3, 3, x.shape[-1], count), padding="same"))
    return x


def _embedding(weight: Weight, ids: int, rows: int, width: int) -> Node:
    picked = ops.cast(ops.abs(variable((ids,))) * rows, INT32) % rows
    return ops.softmax(ops.take(weight(rows, width), picked) * math.sqrt(rows))


SAMPLES: dict[str, tuple[Callable[..., Node], tuple[int, ...]]] = {
    "small dense": (_dense, (128, 784, 256, 128, 10)),
    "large dense": (_dense, (1024, 1024, 2048, 1024)),
    "convolutions": (_convolutional, (16, 28, 64, 64, 128)),
    "embedding": (_embedding, (6400, 10_000, 64)),
}


def findings(device: Device) -> Iterator[tuple[str, str]]:
    """For each sample: whether its gradients are the reference's, whether it repeats, and the time of a step."""
    for name, (network, sizes) in SAMPLES.items():
        try:
            yield name, _tried(device, _step(network, sizes))
        except DeviceError as error:
            yield name, f"FAILED: {' '.join(str(error).split())}"


def _step(network: Callable[..., Node], sizes: tuple[int, ...]) -> Program:
    weights: list[Node] = []

    def weight(*shape: int) -> Node:
        weights.append(variable(shape))
        return weights[-1] / math.sqrt(math.prod(shape[:-1]))

    errors = network(weight, *sizes)
    errors -= variable(errors.shape)
    slopes = gradients([((errors * errors).mean(), full((), 1))], weights)
    updates = [Assignment(each, each - slope) for each, slope in zip(weights, slopes, strict=True)]
    return updates + [Assignment(variable(slope.shape), slope) for slope in slopes]


def _tried(device: Device, step: Program) -> str:
    error = difference(results_of(device, step, 1), results_of(ReferenceDevice(), step, 1))
    first, second = (results_of(device, step, _STEPS_TO_REPEAT) for _ in range(2))
    repeats = all(np.array_equal(first[node], second[node]) for node in first)
    agreement = f"{'within' if error <= _TOLERANCE else 'FAILED: off by'} {error:.0e} of the reference"
    timing = f"{_seconds_a_run(device, load(device, step)[0]) * 1e6:,.0f} us a step"
    return f"{agreement}, {'repeats' if repeats else 'FAILED to repeat'} bit for bit, {timing}"


def _seconds_a_run(device: Device, executable: Executable) -> float:
    runs = 1
    while True:
        start = time.perf_counter()
        device.run([(executable, runs)])
        if (seconds := time.perf_counter() - start) > _SECONDS_TO_TIME:
            return seconds / runs
        runs *= 2

"""Which layers the compiler fuses, and how long each takes on a device."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nbnn.backends.device import Buffer, Device, Executable
from nbnn.compiler.kernel import Storage
from nbnn.compiler.loop import Step
from nbnn.compiler.plan import plan
from nbnn.errors import ShapeError
from nbnn.graph.dtype import FLOAT32, is_float
from nbnn.graph.gpu_arrays import on_host
from nbnn.graph.node import Array, Node, variable
from nbnn.graph.program import Assignment
from nbnn.graph.shapes import is_known
from nbnn.inspection.costs import Cost, costs_of
from nbnn.network.id_inputs import IdInput
from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.parameter import settle
from nbnn.runtime.calls import trace_inference
from nbnn.runtime.store import DeviceParameters, present_values

# Fusion hardly depends on the sizes that are unknown, so any will do to find it.
_ANY_SIZE = 32
# A kernel is repeated for about this long, so that the cost of starting it fades, and the best round counts.
_ROUND_SECONDS, _MOST_REPEATS, _ROUNDS = 0.002, 1000, 3


class Profile(NamedTuple):
    seconds: dict[Layer, float]
    """For one batch, in inference. A nested model has the sum of its layers."""
    fused: list[tuple[Layer, ...]]
    """The groups of layers that share a kernel."""


def fused_layers(network: Network) -> list[tuple[Layer, ...]]:
    if not (network.inputs and all(x.has_shape for x in (*network.inputs, *network.outputs))):
        return []
    shapes = ([size or _ANY_SIZE for size in x.shape] for x in network.inputs)
    inputs = [variable(shape, x.dtype) for shape, x in zip(shapes, network.inputs, strict=True)]
    return _groups(network, _kernels(network, inputs))


def made_up_inputs(network: Network, rows: int) -> list[Array]:
    """Noise for floats, and zeros for integers, which may be indices."""
    arrays, random = [], np.random.default_rng(0)
    for name, node in network.input_nodes.items():
        if not all(map(is_known, node.shape[1:])):
            raise ShapeError(f'The input "{name}" has sizes that vary, so profile needs an example: profile(x).')
        shape = (node.shape[0] if is_known(node.shape[0]) else rows, *node.shape[1:])
        is_noise = is_float(node.dtype) and not isinstance(node.primitive, IdInput)
        arrays.append(random.standard_normal(shape, np.float32) if is_noise else np.zeros(shape, node.dtype))
    return arrays


def profile_of(network: Network, device: Device, arrays: Sequence[Array]) -> Profile:
    settle(network.all_parameters(), write=False)
    network.initialize()
    store = DeviceParameters(device)
    store.write(present_values(network.all_parameters()))
    inputs = {variable(array.shape, array.dtype): device.upload(on_host(array)) for array in arrays}
    kernels, costs = _kernels(network, list(inputs)), costs_of(network)
    seconds = dict.fromkeys(network.wiring.names, 0.0)
    for kernel, executable in _one_by_one(device, kernels, store.buffers | inputs):
        taken, work = _time(device, executable), {layer: _work(costs[layer]) for layer in _layers_of(kernel)}
        for layer, share in work.items():
            seconds[layer] += taken * share / sum(work.values())
    for model in (layer for layer in seconds if layer.wiring):
        seconds[model] = sum(seconds.get(layer, 0) for layer in model.all_layers() if not layer.wiring)
    return Profile(seconds, _groups(network, kernels))


def _work(cost: Cost) -> int:
    """What divides the time of a fused kernel among its layers."""
    return (cost.multiply_adds or 0) + (cost.activation_bytes or 0) // FLOAT32.itemsize + 1


def _kernels(network: Network, inputs: Sequence[Node]) -> list[Step]:
    return plan([Assignment(variable(y.shape, y.dtype), y) for y in trace_inference(network.trace, inputs)])


def _layers_of(kernel: Step) -> list[Layer]:
    return [origin for origin in kernel.origins if isinstance(origin, Layer) and origin.wiring is None]


def _groups(network: Network, kernels: Sequence[Step]) -> list[tuple[Layer, ...]]:
    places = {layer: place for place, layer in enumerate(network.wiring.names)}
    groups = (tuple(sorted(_layers_of(kernel), key=places.__getitem__)) for kernel in kernels)
    return list(dict.fromkeys(group for group in groups if len(group) > 1))


def _one_by_one(
    device: Device, kernels: Sequence[Step], given: Mapping[Node, Buffer]
) -> Iterator[tuple[Step, Executable]]:
    """Temporaries become variables, so that each kernel can run alone on what the earlier ones gave."""
    buffers = dict(given)
    uses_left = Counter(storage for kernel in kernels for storage in kernel.storages)
    for kernel in kernels:
        for storage in kernel.storages:
            _give_buffer(device, storage, buffers)
        yield kernel, device.compile_kernels([kernel], buffers)
        uses_left.subtract(kernel.storages)
        for storage in kernel.storages:
            if storage.variable is not None and storage.variable not in given and not uses_left[storage]:
                del buffers[storage.variable]


def _give_buffer(device: Device, storage: Storage, buffers: dict[Node, Buffer]) -> None:
    if storage.is_temporary:
        storage.variable = variable((storage.size,), storage.dtype)
    if (node := storage.variable) is not None and node not in buffers:
        buffers[node] = device.upload(np.full(node.shape, storage.fill or 0, node.dtype))


def _time(device: Device, executable: Executable) -> float:
    def seconds_each(repeats: int) -> float:
        began = time.perf_counter()
        device.run([(executable, repeats)])
        return (time.perf_counter() - began) / repeats

    seconds_each(1)  # The first run touches new memory.
    repeats = min(math.ceil(_ROUND_SECONDS / seconds_each(1)), _MOST_REPEATS)
    return min(seconds_each(repeats) for _ in range(_ROUNDS))

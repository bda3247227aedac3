"""CUDA graphs, built node by node. While a stream captures one, any thread that waits for the whole GPU fails."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nbnn.backends.cuda.gpu import Gpu, checked
from nbnn.backends.cuda.launches import Launch


class Call(NamedTuple):
    launch: Launch
    function: Any
    arrays: tuple[Any, ...]


class Graph:
    """Nodes that run one after another. It keeps neither functions nor memory alive."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._driver = gpu, gpu.driver
        [self._handle] = checked(gpu.driver.cuGraphCreate(0))
        gpu.release_with(self, partial(gpu.driver.cuGraphDestroy, self._handle))
        self._last: Sequence[Any] = ()

    def add_call(self, call: Call) -> None:
        # CUDA takes the address of each argument, and copies the arguments at once.
        arguments = np.array([array.data.ptr for array in call.arrays], np.uintp)
        addresses = arguments.ctypes.data + arguments.itemsize * np.arange(len(arguments), dtype=np.uintp)
        node = self._driver.CUDA_KERNEL_NODE_PARAMS()
        node.func = self._driver.CUfunction(call.function.kernel.ptr)
        node.gridDimX, node.blockDimX = call.launch.blocks, call.launch.threads
        node.gridDimY = node.gridDimZ = node.blockDimY = node.blockDimZ = 1
        node.kernelParams = addresses.ctypes.data
        self._add(self._driver.cuGraphAddKernelNode, node)

    def add_copy_of(self, other: "Graph") -> None:
        self._add(self._driver.cuGraphAddChildGraphNode, other._handle)

    def _add(self, adding: Callable[..., Iterable[Any]], content: Any) -> None:
        self._last = checked(adding(self._handle, self._last, len(self._last), content))

    def instantiate(self) -> "ReadyGraph":
        return ReadyGraph(self._gpu, *checked(self._driver.cuGraphInstantiate(self._handle, 0)))


class ReadyGraph:
    def __init__(self, gpu: Gpu, handle: Any) -> None:
        self._driver, self._handle = gpu.driver, handle
        gpu.release_with(self, partial(gpu.driver.cuGraphExecDestroy, handle))

    def launch(self, stream: Any) -> None:
        checked(self._driver.cuGraphLaunch(self._handle, self._driver.CUstream(stream.ptr)))

"""Plays a program on a GPU as the stretches between its exchanges, with NCCL's sums in between."""

from collections import Counter
from collections.abc import Mapping
from itertools import groupby
from typing import cast

import numpy as np

from nbnn.backends.cuda.device import CudaBuffer
from nbnn.backends.device import Buffer, Device, Executable
from nbnn.cluster.links import Nccl
from nbnn.compiler.exchanges import Exchange
from nbnn.compiler.plan import plan
from nbnn.graph.node import Node, variable
from nbnn.graph.program import Program


class Segments(Executable):
    def __init__(self, device: Device, link: Nccl, program: Program, buffers: Mapping[Node, Buffer]) -> None:
        self._device, self._link, buffers = device, link, dict(buffers)
        groups = [list(steps) for _, steps in groupby(plan(program), lambda x: isinstance(x, Exchange) and x)]
        users = Counter(each for steps in groups for each in dict.fromkeys(x for step in steps for x in step.storages))
        # Each stretch has an arena of its own, so what passes from one to another lies in a buffer.
        for storage in (each for each, count in users.items() if count > 1 and each.is_temporary):
            storage.variable = node = variable((storage.size,), storage.dtype)
            buffers[node] = device.zeros(node.shape, node.dtype)
            if storage.fill:
                buffers[node].write(np.full(node.shape, storage.fill, node.dtype))
            storage.fill = storage.pattern = None
        self._parts = [
            buffers[cast(Node, steps[0].storages[1].variable)]
            if isinstance(steps[0], Exchange)
            else device.compile_kernels(steps, buffers)
            for steps in groups
        ]

    def play(self, repeats: int) -> None:
        for _ in range(repeats):
            for part in self._parts:
                if isinstance(part, Executable):
                    self._device.run([(part, 1)])
                else:
                    self._link.sum(cast(CudaBuffer, part).array)

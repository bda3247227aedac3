"""A small program with every form of kernel, whose results on a GPU must be those of the reference."""

import numpy as np

from nbnn.backends.device import Device
from nbnn.backends.reference import ReferenceDevice
from nbnn.graph import ops
from nbnn.graph.autodiff import gradients
from nbnn.graph.dtype import INT32
from nbnn.graph.node import Array, Node, variable
from nbnn.graph.program import Assignment, Program
from nbnn.graph.random import uniform

# Enough for the last ones to be replayed from a graph.
_RUNS = 6
_TOLERANCE = 1e-4


def trial_program() -> Program:
    key, table = variable((), INT32), variable((19, 21))
    noise = uniform(key, (37, 19)) - 0.5
    hidden = ops.tanh(noise @ table)
    picked = ops.take(table, ops.argmax(noise))
    [spread] = gradients([(picked, hidden)], [table])
    framed = ops.pad(hidden, [(1, 0), (0, 1)], -1)
    [turned] = ops.scan(lambda state, row: ops.tanh(state @ table[:, :19] + row), [noise], [table.T[:3]])
    results = [framed, spread, turned, noise.T @ hidden, hidden.sum(0), ops.max(hidden, 1), ops.exp(hidden).sum()]
    updates = [Assignment(key, key + 1), Assignment(table, table + uniform(key, table.shape) * 0.1)]
    return updates + [Assignment(variable(result.shape), result) for result in results]


def computes_correctly(device: Device) -> bool:
    program = trial_program()
    got, wanted = _results(device, program), _results(ReferenceDevice(), program)
    return all(np.abs(got[node] - want).max() <= _TOLERANCE * np.abs(want).max() for node, want in wanted.items())


def _results(device: Device, program: Program) -> dict[Node, Array]:
    buffers = {each.target: device.zeros(each.target.shape, each.target.dtype) for each in program}
    device.run([(device.compile(program, buffers), _RUNS)])
    return {node: buffer.read() for node, buffer in buffers.items()}

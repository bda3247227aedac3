"""Seeded random programs, which change their own inputs, and have loops that no layer would write."""

import numpy as np

from nbnn.graph import ops
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.node import variable
from nbnn.graph.program import Assignment
from tests.compiler.random_graphs import RandomGraphWithLoops


class RandomProgram(RandomGraphWithLoops):
    def __init__(self, seed, trains):
        super().__init__(seed)
        self.constant_weights = () if trains else self.weights
        counter = variable((), INT32)
        inputs, slopes = list(self.values), self.outputs[len(self.results) :]
        self.values[counter] = 0
        self.program = [Assignment(counter, counter + 1)]
        for x, slope in zip(inputs, slopes if trains else (), strict=False):
            other = self.pick([node for node in self.nodes + inputs if node.shape == x.shape])
            choices = [x - 0.01 * slope / (1 + abs(slope)), ops.flip(x), x * 0.5 + ops.tanh(other) * 0.1]
            self.program.append(Assignment(x, self.pick([*choices, other if other in inputs else x])))
        for y in [*self.results, self.pick(self.nodes), self.pick(self.nodes)]:
            self.program.append(Assignment(self.input(y.shape), y))
        last = self.results[0]
        self.program.append(Assignment(self.input((3, *last.shape)), last[None], row=counter))

    def play(self, device):
        """All variables after three runs. A weight is replaced before the last."""
        buffers = {node: device.upload(np.asarray(array, node.dtype)) for node, array in self.values.items()}
        executable = device.compile(self.program, buffers, self.constant_weights)
        device.run([(executable, 2)])
        for weight in self.weights[-1:]:
            buffers[weight].write(self.values[weight] / 2)
        device.run([(executable, 1)])
        return [buffer.read() for buffer in buffers.values()]

    def step_odd_scan(self, x):
        """States that swap, stay, count or flip, and one node that is two states."""
        if x.ndim < 2:
            return None
        first, scale = self.input(x.shape[1:]), self.input(x.shape[-1:])

        def step(a, b, same, twin, count, is_odd, arriving):
            new = ops.tanh(ops.where(is_odd, b, ops.flip(twin)) * ops.tanh(scale) + arriving + same)
            return new + ops.cast(count, FLOAT32) / 99, self.pick([a, arriving, new]), same, new, count + 1, ~is_odd

        initial = [first, x[0], first, x[-1], ops.full((), 0, INT32), ops.full(x.shape[-1:], 0) > 1]
        return self.pick(ops.scan(step, initial, [self.pick([x, ops.flip(x)])], bool(self.random.integers(2)))[:4])

    def step_nested_scan(self, x):
        if x.ndim < 3 or x.shape[0] > 8:
            return None
        weight = self.input(x.shape[-1:] * 2, x.shape[-1] ** -0.5 / 2)

        def step(state, arriving):
            turned = self.pick([weight, weight.T])
            return ops.scan(lambda h, z: ops.tanh(h @ turned + z), [state[-1]], [arriving + state * 0.5])[0]

        return ops.scan(step, [self.input(x.shape[1:])], [x], bool(self.random.integers(2)))[0]

    def step_scan_of_windows(self, x):
        """Padding, a scatter in the gradient, and rows that meet, all inside a loop."""
        if x.ndim < 4:
            return None
        kernel = self.input((3, x.shape[-1], x.shape[-1]), x.shape[-1] ** -0.5 / 3)
        rows = ops.constant(self.random.integers(x.shape[1], size=x.shape[1]))

        def step(state, arriving):
            mixed = ops.conv(self.pick([state, ops.take(state, rows)]), kernel, 1, "same")
            return ops.tanh(mixed + arriving - ops.mean(state, self.axes(state), True))

        return ops.scan(step, [x[0]], [x])[0]

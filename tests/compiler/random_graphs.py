"""Seeded random graphs, which mix the ops in ways that no layer does."""

import math

import numpy as np

from nbnn.graph import ops
from nbnn.graph.autodiff import gradients
from nbnn.graph.node import variable
from nbnn.graph.normalization import normalize

SIZES = [1, 1, 2, 2, 3, 4, 4, 5, 6, 8, 12, 16, 17, 32, 50, 70]
MOST_ELEMENTS = 60_000


class RandomGraph:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.values = {}
        shape = self.shape(self.pick([1, 2, 2, 3, 4, 4, 4]))
        self.nodes = [self.input(shape)]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        for _ in range(self.random.integers(2, 12)):
            x = self.nodes[-1] if self.random.random() < 0.75 else self.pick(self.nodes)
            y = self.pick(steps)(x)
            if y is not None and y.ndim and y.size <= MOST_ELEMENTS:
                self.nodes.append(y)
        self.results = list(dict.fromkeys([self.nodes[-1], self.pick(self.nodes)]))
        sources = list(self.values)
        self.weights = sources[1:]
        self.outputs = self.results + gradients([(y, self.input(y.shape)) for y in self.results], sources)

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def shape(self, rank):
        while math.prod(shape := [self.pick(SIZES) for _ in range(rank)]) > MOST_ELEMENTS // 2:
            pass
        return shape

    def input(self, shape, scale=1.0):
        node = variable(shape)
        self.values[node] = self.random.standard_normal(node.shape, np.float32) * np.float32(scale)
        return node

    def axis(self, x):
        return int(self.random.integers(x.ndim))

    def axes(self, x):
        return sorted({self.axis(x) for _ in range(x.ndim)})

    def step_function(self, x):
        return self.pick([ops.tanh, ops.sigmoid, ops.gelu, ops.softsign, ops.negative, lambda x: x * 0.5 + 1])(x)

    def step_combine(self, x):
        alike = [node for node in self.nodes if node.shape == x.shape]
        broadcast = self.input([size if self.random.random() < 0.5 else 1 for size in x.shape])
        return self.pick([ops.add, ops.multiply])(x, self.pick([broadcast, self.pick(alike)]))

    def step_reduce(self, x):
        axes = self.axes(x)
        return self.pick([ops.mean(x, axes, bool(self.random.integers(2))), x - ops.mean(x, axes, True)])

    def step_softmax(self, x):
        return ops.softmax(x, self.axis(x))

    def step_normalize(self, x):
        if x.size // x.shape[-1] >= 8:
            return normalize(x, range(x.ndim - 1), 0.1, self.input(x.shape[-1:]), self.input(x.shape[-1:])).value
        return None

    def step_transpose(self, x):
        return ops.transpose(x, self.random.permutation(x.ndim).tolist())

    def step_reshape(self, x):
        shape, left = [], x.size
        for _ in range(self.random.integers(4)):
            shape.append(self.pick([size for size in range(1, 80) if left % size == 0]))
            left //= shape[-1]
        return ops.reshape(x, [*shape, left])

    def step_slice(self, x):
        return x[tuple(slice(self.pick([None, size // 3]), None, self.pick([1, 1, 1, 2, -1])) for size in x.shape)]

    def step_pad(self, x):
        return ops.pad(x, [self.pick([(0, 0), (0, 0), (1, 1), (0, 2)]) for _ in x.shape], self.pick([0, 0.5]))

    def step_concatenate(self, x):
        other = self.pick([node for node in self.nodes if node.shape == x.shape])
        return ops.concatenate([x, self.pick([other, ops.tanh(other)])], self.axis(x))

    def step_take(self, x):
        return ops.take(x, ops.constant(self.random.integers(x.shape[0], size=self.pick(SIZES))))

    def step_dense(self, x):
        shape, scale = (x.shape[-1], self.pick(SIZES)), x.shape[-1] ** -0.5
        return x @ (self.input(shape, scale) if self.random.random() < 0.5 else self.input(shape[::-1], scale).T)

    def step_gates(self, x):
        half = x.shape[-1] // 2
        return (
            ops.sigmoid(x[..., :half]) * x[..., self.pick([slice(-half, None), slice(1, 2 * half, 2)])]
            if half
            else None
        )

    def step_gram(self, x):
        return x @ ops.moveaxis(x, -1, -2) * (1 / x.shape[-1]) if x.ndim > 1 else None

    def windows(self, x):
        sizes = [int(self.random.integers(1, min(length, 4) + 1)) for length in x.shape[1:-1]]
        return sizes, self.pick([1, 1, 2, 3]), self.pick(["same", "valid"])

    def step_convolve(self, x):
        if x.ndim < 3:
            return None
        (sizes, *rest), groups = self.windows(x), self.pick([1, 1, 1, x.shape[-1]])
        shape = (*sizes, x.shape[-1] // groups, self.pick(SIZES) if groups == 1 else groups)
        return ops.conv(x, self.input(shape, math.prod(shape[:-1]) ** -0.5), *rest, groups=groups)

    def step_pool(self, x):
        if x.ndim < 3:
            return None
        # Distinct whole numbers decide each maximum, so that rounding cannot pick another winner.
        ranks = self.random.permutation(x.size).reshape(x.shape).astype(np.float32)
        largest = ops.max_pool(ops.tanh(x) * 0.25 + ranks, *self.windows(x)) * (1 / x.size)
        return self.pick([largest, ops.average_pool(x, *self.windows(x))])


class RandomGraphWithLoops(RandomGraph):
    def step_scan(self, x):
        if x.ndim < 2:
            return None
        width = x.shape[-1]
        weight, first = self.input((width, 2 * width), width**-0.5 / 2), self.input(x.shape[1:])

        def step(state, memory, arriving):
            mixed = state @ weight
            memory = memory * ops.sigmoid(mixed[..., :width]) + arriving
            return ops.tanh(memory + mixed[..., width:]), memory

        return self.pick(ops.scan(step, [first, ops.full(first.shape, 0)], [x], bool(self.random.integers(2))))

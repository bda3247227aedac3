"""Each op beside its PyTorch twin, with the shapes of its inputs."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from nbnn.graph import ops
from nbnn.graph.normalization import normalize


class Case(NamedTuple):
    name: str
    ours: object
    theirs: object
    shapes: list


def odd_shapes(seed):
    """Each of 1, 3, 17 and 50 channels, with seeded maps, and a batch of 1 among them."""
    random = np.random.default_rng(seed)
    batches = random.permutation([1, 2, 3, 5])
    return [(int(n), *map(int, random.integers(5, 10, 2)), c) for n, c in zip(batches, (1, 3, 17, 50), strict=True)]


def elementwise():
    same = ["exp", "tanh", "erf", "floor", "abs", "sign", "square", "negative", "sigmoid", "relu", "expm1"]
    unary = {name: (getattr(ops, name), getattr(torch, name)) for name in same}
    unary |= {name: (getattr(ops, name), getattr(F, name)) for name in ["elu", "selu", "gelu", "silu", "softplus"]}
    for name in ["log", "sqrt", "rsqrt", "log1p"]:
        unary[name] = tuple(lambda x, m=m, name=name: getattr(m, name)(x * x + 0.05) for m in (ops, torch))
    unary |= {
        "softsign": (ops.softsign, F.softsign),
        "relu6": (lambda x: ops.relu6(x * 4), lambda x: F.relu6(x * 4)),
        "hard_sigmoid": (lambda x: ops.hard_sigmoid(x * 3), lambda x: F.hardsigmoid(x * 3)),
        "leaky_relu": (ops.leaky_relu, lambda x: F.leaky_relu(x, 0.2)),
        "clip": (lambda x: ops.clip(x, -0.5, 0.7), lambda x: x.clamp(-0.5, 0.7)),
        "whole_powers": (lambda x: x**3 + (x * x + 1) ** -2 + (x / 3) ** 11,) * 2,
    }
    binary = {name: (getattr(ops, name), getattr(torch, name)) for name in ["add", "subtract", "multiply"]}
    binary |= {
        "divide": (lambda a, b: a / (b * b + 0.5),) * 2,
        "power": (lambda a, b: (a * a + 0.5) ** b,) * 2,
        "maximum": (ops.maximum, torch.maximum),
        "minimum": (ops.minimum, torch.minimum),
        "where": tuple(lambda a, b, m=m: m.where(((a < b) & (a >= -1)) | ~(b <= 1), a, b) for m in (ops, torch)),
    }
    for number, (name, pair) in enumerate(unary.items()):
        yield Case(name, *pair, [odd_shapes(number)[number % 4]])
    for number, (name, pair) in enumerate(binary.items()):
        shape = odd_shapes(number)[number % 4]
        yield Case(name, *pair, [shape, shape])
        yield Case(f"{name}-broadcast", *pair, [(*shape[:2], 1, shape[3]), (shape[2], 1)])


def reductions():
    twins = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin}
    for number, (name, twin) in enumerate(twins.items()):
        for axes, shape in zip(
            [(0, 1, 2, 3), (3,), (0, 1, 2), (1, 3)], np.roll(odd_shapes(number), number, 0), strict=True
        ):
            ours = getattr(ops, name)
            yield Case(
                f"{name}{axes}", lambda x, f=ours, a=axes: f(x, a), lambda x, f=twin, a=axes: f(x, a), [tuple(shape)]
            )
    for axis, shape in zip([1, -1, -1, 2], odd_shapes(7), strict=True):
        for name in ("softmax", "log_softmax"):
            yield Case(name, *(lambda x, m=m, n=name, a=axis: getattr(m, n)(x, a) for m in (ops, torch)), [shape])
        yield Case(
            "normalize",
            lambda x, gamma, beta: normalize(x, (0, 1, 2), 1e-3, gamma, beta).value,
            lambda x, gamma, beta: F.batch_norm(x.movedim(3, 1), None, None, gamma, beta, True, eps=1e-3).movedim(1, 3),
            [shape, shape[3:], shape[3:]],
        )
    yield Case("argmax", lambda x: x * ops.argmax(x, 1, True), lambda x: x * x.argmax(1, True), [(3, 17, 5)])


def movement():
    for shape in odd_shapes(11):
        yield Case("transpose", lambda x: ops.transpose(x, (3, 0, 2, 1)), lambda x: x.permute(3, 0, 2, 1), [shape])
        yield Case("slice", *[lambda x: x[:, 1::2, None, -2, ...] * x[:, :1, 2:3, :]] * 2, [shape])
        yield Case("flip", lambda x: ops.flip(x, (1, 3))[:, ::2], lambda x: x.flip(1, 3)[:, ::2], [shape])
        yield Case(
            "reshape-of-transpose",
            lambda x: ops.reshape(x.T, (x.shape[1], -1)) * 2,
            lambda x: x.permute(3, 2, 1, 0).reshape(x.shape[1], -1) * 2,
            [shape],
        )
        yield Case(
            "pad",
            lambda x: ops.pad(x, [(0, 1), (2, -1), (0, 0), (1, 2)], 0.5),
            lambda x: F.pad(x, (1, 2, 0, 0, 2, -1, 0, 1), value=0.5),
            [shape],
        )
        yield Case(
            "concatenate",
            lambda a, b: ops.concatenate([a, ops.tanh(b), a], -1),
            lambda a, b: torch.cat([a, b.tanh(), a], -1),
            [shape, (*shape[:3], 3)],
        )
        rows = np.random.default_rng(shape).integers(shape[1], size=(3, 4))
        yield Case("take", lambda x, i=rows: ops.take(x, ops.constant(i)), lambda x, i=rows: x[i], [shape[1:]])
    yield Case("stack", lambda a, b: ops.stack([a, b], 1), lambda a, b: torch.stack([a, b], 1), [(3, 17)] * 2)


def products():
    pairs = [
        [(1, 50), (50, 17)],
        [(17, 3), (3, 50)],
        [(50, 17), (17, 1)],
        [(33, 1), (1, 3)],
        [(64, 64), (64, 2)],
        [(2, 5, 17), (17, 70)],
        [(3, 1, 17, 5), (2, 5, 50)],
        [(17,), (17,)],
    ]
    for shapes in pairs:
        yield Case("matmul", ops.matmul, torch.matmul, shapes)
    yield Case("matmul-transposed", *[lambda a, b: a.T @ b.T] * 2, [(50, 17), (35, 50)])


def _same_padded(x, sizes, strides, value=0.0):
    widths = []
    for length, size, stride in zip(x.shape[2:], sizes, strides, strict=True):
        total = max((math.ceil(length / stride) - 1) * stride + size - length, 0)
        widths = [total // 2, total - total // 2, *widths]
    return F.pad(x, widths, value=value)


def convolution(shape, window, filters, strides=1, padding=0, dilation=1, groups=1):
    def theirs(x, kernel):
        x, rank = x.movedim(-1, 1), len(window)
        if padding == "same":
            x = _same_padded(x, [(size - 1) * dilation + 1 for size in window], [strides] * rank)
        weight = kernel.permute(rank + 1, rank, *range(rank)).clone(memory_format=torch.contiguous_format)
        pad = 0 if padding == "same" else padding
        return getattr(F, f"conv{rank}d")(x, weight, None, strides, pad, dilation, groups).movedim(1, -1)

    name = f"conv-{window}-stride{strides}-pad{padding}-dilation{dilation}-groups{groups}"
    kernel_shape = (*window, shape[-1] // groups, filters)
    return Case(name, lambda x, k: ops.conv(x, k, strides, padding, dilation, groups), theirs, [shape, kernel_shape])


def windows():
    for shape, filters in zip(odd_shapes(21), (17, 50, 3, 1), strict=True):
        yield convolution(shape, (3, 3), filters, padding="same")
        yield convolution(shape, (3, 2), filters, strides=2, padding="same")
    yield convolution((2, 9, 8, 3), (1, 1), 17, strides=2)
    yield convolution((3, 25, 22, 33), (3, 3), 40, strides=2, padding=1)
    yield convolution((2, 9, 11, 3), (2, 4), 5, strides=(3, 2), padding=(3, 1))
    yield convolution((1, 9, 8, 3), (3, 3), 5, padding=1, dilation=2)
    yield convolution((2, 11, 12, 3), (3, 2), 5, strides=2, padding=2, dilation=3)
    yield convolution((2, 6, 7, 17), (3, 3), 17, padding=1, groups=17)
    yield convolution((2, 6, 7, 6), (3, 3), 9, strides=2, groups=3)
    yield convolution((3, 17, 3), (5,), 4, strides=2, padding="same")
    yield convolution((1, 4, 5, 4, 2), (2, 3, 2), 3, padding=1)

    settings = [(2, 2, 0), (3, 2, 1), (2, 3, 0), (4, 1, 2)]
    for shape, setting in zip(odd_shapes(22) + odd_shapes(23), settings + settings[::-1], strict=True):
        yield Case(
            f"max_pool{setting}",
            lambda x, s=setting: ops.max_pool(x, *s),
            lambda x, s=setting: F.max_pool2d(x.movedim(3, 1), *s).movedim(1, 3),
            [shape],
        )
        yield Case(
            f"average_pool{setting}",
            lambda x, s=setting: ops.average_pool(x, *s),
            lambda x, s=setting: F.avg_pool2d(x.movedim(3, 1), *s, count_include_pad=False).movedim(1, 3),
            [shape],
        )
    yield Case(
        "max_pool-same",
        lambda x: ops.max_pool(x, 3, 2, "same"),
        lambda x: F.max_pool2d(_same_padded(x.movedim(3, 1), (3, 3), (2, 2), -math.inf), 3, 2).movedim(1, 3),
        [(2, 8, 7, 3)],
    )


CASES = [*elementwise(), *reductions(), *movement(), *products(), *windows()]

"""Seeded random models, so that the compiler is timed on shapes that nobody has tuned it for."""

import random
from functools import partial

from workloads import Workload, dense, normalized, recurrent, residual, separable, transformer

from nbnn import layers as L


def _size(draw: random.Random, low: int, high: int) -> int:
    """Spread evenly over the magnitudes, and odd more often than round."""
    return round(low * (high / low) ** draw.random())


def _dense(draw: random.Random) -> Workload:
    widths = [draw.choice([2048, _size(draw, 3, 1500), _size(draw, 3, 1500)]) for _ in range(draw.randint(1, 4))]
    return Workload((_size(draw, 2, 3000),), _size(draw, 1, 512), lambda x: dense(x, *widths, 7))


def _image(draw: random.Random, wire) -> Workload:
    return Workload((_size(draw, 16, 96), _size(draw, 16, 96), draw.choice([1, 3])), _size(draw, 2, 64), wire)


def _plain_convolutions(draw: random.Random) -> Workload:
    layers = [
        (_size(draw, 2, 128), draw.choice([1, 3, 3, 5, 7]), draw.choice([None, "stride", "max", "average"]))
        for _ in range(draw.randint(1, 4))
    ]
    activation, flattens = draw.choice(["relu", "relu", "tanh", "gelu"]), draw.random() < 0.5

    def wire(x):
        for filters, size, shrink in layers:
            x = L.Conv2D(filters, size, 1 + (shrink == "stride"), padding=size // 2, activation=activation)(x)
            if shrink in ("max", "average"):
                x = (L.MaxPooling2D if shrink == "max" else L.AveragePooling2D)(2)(x)
        return dense((L.Flatten if flattens else L.GlobalAveragePooling2D)()(x), 11)

    return _image(draw, wire)


def _residual(draw: random.Random) -> Workload:
    widths = sorted({_size(draw, 5, 160) for _ in range(3)})
    return _image(draw, lambda x: dense(residual(L.ReLU()(normalized(x, widths[0])), widths, 1), 13))


def _depthwise(draw: random.Random) -> Workload:
    blocks = [(_size(draw, 6, 300), draw.randint(1, 2)) for _ in range(draw.randint(2, 4))]
    return _image(draw, partial(separable, stem=_size(draw, 4, 48), blocks=blocks))


def _sequence(draw: random.Random, width: int, wire) -> Workload:
    steps, batch, ids = _size(draw, 5, 200), _size(draw, 1, 64), draw.choice([0, _size(draw, 20, 30_000)])
    if ids:
        return Workload((steps,), batch, lambda x: wire(L.Embedding(ids, width)(x)), ids)
    return Workload((steps, width), batch, wire)


def _recurrent(draw: random.Random) -> Workload:
    kind, units, depth = draw.choice([L.LSTM, L.LSTM, L.GRU]), _size(draw, 8, 600), draw.randint(1, 2)
    return _sequence(draw, _size(draw, 1, 300), lambda x: recurrent(x, kind, units, depth, 5))


def _attention(draw: random.Random) -> Workload:
    heads, depth, causal = draw.choice([1, 2, 3, 4, 8]), draw.randint(1, 3), draw.random() < 0.5
    return _sequence(draw, heads * _size(draw, 4, 64), lambda x: transformer(x, heads, depth, 9, causal))


_FAMILIES = [_dense, _plain_convolutions, _residual, _depthwise, _recurrent, _attention]


def random_workloads(seeds: range) -> dict[str, Workload]:
    """The families take turns."""
    families = {seed: _FAMILIES[seed % len(_FAMILIES)] for seed in seeds}
    return {f"{family.__name__[1:]}-{seed}": family(random.Random(seed)) for seed, family in families.items()}

"""Chooses the sizes at which a network is sampled."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations, islice

import numpy as np

from nbnn.graph.shapes import BATCH, Shape, is_known

Axis = tuple[int, int]
"""An input, and one of its axes."""

_SMALLEST, _LARGEST = 2, 2000
# Pooling, patches and heads want multiples of these.
_MULTIPLES = (1, 1, 2, 3, 4, 5, 7, 8, 12, 14, 16, 16, 32, 32, 64)
_USUAL_SIZES = (64, 32, 16, 8, 4, 3, 2, 128, 256, 448, 672, 120, 240, 1024)
_TRIES_FOR_EACH, _MOST_GROUPINGS = 40, 1000


def drawn_shapes(declared: Sequence[Shape], count: int, takes: Callable[[list[Shape]], bool]) -> Iterator[list[Shape]]:
    """Sizes of any kind come first. Later ones are multiples, for layers that need that."""
    random, groups = np.random.default_rng(0), _equal_axes(declared, takes)

    def near(share: float, multiple: int) -> int:
        scale: float = _SMALLEST * (_LARGEST / _SMALLEST) ** share
        return max(round(scale * random.uniform(1, 2) / multiple), 1) * multiple

    for turn in range(count * _TRIES_FOR_EACH):
        # Each round goes through all magnitudes, for layers that act otherwise below or above some size.
        share = turn % count / (count - 1)
        multiple = 1 if turn < count else int(random.choice(_MULTIPLES))
        sizes = {axis: size for group in groups for size in [near(share, multiple)] for axis in group}
        rows = near(1 - share if turn % 2 else share, 1) if groups else near(share, multiple)
        yield _filled(declared, rows, sizes)


def _equal_axes(declared: Sequence[Shape], takes: Callable[[list[Shape]], bool]) -> list[Sequence[Axis]]:
    """The smallest groups of free axes that can change alone. Tying more would let formulas mistake one for another."""
    axes = [
        (place, axis)
        for place, shape in enumerate(declared)
        for axis, size in enumerate(shape)
        if not is_known(size) and size != BATCH
    ]
    working = (size for size in _USUAL_SIZES if takes(_filled(declared, 2, dict.fromkeys(axes, size))))
    if len(axes) < 2 or len(pair := list(islice(working, 2))) < 2:
        return [[axis] for axis in axes]
    groups: list[Sequence[Axis]] = []
    rest = axes
    while rest:
        parts = (part for length in range(1, len(rest) // 2 + 1) for part in combinations(rest, length))
        apart = (
            part
            for part in islice(parts, _MOST_GROUPINGS)
            if takes(_filled(declared, 2, {axis: pair[axis in part] for axis in axes}))
        )
        groups.append(next(apart, tuple(rest)))
        rest = [axis for axis in rest if axis not in groups[-1]]
    return groups


def _filled(declared: Sequence[Shape], rows: int, sizes: Mapping[Axis, int]) -> list[Shape]:
    return [
        tuple(rows if size == BATCH else sizes.get((place, axis), size) for axis, size in enumerate(shape))
        for place, shape in enumerate(declared)
    ]

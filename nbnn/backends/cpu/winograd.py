"""Winograd's minimal filtering for convolutions and their gradients, along one axis at a time (arXiv:1509.09308).

A stretch of m places and r taps takes m * r products, or m + r - 1 once both factors are evaluated as polynomials at
so many points. The product that is left is again a convolution along the other axes, so the rewrite can be repeated.

Rounding here depends on the neighbouring places, which breaks exact ties and zeros. ReLU and max pooling would turn
that into other gradients, so a forward pass is rewritten only as far as the users of its result allow.
"""

import itertools
import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from nbnn.backends.cpu.borders import kept_share, with_borders
from nbnn.backends.cpu.exactness import Need
from nbnn.backends.cpu.panels import packed, reach_by_stride
from nbnn.backends.cpu.tiling import best_axis
from nbnn.compiler.kernel import Access, BodyBuilder, Instruction, Kernel, Storage
from nbnn.compiler.narrowing import with_storages
from nbnn.graph.dtype import BFLOAT16, FLOAT32
from nbnn.graph.node import Array
from nbnn.graph.shapes import ceil_div

# By their number: the points that are used with both signs, beside 0 and infinity. These keep rounding errors low.
_POINTS = {4: [1.0], 6: [0.6875, 1.375], 8: [0.5, 1.0, 2.0]}
# Errors grow with the product, over the axes, of the numbers of points.
_MOST_POINTS = 36
# With so few on an axis, all weights are halves: small integers stay exact, and errors as low as a direct sum's.
_EXACT_POINTS = 4
# In cycles: to write a transformed vector and read it again, in the second-level cache and beyond it.
_NEAR_VECTOR, _FAR_VECTOR = 3, 8
_FAR_ELEMENTS = 120_000
# In inference on 16 bits, the third-level cache has room for the maps, and keeps up with them.
_FAR_IN_PAIRS = 1_000_000
_LEAST_GAIN, _LEAST_CONSTANT_GAIN = 200_000, 8_000
# In floats.
_CACHE_LINE, _CACHE_WAY = 16, 1024


class _Rewrite(NamedTuple):
    signal: int
    """The factor, 0 or 1, that moves equally along both axes."""
    places: int
    taps: int
    stretch: int


def with_fewer_products(
    kernel: Kernel,
    lanes: int,
    need: Need | None = None,
    constant_weights: Container[Storage | None] = (),
    in_pairs: bool = False,
) -> tuple[list[Kernel], list[Kernel]]:
    """Kernels that prepare the weights, and kernels that then do the work. Unless it gains, that is the one given.

    A product that is to run `in_pairs` of bfloat16 rounds its factors again once they are transformed. Only inference
    does that, and in the form of halves.
    """
    is_constant = any(factor.storage in constant_weights for factor in kernel.factor_accesses)
    if in_pairs and not (is_constant and need is not None and need <= Need.CLOSENESS):
        return [], [kernel]
    options = list(_rewrites(kernel, _MOST_POINTS))
    if not options:
        return [], [kernel]
    if any(_is_gradient(kernel, rewrite, need) for rewrite in options):
        need = Need.NOTHING
    elif need is None or need > Need.CLOSENESS or len({max(axes) for _, *axes in _windows(kernel)}) < 2:
        # Along a sequence, later steps must not even round the earlier ones.
        return [], [kernel]
    *of_weights, product = packed(kernel, lanes)
    if best_axis(product.coalesced(), lanes)[1] not in range(len(product.coalesced().outer)):
        return [], [kernel]
    of_maps: list[Kernel] = []
    gains = []
    after: list[Kernel] = []
    allowed, paired_rows = _MOST_POINTS, in_pairs * _rows(kernel, options[0])
    while options := list(_rewrites(product, min(allowed, _EXACT_POINTS) if need or in_pairs else allowed)):
        gain, rewrite = max((_gain(product, each, lanes, is_constant, paired_rows), each) for each in options)
        if gain < (_LEAST_CONSTANT_GAIN if is_constant else _LEAST_GAIN):
            break
        gains.append(gain)
        allowed //= _points(product, rewrite)
        *transforms, smaller, finish = _apply(product, rewrite)
        for factor, transform in zip(product.factor_accesses, transforms, strict=True):
            # Places and taps may swap their roles from one axis to the next.
            is_late = any(factor.storage in each.written_storages for each in of_maps)
            (of_maps if is_late or factor.strides[rewrite.places] else of_weights).append(transform)
        product, after = smaller, [finish, *after]
    # The direct way gains too, by leaving out the padding. In pairs, that would let the batch decide.
    if sum(gains) <= (0 if in_pairs else (1 - kept_share(with_borders(kernel))) * _cycles(kernel, lanes)):
        return [], [kernel]
    narrow = {x.storage: replace(x.storage, dtype=BFLOAT16) for x in product.factor_accesses if x.storage and in_pairs}
    of_weights, of_maps = ([with_storages(each, narrow) for each in part] for part in (of_weights, [*of_maps, product]))
    return of_weights, [*of_maps, *after]


def _spaced_strides(extents: Sequence[int], points: int) -> list[int]:
    """The size and then dense strides, but for a gap that keeps the points from falling on the same cache sets."""
    strides = [1]
    for axis in reversed(range(len(extents))):
        if axis == points and strides[0] % _CACHE_WAY == 0:
            strides[0] += _CACHE_LINE
        strides.insert(0, strides[0] * extents[axis])
    return strides


def _points(kernel: Kernel, rewrite: _Rewrite) -> int:
    return rewrite.stretch + kernel.extents[rewrite.taps] - 1


def _rewrites(kernel: Kernel, most_points: int) -> Iterator[_Rewrite]:
    for (signal, places, taps), points in itertools.product(_windows(kernel), _POINTS):
        stretch = points + 1 - kernel.extents[taps]
        if points <= most_points and stretch > 1 and kernel.extents[places] % stretch == 0:
            yield _Rewrite(signal, places, taps, stretch)


def _windows(kernel: Kernel) -> Iterator[tuple[int, int, int]]:
    factors, rank = kernel.factor_accesses, len(kernel.outer)
    if not factors or kernel.body[kernel.folds[0]].dtype != FLOAT32:
        return
    for signal, access in enumerate(factors):
        other = factors[1 - signal].strides
        for places, taps in itertools.permutations(range(len(kernel.extents)), 2):
            one_is_summed = (
                (places < rank) != (taps < rank) and not other[min(places, taps)] and other[max(places, taps)]
            )
            if one_is_summed and access.strides[places] == access.strides[taps] > 0 and rank - 1 not in (places, taps):
                yield signal, places, taps


def _is_gradient(kernel: Kernel, rewrite: _Rewrite, need: Need | None) -> bool:
    """A kernel's gradient sums over the batch, and an input's gradient reads the kernel backwards.

    So does a transposed convolution, which is told apart where its result is compared.
    """
    signal, other = (kernel.factor_accesses[each].strides for each in (rewrite.signal, 1 - rewrite.signal))
    rank = len(kernel.outer)
    is_compared = need is not None and need >= Need.ZEROS
    return (other[rewrite.taps] < 0 and not is_compared) or (rewrite.taps < rank and signal[rank] > max(signal[:rank]))


def _batch_axis(kernel: Kernel, rewrite: _Rewrite) -> int | None:
    strides = kernel.factor_accesses[rewrite.signal].strides
    return strides.index(max(strides)) if strides.count(max(strides)) == 1 else None


def _rows(kernel: Kernel, rewrite: _Rewrite) -> int:
    return 1 if (batch := _batch_axis(kernel, rewrite)) is None else kernel.extents[batch]


def _width(kernel: Kernel, lanes: int) -> float:
    return kernel.outer[-1] / ceil_div(kernel.outer[-1], lanes)


def _cycles(kernel: Kernel, lanes: int) -> float:
    return math.prod(kernel.extents) / _width(kernel, lanes) / 2


def _gain(kernel: Kernel, rewrite: _Rewrite, lanes: int, is_constant: bool, paired_rows: int) -> float:
    """The cycles saved. In pairs, those of one of the rows: a batch's size must not decide how each is rounded."""
    points, taps = _points(kernel, rewrite), kernel.extents[rewrite.taps]
    saved = _cycles(kernel, lanes) * (1 - points / (rewrite.stretch * taps))
    signal, other = (kernel.footprint(kernel.factor_accesses[each]) for each in (rewrite.signal, 1 - rewrite.signal))
    outputs = math.prod(kernel.outer)
    by_place, by_tap = (outputs, other) if rewrite.places < len(kernel.outer) else (other, outputs)
    of_places, of_taps = by_place * points / rewrite.stretch, by_tap * points / taps
    batch, rank = _batch_axis(kernel, rewrite), len(kernel.outer)
    # On a small map, the window's taps may stand for the places.
    is_swapped = batch is not None and (batch < rank) != (rewrite.places < rank)
    maps, weights, before = (of_taps, of_places, by_place) if is_swapped else (of_places, of_taps, by_tap)
    maps += signal * points / rewrite.stretch
    is_near = maps / _rows(kernel, rewrite) < _FAR_ELEMENTS
    if paired_rows:
        saved, maps = saved / paired_rows / 2, maps / paired_rows
        is_near = maps < _FAR_IN_PAIRS
    cost = maps * (_NEAR_VECTOR if is_near else _FAR_VECTOR)
    # Large weights push the rest out of the cache, and are read again for each few rows.
    if is_constant:
        cost += (weights - before) * (1 if weights < _FAR_ELEMENTS else _FAR_VECTOR)
    else:
        cost += weights * _FAR_VECTOR * (1 if weights < _FAR_ELEMENTS else 4)
    return saved - cost / _width(kernel, lanes)


@cache
def _matrices(stretch: int, taps: int) -> tuple[Array, Array, Array]:
    """For the places, the taps and the signal: a row for each point."""
    count = stretch + taps - 1
    finite = [0.0, *(sign * point for point in _POINTS[count] for sign in (1, -1))]

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(finite, terms, increasing=True), np.eye(terms)[-1]])

    interpolation = np.linalg.inv(evaluation(count)).T.round(12)
    # The taps take over each row's scale, which leaves a 1 in the rows that are applied most often.
    scale = np.array([[row[np.flatnonzero(row)[-1]]] for row in interpolation])
    return evaluation(stretch), evaluation(taps) * scale, (interpolation / scale).round(9)


def _apply(kernel: Kernel, rewrite: _Rewrite) -> list[Kernel]:
    """The transforms of the two factors, the smaller product, and the kernel that transforms back and finishes."""
    signal, places, taps, stretch = rewrite
    of_places, of_taps, of_signal = _matrices(stretch, kernel.extents[taps])
    rank, factors = len(kernel.outer), kernel.factor_accesses
    extents = [
        extent // stretch if axis == places else 1 if axis == taps else extent
        for axis, extent in enumerate(kernel.extents)
    ]

    def by_stretch(access: Access) -> list[int]:
        return [
            stride * stretch if axis == places else stride * (axis != taps)
            for axis, stride in enumerate(access.strides)
        ]

    summed, kept = max(places, taps), min(places, taps)
    of_summed, of_kept = (of_places, of_taps) if summed == places else (of_taps, of_places)
    transforms, reads = [], []
    for number, access in enumerate(factors):
        matrix, step = (of_signal, access.strides[taps]) if number == signal else (of_summed, access.strides[summed])
        transform, read = _transform(access, step, by_stretch(access), extents, matrix, bool(access.strides[places]))
        transforms.append(replace(transform, origins=kernel.origins))
        reads.append(read)

    # The points are one more axis, last for now. In memory they come after the batch, if there is one.
    count, point_axis = len(of_signal), len(extents)
    order = list(range(rank))
    order.insert(int(places < rank), point_axis)
    size, *dense = _spaced_strides([[*extents, count][axis] for axis in order], order.index(point_axis))
    layout = dict(zip(order, dense, strict=True))
    sums = Access(Storage(size, FLOAT32), 0, tuple(layout.get(axis, 0) for axis in range(point_axis + 1)))
    body = (
        *(Instruction("load", FLOAT32, (), read) for read in reads),
        Instruction("multiply", FLOAT32, (0, 1)),
        Instruction("fold", FLOAT32, (2,), number="add"),
        Instruction("store", FLOAT32, (3,), sums),
    )
    loops = [(extent, axis, 1) for axis, extent in enumerate([*extents, count])]
    product = replace(kernel, body=body).with_axes([loops[axis] for axis in order], loops[rank:-1])

    finish = BodyBuilder()
    terms = [
        finish.add(
            Instruction("load", FLOAT32, (), Access(sums.storage, point * layout[point_axis], sums.strides[:-1]))
        )
        for point in range(count)
    ]

    def moved(turn: int, total: int, each: Instruction) -> Instruction | int:
        if each.op == "fold" or each.access is None:
            return total if each.op == "fold" else each
        offset = each.access.offset + turn * each.access.strides[kept]
        return each._replace(access=Access(each.access.storage, offset, tuple(by_stretch(each.access))))

    for turn, weights in enumerate(of_kept.T):
        finish.extend(kernel.body, partial(moved, turn, _value(finish, _combination(finish, weights, terms))))
    return [*transforms, product, Kernel((), (), finish.finish(), kernel.origins).with_axes(loops[:rank], [])]


def _transform(
    access: Access, step: int, strides: Sequence[int], extents: Sequence[int], matrix: Array, is_map: bool
) -> tuple[Kernel, Access]:
    """A kernel that applies a matrix to elements `step` apart, and the access to its result, with the points last."""
    reach = reach_by_stride(strides, extents)
    loops = list(reach)
    order = [*loops[:is_map], 0, *loops[is_map:]]
    size, *dense = _spaced_strides([reach.get(stride, len(matrix)) for stride in order], order.index(0))
    layout, result, body = dict(zip(order, dense, strict=True)), Storage(size, FLOAT32), BodyBuilder()
    terms = [
        body.add(Instruction("load", FLOAT32, (), Access(access.storage, access.offset + turn * step, tuple(loops))))
        for turn in range(matrix.shape[1])
    ]
    for point, weights in enumerate(matrix):
        # The points p and -p share their even and odd halves.
        halves = [_combination(body, weights[first::2], terms[first::2]) for first in (0, 1) if weights[first::2].any()]
        target = Access(result, point * layout[0], tuple(layout[stride] for stride in loops))
        body.add(Instruction("store", FLOAT32, (_value(body, _sum(body, halves)),), target))
    read = Access(result, 0, (*(layout.get(stride, 0) if stride else 0 for stride in strides), layout[0]))
    return Kernel(tuple(reach[stride] for stride in loops), (), body.finish()), read


class _Signed(NamedTuple):
    """A value or its negative. Keeping the sign apart lets both share their instructions."""

    place: int
    negative: bool


def _combination(body: BodyBuilder, weights: Array, terms: Sequence[int]) -> _Signed:
    """The weighted sum, with one multiplication for each magnitude."""
    by_magnitude: dict[float, list[_Signed]] = {}
    for weight, term in zip(weights.tolist(), terms, strict=True):
        if weight:
            by_magnitude.setdefault(abs(weight), []).append(_Signed(term, weight < 0))
    parts = []
    for magnitude, alike in by_magnitude.items():
        place, negative = _sum(body, alike)
        if magnitude != 1:
            factor = body.add(Instruction("literal", FLOAT32, number=magnitude))
            place = body.add(Instruction("multiply", FLOAT32, (place, factor)))
        parts.append(_Signed(place, negative))
    return _sum(body, parts)


def _sum(body: BodyBuilder, parts: Sequence[_Signed]) -> _Signed:
    total, negative = parts[0]
    for part in parts[1:]:
        total = body.add(Instruction("add" if part.negative == negative else "subtract", FLOAT32, (total, part.place)))
    return _Signed(total, negative)


def _value(body: BodyBuilder, signed: _Signed) -> int:
    return body.add(Instruction("negative", FLOAT32, (signed.place,))) if signed.negative else signed.place

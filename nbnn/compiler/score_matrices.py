"""Finds attention among the kernels of a plan, however it was written, so that its scores need never be stored.

The kernels that touch one matrix of scores form passes, usually one forwards and one backwards. In a pass, each row of
the matrix needs no other row. A later pass computes the scores again, from the rows' maxima and sums, which are kept.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from nbnn.compiler.fusion import Dependencies
from nbnn.compiler.hidden_keys import reach_of_rows
from nbnn.compiler.kernel import Access, BodyBuilder, Instruction, Kernel, Storage
from nbnn.compiler.loop import Step
from nbnn.compiler.score_parts import Part
from nbnn.graph.shapes import contiguous_strides

# A smaller matrix stays in the cache as it is.
_LEAST_KEYS, _LEAST_QUERIES = 128, 32

# The elements of a matrix are numbered, with the key last. For each axis of a kernel: its step in those numbers.
_Places = tuple[int, ...]
# A storage's runs of evenly numbered elements, each as (stride, extent, step in the numbers).
_Layout = list[tuple[int, int, int]]


class Pass(NamedTuple):
    parts: list[Part]
    scores: set[Storage]
    """The storages of the matrix's size that no other kernel touches."""
    reach: Access | None
    """For each row, along the stack and the queries: how many keys count. The later ones may be left out."""


def in_passes(
    steps: Sequence[Step],
    carry_out: Callable[[Pass], list[Kernel]],
    accepts: Callable[[Sequence[Part], set[Storage]], bool] = lambda parts, scores: True,
) -> list[Step]:
    """The steps, with the kernels that `carry_out` gives in place of each pass of the matrices that it `accepts`."""
    result, softmaxes = list(steps), [step for step in steps if isinstance(step, Kernel) and _finds_maxima(step)]
    users = _users_of_products(steps) if softmaxes else {}
    masks: dict[Hashable, list[Kernel]] = {}
    for softmax in softmaxes:
        parts = _parts_around(softmax, users)
        if not (ordered := {step: parts[step] for step in result if step in parts}):
            continue
        whole = (each for step in parts for each in step.storages if each.size == math.prod(softmax.extents))
        scores = {each for each in whole if each in users and parts.keys() >= {*users[each]}}
        first, *_, last = (place for place, step in enumerate(result) if step in parts)
        levels = _levels(result[first : last + 1], ordered, scores)
        if scores.isdisjoint(softmax.storages) or not _is_attention(ordered, levels, result[: last + 1]):
            continue
        if not accepts(list(ordered.values()), scores):
            continue
        measuring, reach = reach_of_rows(list(ordered.values()), scores, masks)
        middle: list[Step] = []
        for level in range(-1, max(levels.values()) + 1):
            if level % 2:
                middle += (step for step, each in levels.items() if each == level)
            elif needed := _needed_at(level, ordered, levels, scores):
                middle += [*measuring, *carry_out(Pass(needed, scores, reach))]
        # Layers with one mask share the kernels that measure it.
        result = list(dict.fromkeys([*result[:first], *middle, *result[last + 1 :]]))
    return result


def _finds_maxima(kernel: Kernel) -> bool:
    is_large = len(kernel.inner) == 1 and kernel.inner[0] >= _LEAST_KEYS and math.prod(kernel.outer) >= _LEAST_QUERIES
    return is_large and any(kernel.body[fold].number == "maximum" for fold in kernel.folds)


def _users_of_products(steps: Sequence[Step]) -> dict[Storage, list[Step]]:
    """For each temporary that holds a product, or is computed from one element by element. So no mask is among them."""
    users: defaultdict[Storage, list[Step]] = defaultdict(list)
    found: set[Storage] = set()
    for step in steps:
        for storage in step.storages:
            users[storage].append(step)
        if isinstance(step, Kernel):
            sizes = {each.size for each in found.intersection(step.read_storages)}
            found.update(x for x in step.written_storages if x.is_temporary and (step.factors or x.size in sizes))
    return {storage: users[storage] for storage in found}


def _parts_around(softmax: Kernel, users: Mapping[Storage, list[Step]]) -> dict[Step, Part]:
    """The kernels that share its matrix, if a product makes that, and as far as they can run row by row."""
    size, keys = math.prod(softmax.extents), softmax.inner[0]
    found: dict[Kernel, _Places] = {}
    layouts: dict[Storage, _Layout | None] = {}
    pending = [(softmax, contiguous_strides(softmax.extents))]
    while pending:
        kernel, places = pending.pop()
        seen = [
            (x.access.storage, _layout(kernel, places, x))
            for x in kernel.body
            if x.access and x.access.storage in users and x.access.storage and x.access.storage.size == size
        ]
        if kernel in found or any(not layout or layouts.get(storage, layout) != layout for storage, layout in seen):
            continue
        found[kernel] = places
        for storage, layout in seen:
            if layouts.setdefault(storage, layout) is layout and layout:
                others = (step for step in users[storage] if isinstance(step, Kernel))
                pending += ((other, each) for other in others if (each := _places(other, storage, layout)))

    marks = sorted({size, *(place for places in found.values() for place in places if place)}, reverse=True)
    if marks[-2:] != [keys, 1] or any(larger % smaller for larger, smaller in pairwise(marks)):
        return {}
    axes = [(larger // smaller, smaller) for larger, smaller in pairwise(marks)]
    products = [kernel for kernel in found if kernel.factors and math.prod(kernel.outer) == size]
    if not products or sum(map(_finds_maxima, found)) > 1:
        return {}
    queries = _query_axis(products[0], found[products[0]], axes)
    if queries[0] < _LEAST_QUERIES or queries[0] * keys < math.prod(products[0].inner) * (queries[0] + keys) // 2:
        return {}
    axes = [*(axis for axis in axes[:-1] if axis != queries), queries, axes[-1]]
    return {kernel: part for kernel, places in found.items() if (part := _part(kernel, places, axes))}


def _layout(kernel: Kernel, places: _Places, each: Instruction) -> _Layout | None:
    """None unless the instruction meets each element of its storage at just one place of the matrix."""
    assert each.access
    runs: _Layout = []
    reached = 1
    for stride, extent, place in sorted(zip(each.access.strides, kernel.extents, places, strict=True)):
        if stride != (reached if place else 0):
            return None
        if place and runs and runs[-1][1] * runs[-1][2] == place:
            runs[-1] = runs[-1][0], runs[-1][1] * extent, runs[-1][2]
        elif place:
            runs.append((stride, extent, place))
        reached *= extent if place else 1
    return None if each.access.offset or each.row is not None or each.op == "accumulate" else runs


def _places(kernel: Kernel, storage: Storage, layout: _Layout) -> _Places | None:
    """None unless the kernel runs through all of the storage."""
    strides = next(x.access.strides for x in kernel.body if x.access and x.access.storage is storage)
    places = tuple(
        sum(stride // first * place for first, count, place in layout if first <= stride < first * count)
        for stride in strides
    )
    covered = math.prod(extent for extent, place in zip(kernel.extents, places, strict=True) if place)
    return places if covered == storage.size else None


def _loop_for(axis: tuple[int, int], kernel: Kernel, places: _Places) -> tuple[int, int, int]:
    """An axis of the matrix, given as (extent, step in its numbers), as `Kernel.with_axes` takes it."""
    old = max(range(len(places)), key=lambda each: places[each] * (places[each] <= axis[1]))
    return axis[0], old, axis[1] // places[old]


def _query_axis(product: Kernel, places: _Places, axes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """The longest one along which the keys stay the same."""
    factors = (access.strides for place in product.factors or () if (access := product.body[place].access))
    keys = max(factors, key=lambda strides: abs(strides[places.index(1)]))
    return max((axis for axis in axes[:-1] if not keys[_loop_for(axis, product, places)[1]]), default=(0, 0))


def _part(kernel: Kernel, places: _Places, axes: Sequence[tuple[int, int]]) -> Part | None:
    *stack, query, key = (_loop_for(axis, kernel, places) for axis in axes)
    rank, features = len(kernel.outer), [(kernel.extents[axis], axis, 1) for axis, x in enumerate(places) if not x]
    rest = [query, *sorted([key, *features], key=lambda loop: loop[1])]
    outer, inner = ([loop for loop in rest if (loop[1] < rank) == side] for side in (True, False))
    sums = all(kernel.body[fold].number == "add" for fold in kernel.folds)
    fits = key in outer and sums if query in inner else key in inner or outer == [query, key]
    if not fits or any(old >= rank for _, old, _ in stack) or (inner and not kernel.folds):
        return None
    loops = [*stack, *outer, *inner]
    return Part(kernel.with_axes([*stack, *outer], inner), (*range(len(stack)), loops.index(query), loops.index(key)))


def _levels(steps: Sequence[Step], parts: Mapping[Step, Part], scores: set[Storage]) -> dict[Step, int]:
    """The earliest time for each step. Passes run at even times, and the other steps between them."""
    levels: dict[Step, int] = {}
    dependencies = Dependencies()
    for number, step in enumerate(steps):
        level = 0 if step in parts else -1
        for earlier in map(steps.__getitem__, dependencies.of(step)):
            if step not in parts:
                level = max(level, levels[earlier] | 1)
            else:
                wait = 1 if earlier not in parts else 0 if _follows(parts[step], parts[earlier], scores) else 2
                level = max(level, levels[earlier] + wait)
        levels[step] = level
        dependencies.record(step, number)
    return levels


def _follows(part: Part, earlier: Part, scores: set[Storage]) -> bool:
    """Whether each row needs only the same row of an earlier part."""
    shared = set(part.kernel.read_storages).intersection(earlier.kernel.written_storages) - scores
    if earlier.sums_queries or not set(part.kernel.written_storages).isdisjoint(earlier.kernel.read_storages):
        return False
    uses = [(each, x, x.access) for each in (part, earlier) for x in each.kernel.body if x.access]
    uses = [use for use in uses if use[2].storage in shared]
    is_plain = all(x.row is None and not each.moves_along_features(access) for each, x, access in uses)
    return is_plain and len({each.along_matrix(access) for each, _, access in uses}) == len(shared)


def _is_attention(parts: Mapping[Step, Part], levels: Mapping[Step, int], so_far: Sequence[Step]) -> bool:
    """The weights mix values, and can be computed again. A last layer and its loss would need huge partial sums."""
    changed = {each for step in so_far for each in step.written_storages if not each.is_temporary}
    is_last_layer = any(x.sums_queries and not x.stack and not levels[step] for step, x in parts.items())
    mixes = any(x.kernel.factors and x.folds_keys for x in parts.values())
    return mixes and not is_last_layer and all(changed.isdisjoint(step.read_storages) for step in parts)


def _needed_at(level: int, parts: Mapping[Step, Part], levels: Mapping[Step, int], scores: set[Storage]) -> list[Part]:
    """The parts of one pass, with those of earlier ones that make the scores which it reads."""
    needed: list[Part] = []
    read: set[Storage] = set()
    for step, part in reversed(list(parts.items())):
        written = step.written_storages
        wanted = {each for each in written if (each in read if each in scores else levels[step] == level)}
        if wanted:
            body = BodyBuilder()
            body.extend(part.kernel.body)
            kept = body.finish(lambda write, wanted=wanted: write.access.storage in wanted)  # type: ignore[misc]
            needed.append(part._replace(kernel=part.kernel.with_body(kept)))
            read.update(needed[-1].kernel.read_storages)
    return needed[::-1]

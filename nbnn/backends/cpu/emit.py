"""Writes one kernel as a function of vector instructions."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial, reduce
from itertools import count, product

from nbnn.backends.cpu import borders, maths, pairs, vectors
from nbnn.backends.cpu.code import Code, Value, literal, vector, word
from nbnn.backends.cpu.exchanges import EXCHANGE, emit_exchange
from nbnn.backends.cpu.prefetching import Prefetcher
from nbnn.backends.cpu.target import Target
from nbnn.backends.cpu.tiling import Tiling, choose_tiling, interleaved_lanes, stretches, varying_axes
from nbnn.compiler.kernel import Access, BodyBuilder, Instruction, Kernel, Storage
from nbnn.compiler.layout import strides_like
from nbnn.compiler.narrowing import is_narrowed
from nbnn.graph.dtype import BOOL, FLOAT32, INT32, DType
from nbnn.graph.shapes import ceil_div, contiguous_strides

# `fresh` says that this call is the first to add to its partial sums, which hold nothing yet.
PARAMETERS = "ptr %arguments, i64 %fresh"

_IN_MEMORY = maths.IN_REGISTERS | {BOOL: "i8", pairs.PAIR: "i32"}
# A longer epilogue is looped over the stored tile, which compiles much sooner than a copy for each vector.
_LONGEST_UNROLLED_EPILOGUE = 200
# A float32 that takes more terms than this drifts, so a longer sum goes in blocks, whose totals are added as doubles.
_LONGEST_SUM, _TERMS_OF_A_BLOCK = 4096, 1024

Point = tuple[int, ...]
Bases = dict[Storage, Value]
Totals = dict[tuple[int, Point], Value]
# An axis, and the turn at which it stops early. That is a whole number of its tiles, and may lie beyond its end.
Limit = tuple[int, Value]
# The prefetcher's count goes round the loops with the totals. In memory, it would queue behind the last tile's stores.
_CURSOR: tuple[int, Point] = (-1, ())


@cache
def argument(number: int, dtype: DType | None) -> Storage:
    """Stands for a kernel's argument, so that kernels that differ only in their buffers are equal.

    It is an address or, without a type, the start of a position.
    """
    return Storage(number, dtype or INT32, pattern=dtype is None)


def emit(kernel: Kernel, target: Target) -> Code:
    """The kernel's accesses must all be to arguments."""
    code = Code()
    bases = read_arguments(code, kernel)
    if kernel.body[-1].op == EXCHANGE:
        emit_exchange(code, kernel, *bases.values())
    else:
        Nest(code, kernel, target).run(bases)
    return code


def read_arguments(code: Code, kernel: Kernel) -> Bases:
    arguments = Value("ptr", 0, "%arguments")
    return {each: code.field(arguments, each.size, "i64" if each.pattern else "ptr") for each in kernel.storages}


class Nest:
    """The loops over a kernel's tiles."""

    def __init__(
        self, code: Code, kernel: Kernel, target: Target, tiling: Tiling | None = None, limit: Limit | None = None
    ) -> None:
        self.code, self.kernel, self.target, self.limit = code, kernel, target, limit
        self.tiling = tiling or choose_tiling(kernel, target)
        self.varying = [sorted(axes) for axes in varying_axes(kernel)]
        self.strides = {x.access.storage: x.access.strides for x in kernel.body if x.access}
        self.inner_axes = range(len(kernel.outer), len(kernel.extents))
        self.prefetcher = Prefetcher(code, kernel, self.tiling, self.strides)
        self._inside: dict[int, tuple[Value, Value]] = {}
        """For the tile at hand: the first turn and the number of turns of the inner axes that skip padding."""

    def run(self, bases: Bases) -> None:
        bases = bases | self.prefetcher.start_kernel(bases)
        self._loops(self.tiling.order, bases, (1,) * len(self.kernel.extents), {}, self._outer_tile)

    def _loops(
        self, axes: Sequence[int], bases: Bases, sizes: Point, totals: Totals, body: Callable[[Bases, Point], None]
    ) -> None:
        if not axes:
            body(bases, sizes)
            return
        axis, code = axes[0], self.code
        for start, turns, size in stretches(self.kernel.extents[axis], self.tiling.tile[axis]):
            with self._limited(axis, start, turns, totals) as taken, self._loop(turns, taken, axes[1:], totals) as turn:
                place = code.binary("add nuw nsw", self._inside[axis][0], turn) if axis in self._inside else turn
                scaled = cache(partial(code.binary, "mul nsw", place))
                moved = dict(bases)
                for storage, base in bases.items():
                    if stride := self.strides[storage][axis]:
                        moved[storage] = _advance(
                            code, storage, base, scaled(size * stride) if turns > 1 else start * stride
                        )
                self._loops(axes[1:], moved, (*sizes[:axis], size, *sizes[axis + 1 :]), totals, body)

    @contextmanager
    def _limited(self, axis: int, start: int, turns: int, totals: Totals) -> Iterator[Value | int]:
        """Yields how many of a stretch's turns are taken."""
        if axis in self._inside:
            yield self._inside[axis][1]
        elif self.limit is None or self.limit[0] != axis:
            yield turns
        elif start:
            with self.code.when(self.code.binary("icmp ugt", self.limit[1], start), totals):
                yield turns
        else:
            tiles = self.code.binary("udiv", self.limit[1], self.tiling.tile[axis])
            yield self.code.math("smin", tiles, word(turns))

    @contextmanager
    def _loop(self, turns: int, taken: Value | int, deeper: Sequence[int], totals: Totals) -> Iterator[Value]:
        code, body = self.code, self.kernel.body
        sums = [key for key, total in totals.items() if total.element == "float" and body[key[0]].number == "add"]
        if not sums or not (length := self._turns_of_a_block(turns, deeper)):
            with code.loop(taken, totals) as turn:
                yield turn
            return
        totals.update({key: code.convert("fpext", totals[key], "double") for key in sums})
        taken = word(taken) if isinstance(taken, int) else taken
        with code.loop(code.binary("udiv", code.binary("add", taken, length - 1), length), totals) as block:
            first, so_far = code.binary("mul", block, length), dict(totals)
            totals.update({key: literal(0, "float", self.tiling.lanes) for key in sums})
            with code.loop(code.math("smin", code.binary("sub", taken, first), word(length)), totals) as turn:
                yield code.binary("add nuw nsw", first, turn)
            for key in sums:
                totals[key] = code.binary("fadd", so_far[key], code.convert("fpext", totals[key], "double"))
        totals.update({key: code.convert("fptrunc", totals[key], "float") for key in sums})

    def _turns_of_a_block(self, turns: int, deeper: Sequence[int]) -> int:
        """0 for a sum that needs no blocks."""
        terms = math.prod(ceil_div(self.kernel.extents[axis], self.tiling.tile[axis]) for axis in deeper)
        return ceil_div(_TERMS_OF_A_BLOCK, terms) if turns > 1 and turns * terms > _LONGEST_SUM else 0

    def points(self, sizes: Point) -> Iterator[Point]:
        """The first element of each vector in a tile."""
        axis, lanes = self.tiling.vector_axis, self.tiling.lanes
        return product(*(range(0, size, lanes if each == axis else 1) for each, size in enumerate(sizes)))

    def _outer_tile(self, bases: Bases, sizes: Point) -> None:
        if self.kernel.folds:
            self._finish(bases, sizes, self._fold(bases, sizes))
        else:
            self._loops(self.inner_axes, bases, sizes, {}, lambda moved, sizes: _Tile(self, moved, sizes).write())

    def _fold(self, bases: Bases, sizes: Point) -> Totals:
        """Keep a total for each vector of the tile, then combine those that belong to one result."""
        code, body, rank = self.code, self.kernel.body, len(self.kernel.outer)
        inner_sizes = map(min, self.kernel.inner, self.tiling.tile[rank:])
        totals: Totals = {
            (fold, point): maths.neutral(
                str(body[fold].number), maths.IN_REGISTERS[body[fold].dtype], self.tiling.lanes
            )
            for point in self.points((*sizes[:rank], *inner_sizes))
            for fold in self.kernel.folds
        }
        needed = {access.storage for place in self.kernel.summands if (access := body[place].access)}
        self._inside = dict(self._turns_inside(bases, sizes))
        turns = (self._inside[x][1] if x in self._inside else word(self.kernel.extents[x]) for x in self.inner_axes)
        prefetching = self.prefetcher.start_tile(sizes, bases, turns)
        if self.kernel.factors:
            vectors.free_all_registers(code, self.target)
        bases = {storage: base for storage, base in bases.items() if storage in needed} | prefetching

        def turn(moved: Bases, sizes: Point) -> None:
            totals[_CURSOR] = self.prefetcher.turn(moved, totals[_CURSOR])
            _Tile(self, moved, sizes).fold(totals)

        totals[_CURSOR] = word(0)
        self._loops(self.inner_axes, bases, sizes, totals, turn)
        del totals[_CURSOR]

        parts: dict[tuple[int, Point], list[Value]] = {}
        for (fold, point), total in totals.items():
            parts.setdefault((fold, point[:rank] + (0,) * len(self.inner_axes)), []).append(total)
        results: Totals = {}
        for (fold, point), each in parts.items():
            results[fold, point] = reduce(partial(_combine, code, body[fold]), each)
        return results

    def _turns_inside(self, bases: Bases, sizes: Point) -> Iterator[tuple[int, tuple[Value, Value]]]:
        """An axis that goes in blocks of several turns skips none, or its rounding would depend on the tile."""
        kernel = self.kernel
        for position in borders.positions_of(kernel):
            axis = borders.summed_axis(kernel, position)
            if axis is None or self.tiling.tile[axis] > 1 or self.limit:
                continue
            if self._turns_of_a_block(kernel.extents[axis], range(axis + 1, len(kernel.extents))) <= 1:
                assert position.access and position.access.storage
                base = bases[position.access.storage]
                yield axis, borders.turns_inside(self.code, position, base, sizes, axis, kernel.extents[axis])

    def _across_lanes(self, results: Totals) -> dict[int, list[Value]]:
        """For each fold, vectors with a lane for each point of the tile, in order."""
        folded = {}
        for fold in self.kernel.folds:
            totals, lanes = [total for (each, _), total in results.items() if each == fold], self.tiling.lanes
            combine = partial(_combine, self.code, self.kernel.body[fold])
            groups = (totals[start : start + lanes] for start in range(0, len(totals), lanes))
            folded[fold] = [vectors.folded(self.code, group, combine) for group in groups]
        return folded

    def _finish(self, bases: Bases, sizes: Point, results: Totals) -> None:
        code, kernel, tiling, rank = self.code, self.kernel, self.tiling, len(self.kernel.outer)
        work = sum(1 + maths.CYCLES.get(kernel.body[place].op, 0) for place in kernel.epilogue)
        is_single = len(results) == len(kernel.folds)
        if tiling.vector_axis in self.inner_axes:
            folded, lanes = self._across_lanes(results), tiling.lanes
            if is_single:
                results = {key: code.shuffle(folded[key[0]][0], folded[key[0]][0], [0]) for key in results}
                _Tile(
                    Nest(code, kernel, self.target, tiling._replace(vector_axis=None, lanes=1)), bases, sizes, results
                ).write()
            else:
                spilled = {fold: dict(zip(count(0, lanes), each, strict=False)) for fold, each in folded.items()}
                self._finish_from_memory(bases, sizes[:rank], contiguous_strides(sizes[:rank]), spilled, None)
        elif is_single or len(results) * work <= _LONGEST_UNROLLED_EPILOGUE:
            _Tile(self, bases, sizes, results).write()
        else:
            along = tiling.vector_axis
            room = tuple(size + -size % tiling.lanes * (axis == along) for axis, size in enumerate(sizes[:rank]))
            strides = strides_like(room, [1 if axis == along else 2 for axis in range(rank)])
            spilled = {
                fold: {_dot(point, strides): total for (each, point), total in results.items() if each == fold}
                for fold in kernel.folds
            }
            lanes = tiling.lanes if along is None else interleaved_lanes(kernel, tiling.lanes, room[along])
            tile = tuple(lanes if axis == along else 1 for axis in range(rank))
            rolled = Tiling(along, lanes, tile, tuple(range(rank)))
            self._finish_from_memory(bases, sizes[:rank], strides, spilled, rolled)

    def _finish_from_memory(
        self, bases: Bases, sizes: Point, strides: Point, totals: dict[int, dict[int, Value]], tiling: Tiling | None
    ) -> None:
        """Put each fold's totals at their places on the stack, and loop over them."""
        code, kernel, rank = self.code, self.kernel, len(sizes)
        size = max(place + total.lanes for each in totals.values() for place, total in each.items())
        spills = {fold: Storage(size, kernel.body[fold].dtype) for fold in kernel.folds}
        bases = bases | {spill: code.local(_IN_MEMORY[spill.dtype], size) for spill in spills.values()}
        for fold, spill in spills.items():
            for place, total in totals[fold].items():
                vectors.store(code, _advance(code, spill, bases[spill], place), total, total.lanes)
        body, pending = BodyBuilder(), iter(spills.values())
        body.extend(
            kernel.with_accesses(lambda access: access._replace(strides=access.strides[:rank])).body,
            lambda x: Instruction("load", x.dtype, (), Access(next(pending), 0, strides)) if x.op == "fold" else x,
        )
        epilogue = Kernel(sizes, (), body.finish())
        Nest(code, epilogue, self.target, tiling).run({storage: bases[storage] for storage in epilogue.storages})


def _dot(point: Point, strides: Sequence[int]) -> int:
    return sum(map(int.__mul__, point, strides))


def _advance(code: Code, storage: Storage, base: Value, count: Value | int) -> Value:
    return (
        code.offset(base, _IN_MEMORY[storage.dtype], count)
        if base.element == "ptr"
        else code.binary("add", base, count)
    )


def _combine(code: Code, fold: Instruction, a: Value, b: Value) -> Value:
    return maths.apply(code, str(fold.number), (a, b))


class _Tile:
    """Straight-line code for one tile. A value that several points share is computed once."""

    def __init__(self, nest: Nest, bases: Bases, sizes: Point, results: Totals | None = None) -> None:
        self.nest, self.bases, self.sizes, self.results = nest, bases, sizes, results or {}
        self.code, self.body = nest.code, nest.kernel.body
        self.axis, self.lanes = nest.tiling.vector_axis, nest.tiling.lanes
        self._values: dict[tuple[int, Point], Value] = {}

    def _active(self, point: Point) -> int:
        return 1 if self.axis is None else min(self.lanes, self.sizes[self.axis] - point[self.axis])

    def _in_order_of_loads(self) -> list[Point]:
        """Each value of the factor that has more is used up at once, so that only the other's wait in registers."""
        points = list(self.nest.points(self.sizes))
        keys = ([self._key(place, point) for point in points] for place in self.nest.kernel.factors or ())
        streamed = max(keys, key=lambda each: len(set(each)), default=None)
        return [point for _, point in sorted(zip(streamed, points, strict=True))] if streamed else points

    def fold(self, totals: Totals) -> None:
        for point, place in product(self._in_order_of_loads(), self.nest.kernel.folds):
            fold, total, active = self.body[place], totals[place, point], self._active(point)
            term = self.body[fold.args[0]]
            if fold.number == "add" and term.op == "multiply" and fold.dtype == FLOAT32:
                a, b = (self.value(arg, point) for arg in term.args)
                new = self._multiply_add(a, b, total)
            else:
                new = _combine(self.code, fold, total, self.value(fold.args[0], point))
            if self.axis in self.nest.inner_axes and active < self.lanes:
                new = self.code.select(vectors.mask(active, self.lanes), new, total)
            totals[place, point] = new

    def _multiply_add(self, a: Value, b: Value, total: Value) -> Value:
        is_paired = a.element != total.element
        return pairs.multiply_add(self.code, a, b, total) if is_paired else self.code.math("fmuladd", a, b, total)

    def write(self) -> None:
        code, writes = self.code, [self.body[place] for place in self.nest.kernel.writes]
        for point in self.nest.points(self.sizes):
            active = self._active(point)
            values = [(self.value(write.args[0], point), self._address(write, point)) for write in writes]
            for write, (value, address) in zip(writes, values, strict=True):
                if write.op == "accumulate":
                    old = vectors.load(code, address, value.element, self.lanes, active)
                    total = maths.apply(code, "add", (old, value))
                    fresh = code.binary("icmp ne", Value("i64", 0, "%fresh"), 0)
                    value = total if write.row is not None else code.select(fresh, value, total)
                elif is_narrowed(write):
                    value = pairs.rounded(code, value)
                vectors.store(
                    code, address, code.convert("zext", value, "i8") if write.dtype == BOOL else value, active
                )

    def _key(self, place: int, point: Point) -> tuple[int, Point]:
        return place, tuple([point[axis] for axis in self.nest.varying[place]])

    def value(self, place: int, point: Point) -> Value:
        key = self._key(place, point)
        if key not in self._values:
            self._values[key] = self._compute(place, point)
        return self._values[key]

    def _compute(self, place: int, point: Point) -> Value:
        code, each = self.code, self.body[place]
        if each.op == "fold":
            return self.results[place, point]
        if each.op == "literal":
            return literal(float(each.number), maths.IN_REGISTERS[each.dtype], self.lanes)
        if each.op == "cast":
            return maths.cast(code, self.value(each.args[0], point), self.body[each.args[0]].dtype, each.dtype)
        if each.op == "multiply" and self.body[each.args[0]].dtype == pairs.PAIR:
            a, b = (self.value(arg, point) for arg in each.args)
            return pairs.multiply_add(code, a, b, literal(0, "float", self.lanes))
        if each.access is None:
            return maths.apply(code, each.op, [self.value(arg, point) for arg in each.args])
        if each.op == "position":
            first = code.splat(code.convert("trunc", self._start(each.access, point), "i32"), self.lanes)
            return code.binary("add", first, self._lane_offsets(each.access, "i32"))
        if self.nest.tiling.transposed_axis is not None:
            return self._load_block(place, each.access, point, self.nest.tiling.transposed_axis)
        active = self._active(point) if self.axis in self.nest.varying[place] else None
        return self._load(each, self._address(each, point), active)

    def _load(self, each: Instruction, address: Value, active: int | None) -> Value:
        if is_narrowed(each):
            return pairs.load(self.code, each, address, self.lanes, active)
        loaded = vectors.load(self.code, address, _IN_MEMORY[each.dtype], self.lanes, active)
        return self.code.binary("icmp ne", loaded, 0) if each.dtype == BOOL else loaded

    def _load_block(self, place: int, access: Access, point: Point, across: int) -> Value:
        starts = (self._start(access, (*point[:-1], row)) for row in range(self.sizes[-1]))
        rows = [self._load(self.body[place], start, self.sizes[across]) for start in starts]
        for turn, column in enumerate(vectors.transposed(self.code, rows)):
            self._values[self._key(place, (*point[:across], turn, *point[across + 1 :]))] = column
        return self._values[self._key(place, point)]

    def _start(self, access: Access, point: Point) -> Value:
        assert access.storage
        return _advance(
            self.code, access.storage, self.bases[access.storage], access.offset + _dot(point, access.strides)
        )

    def _lane_offsets(self, access: Access, element: str) -> Value:
        stride = 0 if self.axis is None else access.strides[self.axis]
        return vector([lane * stride for lane in range(self.lanes)], element)

    def _address(self, each: Instruction, point: Point) -> Value:
        """One pointer where the lanes are consecutive or all the same, and otherwise one for each lane."""
        assert each.access and each.access.storage
        code, element, start = self.code, _IN_MEMORY[each.access.storage.dtype], self._start(each.access, point)
        if each.row is not None:
            row = self.value(each.row, point)
            if self.axis not in self.nest.varying[each.row]:
                row = code.let("i32", 0, f"extractelement {row}, i32 0")
            start = code.offset(start, element, code.binary("mul", code.convert("sext", row, "i64"), int(each.number)))
        stride = 0 if self.axis is None else each.access.strides[self.axis]
        if stride == 0 or (stride == pairs.unit_of(each) and not start.lanes):
            return start
        return code.offset(start, element, self._lane_offsets(each.access, "i64"))

"""Turns a program into kernels: one for each stored node, with the nodes that are not stored written into it."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product

from nbnn.compiler.exchanges import Exchange, WorkerSum
from nbnn.compiler.indices import Domain, Index, NotLinear, SplitLoop
from nbnn.compiler.kernel import Access, BodyBuilder, Instruction, Kernel
from nbnn.compiler.layout import Home, Homes, strides_like
from nbnn.compiler.loop import Step
from nbnn.compiler.residence import is_unrolled, stored_nodes
from nbnn.compiler.scans import lower_scans, together
from nbnn.graph.dtype import INT32
from nbnn.graph.elementwise import Map
from nbnn.graph.indexing import Gather, ScatterAdd
from nbnn.graph.movement import Assemble, Reshape, View
from nbnn.graph.node import Iota, Node, Scalar, Table, Variable, ancestry, full
from nbnn.graph.products import Contract
from nbnn.graph.program import Assignment, Program
from nbnn.graph.reductions import Reduce
from nbnn.graph.scan import Scan
from nbnn.graph.shapes import Shape, contiguous_strides


def lower(program: Program, plan_body: Callable[[Program], list[Step]]) -> list[Step]:
    """Steps to run in order. A variable that is read is written last, so all reads see its old value."""
    results = [source for assignment in program for source in assignment.sources]
    order = ancestry(results)
    stored = stored_nodes(order, results)
    lowering = _Lowering(Homes(order, program))
    for node in order:
        if isinstance(node.primitive, Scan):
            if node not in lowering.homes.of:
                lowering.kernels.append(lower_scans(together(node, order), lowering, plan_body))
        elif node in stored and not isinstance(node.primitive, Variable | Table):
            lowering.store(node)
    targets = {assignment.target for assignment in program}
    old_values = {node: lowering.snapshot(node) for node in results if node in targets}
    for assignment in program:
        if lowering.homes.of[assignment.value] is not lowering.homes.of[assignment.target]:
            lowering.assign(assignment, old_values)
    return lowering.kernels


class _MustStore(Exception):
    """A view or a reshape cannot be read in place."""

    def __init__(self, node: Node) -> None:
        self.node = node


class _Draft:
    """The body of one kernel, as it is written."""

    def __init__(self, domain: Domain, homes: dict[Node, Home]) -> None:
        self.domain, self.homes = domain, homes
        self.index = domain.index()
        self.body = BodyBuilder()
        self.origins: dict[object, None] = {}
        self._places: dict[tuple[Node, Index], int] = {}

    def access(self, home: Home, index: Index) -> Access:
        return Access(home.storage, *self.domain.combine(zip(index, home.strides, strict=True), home.offset))

    def value(self, node: Node, index: Index) -> int:
        if (node, index) not in self._places:
            home = self.homes.get(node)
            self._places[node, index] = self.load(home, index) if home else self.compute(node, index)
        return self._places[node, index]

    def load(self, home: Home, index: Index) -> int:
        return self.body.add(Instruction("load", home.storage.dtype, (), self.access(home, index)))

    def apply(self, function: str, node: Node, *args: int) -> int:
        return self.body.add(Instruction(function, node.dtype, args))

    def literal(self, value: int) -> int:
        return self.body.add(Instruction("literal", INT32, number=value))

    def compute(self, node: Node, index: Index) -> int:
        self.origins[node.origin] = None
        match node.primitive:
            case Scalar(number):
                return self.body.add(Instruction("literal", node.dtype, number=number))
            case Iota():
                return self.body.add(Instruction("position", INT32, access=Access(None, *index[0])))
            case Map(function):
                return self.apply(function, node, *[self.value(x, index) for x in node.inputs])
            case View() | Reshape():
                return self.value(node.inputs[0], self._source_index(node, index))
            case Reduce(function, axes):
                source = node.inputs[0]
                choices = [
                    [each._replace(offset=tap) for tap in range(source.shape[axis])] if axis in axes else [each]
                    for axis, each in enumerate(index)
                ]
                terms = [self.value(source, point) for point in product(*choices)]
                return reduce(partial(self.apply, function, node), terms)
            case Gather():
                table, indices = node.inputs
                return self._gather(table, self.value(indices, index[: indices.ndim]), index[indices.ndim :])
        raise NotImplementedError(f"{node.primitive} cannot be part of an expression.")

    def _source_index(self, node: Node, index: Index) -> Index:
        if isinstance(node.primitive, View):
            return self.domain.through_view(index, node.primitive)
        source = node.inputs[0]
        try:
            home = self.homes.get(source)
            return self.domain.through_reshape(index, node.shape, source.shape, home.strides if home else None)
        except NotLinear:
            raise _MustStore(node) from None

    def _gather(self, table: Node, row: int, rest: Index) -> int:
        if table not in self.homes:
            raise _MustStore(table)
        home = self.homes[table]
        access = self.access(home, (self.domain.combine(()), *rest))
        return self.body.add(Instruction("load", table.dtype, (row,), access, home.strides[0]))

    def largest_load(self) -> Sequence[int]:
        """The strides of the load that reaches the most elements."""
        loads = [x.access.strides for x in self.body.places if x.op == "load" and x.access and not x.args]
        extents = self.domain.extents
        reach = [math.prod(extent for extent, stride in zip(extents, each, strict=True) if stride) for each in loads]
        return loads[reach.index(max(reach))] if loads else [0] * len(extents)

    def wished_strides(self, shape: Shape) -> Shape:
        """Strides for a result whose axes are the domain's first ones, in the order of the largest load."""
        model = [0] * len(self.domain.shape)
        for axis, stride in zip(self.domain.axes, self.largest_load(), strict=True):
            model[axis] = max(model[axis], abs(stride))
        return strides_like(shape, model[: len(shape)])


class _Lowering:
    def __init__(self, homes: Homes) -> None:
        self.homes = homes
        self.kernels: list[Step] = []

    def store(self, node: Node) -> None:
        match node.primitive:
            case Assemble():
                for index, part in enumerate(node.inputs):
                    if (node, index) not in self.homes.lodged:
                        self.copy(part, partial(self.homes.region, node, index))
            case Contract() as contraction:
                self._contract(node, contraction)
            case Reduce(function, axes) if not is_unrolled(node):
                draft, term = self._draft(node.inputs[0].shape, lambda draft: draft.value(node.inputs[0], draft.index))
                total = draft.body.add(Instruction("fold", node.dtype, (term,), number=function))
                home = self.homes.settle(node, draft.wished_strides(node.shape))
                kept = tuple(0 if axis in axes else stride for axis, stride in enumerate(home.strides))
                self._finish(draft, node, "store", (total,), draft.access(home._replace(strides=kept), draft.index))
            case ScatterAdd():
                self._scatter(node)
            case WorkerSum(offsets):
                home = self.homes.of[node] = self.homes.temporary(node, (1,))
                for part, offset in zip(node.inputs[1:], offsets, strict=True):
                    self.snapshot(part, Home(home.storage, offset, contiguous_strides(part.shape)))
                self.kernels.append(Exchange.of(self.homes.of[node.inputs[0]].storage, home.storage))
            case _:
                self.copy(node, partial(self.homes.settle, node))

    def _draft(self, shape: Shape, write: Callable[[_Draft], int]) -> tuple[_Draft, int]:
        """Write an expression, with more loops or more stored nodes until every index is linear."""
        domain = Domain(shape)
        while True:
            draft = _Draft(domain, self.homes.of)
            try:
                return draft, write(draft)
            except SplitLoop as split:
                domain.split(split.loop, split.extent)
            except _MustStore as stuck:
                self._store_view(stuck.node)

    def _store_view(self, node: Node) -> None:
        """A reshape is its source, stored in C order."""
        source = node.inputs[0] if isinstance(node.primitive, Reshape) else node
        home = self.homes.in_place(node) or self.snapshot(source)._replace(strides=contiguous_strides(node.shape))
        self.homes.of[node] = home

    def snapshot(self, node: Node, given: Home | None = None) -> Home:
        """A copy of a node, by default in a temporary of its own, in C order."""
        home = given or self.homes.temporary(node, contiguous_strides(node.shape))
        self.copy(node, lambda wish: home)
        return home

    def copy(self, node: Node, find_home: Callable[[Shape], Home]) -> None:
        draft, value = self._draft(node.shape, lambda draft: draft.value(node, draft.index))
        home = find_home(draft.wished_strides(node.shape))
        self._finish(draft, node, "store", (value,), draft.access(home, draft.index))

    def _contract(self, node: Node, contraction: Contract) -> None:
        names = (contraction.left, contraction.right)
        sizes = {
            label: size
            for x, own in zip(node.inputs, names, strict=True)
            for label, size in zip(own, x.shape, strict=True)
        }
        axes = list(dict.fromkeys([*contraction.result, *sizes]))

        def write(draft: _Draft) -> int:
            indices = (tuple(draft.index[axes.index(label)] for label in own) for own in names)
            factors = tuple(map(draft.value, node.inputs, indices))
            precision = 0 if contraction.precision == "float32" else contraction.precision
            return draft.body.add(Instruction(contraction.term, node.dtype, factors, number=precision))

        shape = tuple(sizes[label] for label in axes)
        draft, total = self._draft(shape, write)
        if math.prod(shape) > node.size:
            total = draft.body.add(Instruction("fold", node.dtype, (total,), number="add"))
        home = self.homes.settle(node, self.homes.strides_of_product(node, contraction))
        self._finish(draft, node, "store", (total,), draft.access(home, draft.index[: node.ndim]))

    def _scatter(self, node: Node) -> None:
        rows, indices = node.inputs
        home = self.homes.of[node] = self.snapshot(full(node.shape, 0))

        def write(draft: _Draft) -> int:
            draft.value(indices, draft.index[:1])
            return draft.value(rows, draft.index)

        draft, value = self._draft(rows.shape, write)
        access = draft.access(home._replace(strides=(0, *home.strides[1:])), draft.index)
        self._finish(draft, node, "accumulate", (value, draft.value(indices, draft.index[:1])), access, home.strides[0])

    def assign(self, assignment: Assignment, old_values: dict[Node, Home]) -> None:
        target, node, row = assignment.target, assignment.value, assignment.row
        draft = _Draft(Domain(node.shape), self.homes.of | old_values if old_values else self.homes.of)
        home = self.homes.of[target]
        args, row_stride = [draft.value(node, draft.index)], 0
        if row is not None:
            start = draft.apply("maximum", row, draft.value(row, ()), draft.literal(0))
            args.append(draft.apply("minimum", row, start, draft.literal(target.shape[0] - node.shape[0])))
            row_stride = home.strides[0]
        self._finish(draft, node, "store", tuple(args), draft.access(home, draft.index), row_stride)

    def _finish(
        self, draft: _Draft, node: Node, op: str, args: tuple[int, ...], access: Access, row_stride: int = 0
    ) -> None:
        """Outer loops run through the result in the order of memory, and inner loops through the largest load."""
        draft.body.add(Instruction(op, node.dtype, args, access, row_stride))
        read = draft.largest_load()
        loops = [(extent, loop, 1) for loop, extent in enumerate(draft.domain.extents)]
        outer = sorted((each for each in loops if access.strides[each[1]]), key=lambda each: -access.strides[each[1]])
        inner = [each for each in loops if not access.strides[each[1]]]
        if op == "store":
            inner.sort(key=lambda each: -abs(read[each[1]]))
        origins = tuple(origin for origin in draft.origins | {node.origin: None} if origin is not None)
        kernel = Kernel(tuple(draft.domain.extents), (), draft.body.finish(), origins)
        self.kernels.append(kernel.with_axes(outer, inner))

"""A layer's trace, checked to build the same graph as the layer does, at other sizes too."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats.native.traces.recorder import record, working_copy
from nbnn.formats.native.traces.steps import OpsTrace, replay
from nbnn.graph.autodiff import CustomGradient, gradients
from nbnn.graph.branches import LOST_SIZE, Notes, explored
from nbnn.graph.dtype import INT32, is_float
from nbnn.graph.node import Node, Scalar, Table, ancestry, variable
from nbnn.graph.scan import Body, Scan
from nbnn.graph.shapes import BATCH, Shape, is_known, public, unrelated
from nbnn.graph.sizes import free_axis, is_free, minimum
from nbnn.network.layer import Layer
from nbnn.network.trace import Trace, tracing

# The least, an even, a prime, and one that fits any usual window and divides into any usual number of parts.
_TRIED_SIZES = (1, 2, 7, 240)


def ops_trace(layer: Layer, inputs: Sequence[Node], *, training: bool = False, trainable: bool = True) -> OpsTrace:
    """What `layer` computes from such inputs, in public ops. Free sizes stay free.

    Raises FormatError if no trace does the same as the layer, in its outputs, its state, its losses and its gradients.
    """
    twin = working_copy(layer)
    twin._set_common(trainable=trainable)

    def recorded(nodes: Sequence[Node], notes: Notes) -> OpsTrace:
        return record(twin, nodes, training, notes, partial(_is_needless, twin, nodes, training))

    try:
        try:
            trace = recorded(_apart(inputs), notes := Notes())
        except (AssertionError, ValueError):
            # It may insist, in plain ints, that its inputs have sizes in common.
            trace = recorded([variable(x.shape, x.dtype) for x in inputs], notes := Notes())
        landmarks = {size for size in notes.landmarks if 0 < size < 2**31} if notes.conversions else set()
        tried = dict.fromkeys(map(tuple, _known_shapes([x.shape for x in inputs], landmarks)))
        taken = [_compare(twin, trace, inputs, shapes, training, notes) for shapes in tried]
        if notes.conversions and not any(taken):
            raise FormatError(LOST_SIZE)
    except Exception as error:
        cause = str(error) if isinstance(error, FormatError) else f"tracing it raised {type(error).__name__}: {error}"
        raise FormatError(f'{layer.title} "{layer.name}" cannot be written as nbnn.ops: {cause}') from error
    return trace


def _apart(inputs: Sequence[Node]) -> list[Node]:
    """A loaded layer may be called on tensors that have no free size in common, not even the batch."""
    shapes = unrelated([x.shape for x in inputs])
    batches = iter([BATCH, *(free_axis(f"batch {place}", "batch") for place in range(sum(map(len, shapes))))])
    return [
        variable([next(batches) if size == BATCH else size for size in shape], x.dtype)
        for shape, x in zip(shapes, inputs, strict=True)
    ]


def _is_needless(layer: Layer, inputs: Sequence[Node], training: bool, branch: Any) -> bool:
    """Whether both sides build one graph where the test holds, as those of `x[:, :8] if n > 8 else x` do."""
    op, (form, bound) = branch.test.parts
    limited = minimum(form, bound) if op == "le" else bound
    with suppress(ValueError):
        nodes = [variable([limited if size == form else size for size in x.shape], x.dtype) for x in inputs]
        built = _Graphs(layer, nodes, training).built_by
        sides = [partial(replay, each, nodes, layer) for each in (branch.then, branch.otherwise)]
        return explored(lambda: built(sides[0]) == built(sides[1])) is True
    return False


def _known_shapes(shapes: Sequence[Shape], landmarks: set[int]) -> Iterator[list[Shape]]:
    def filled(fill: Callable[[int], int]) -> list[Shape]:
        return [tuple(size if is_known(size) else fill(size) for size in shape) for shape in shapes]

    for size in sorted({*_TRIED_SIZES, *(each + step for each in landmarks for step in (-1, 0, 1))} - {0}):
        yield filled(lambda _, size=size: size)  # type: ignore[misc]
    # Two inputs may have one free size, and yet other lengths.
    for sizes in (count(24, 24), count(2400, -24)):
        yield filled(lambda old, sizes=sizes: 3 if old == BATCH else next(sizes))  # type: ignore[misc]


def _compare(
    layer: Layer, trace: OpsTrace, likes: Sequence[Node], shapes: Sequence[Shape], training: bool, notes: Notes
) -> bool:
    """Whether the layer takes such inputs."""
    inputs = [variable(shape, x.dtype) for shape, x in zip(shapes, likes, strict=True)]
    graphs = _Graphs(layer, inputs, training)
    try:
        expected = graphs.built_by(lambda: working_copy(layer).trace(inputs))
    except Exception:
        return False
    with suppress(ValueError):
        if graphs.built_by(lambda: replay(trace, inputs, layer)) == expected:
            return True
    raise FormatError(
        f"it takes other steps, or other constants, for {' and '.join(str(public(x.shape)) for x in inputs)} than its "
        f"trace does{f', since {LOST_SIZE}' if notes.conversions else '.'} Let build do the same at each call, and "
        "draw random numbers with self.random_uniform or self.random_normal."
    )


class _Graphs:
    """Numbers the nodes of several graphs, so that those which are computed alike get the same number."""

    def __init__(self, layer: Layer, inputs: Sequence[Node], training: bool) -> None:
        self._training, self._key = training, variable((), INT32)
        self._sources = [x for x in (*inputs, *(p.node for p in layer.own_parameters.values())) if is_float(x.dtype)]
        self._seeds: dict[tuple[int, Shape], Node] = {}
        self._numbers: dict[Hashable, int] = {}
        self._bodies: dict[Body, dict[Node, int]] = {}

    def built_by(self, build: Callable[[], list[Node]]) -> Hashable:
        with tracing(Trace(self._training, self._key)) as state:
            outputs = build()
        roots = [*outputs, *state.losses, *state.updates.values(), *self._gradients([*outputs, *state.losses])]
        roots += [each.mask.real for y in outputs for each in state.padding.paddings(y)]
        return tuple(state.updates), self._numbered(roots, {})

    def _numbered(self, roots: Sequence[Node], numbers: dict[Node, int]) -> tuple[int, ...]:
        """`numbers` has those of the nodes that the graph starts at, and gains the rest."""
        for node in ancestry(roots, leaves=numbers):
            if node not in numbers:
                parts = (self._meaning(node), node.shape, node.dtype, *(numbers[x] for x in node.inputs))
                numbers[node] = self._numbers.setdefault(parts, len(self._numbers))
        return tuple(numbers[root] for root in roots)

    def _meaning(self, node: Node) -> Hashable:
        match node.primitive:
            case Table(values):
                return values.dtype, values.tobytes()
            case Scalar(value) if not is_free(value):
                with np.errstate(over="ignore"):  # As text, NaN equals NaN.
                    return Scalar, repr(np.float32(value) if is_float(node.dtype) else value)
            case CustomGradient(_, name):
                return CustomGradient, name  # Its rules show in the gradients.
            case Scan(body, value):
                numbers = self._bodies.setdefault(body, {x: ~place for place, x in enumerate(body.sources)})
                return Scan, body.reverse, len(body.slices), self._numbered([value, *body.following], numbers)
        return node.primitive

    def _gradients(self, outputs: Sequence[Node]) -> list[Node]:
        floats = [y for y in outputs if is_float(y.dtype)]
        seeds = [(y, self._seeds.setdefault((i, y.shape), variable(y.shape))) for i, y in enumerate(floats)]
        try:
            return gradients(seeds, self._sources)
        except (ValueError, NotImplementedError):
            return []  # Some layers are for prediction only.

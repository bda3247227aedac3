"""Follows padded steps through the primitives of a trace, and refuses a primitive that would mix them with real ones.

It knows no op and no layer. `padded_ops.py` has the ops that leave padding out, and so never get this refusal.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

from nbnn.errors import ShapeError
from nbnn.graph.axes import Place, followed, operands, varying_after
from nbnn.graph.build_context import build_context
from nbnn.graph.dtype import BOOL
from nbnn.graph.elementwise import Map, logical_or
from nbnn.graph.indexing import Gather
from nbnn.graph.movement import Assemble, Region, Reshape, View, Walk, broadcast_to, reshape, view
from nbnn.graph.node import Iota, Node, Table, Variable, full, topological
from nbnn.graph.op_listener import listening
from nbnn.graph.operators import Axes
from nbnn.graph.shapes import is_known, public

_POOL_FIRST = "Bring the steps together first: with a mean, a global pooling, attention or a recurrent layer."


class PaddingError(ShapeError):
    """Padding would change a row's result."""

    def __init__(self, problem: str, axis: int | None = None, remedy: str = _POOL_FIRST) -> None:
        super().__init__(
            f"{problem}, so padding would change a row's result.\n{remedy} To count "
            "padded steps as real ones, leave out mask_zero or Masking, or in build use self.with_mask(x, None).",
            axis=axis,
        )


def note_use() -> None:
    """Before a result is made independent of padding. Files of version 1 are read with a refusal in place of that."""
    if build_context().padding == "refused":
        raise PaddingError("works along padded steps")


@dataclass(frozen=True, eq=False)
class Mask:
    real: Node
    """Booleans of (rows, steps)."""
    is_moved: bool = False
    """Whether the steps were cut, reversed or joined, so that they need not lie where another tensor has them."""
    has_gaps: bool = False
    """Whether sequences were joined, which leaves padding between them."""
    is_guessed: bool = False
    """Views do not tell axes of size 1 apart. Such a mask is dropped, and not refused, where it cannot be followed."""
    parts: frozenset["Mask"] = frozenset()
    """Those that it is the union of."""


class Padding(NamedTuple):
    mask: Mask
    rows: Place | None
    """None if the mask has one row."""
    steps: Place

    def shifted(self, axes: int) -> "Padding":
        rows = self.rows and self.rows._replace(axis=self.rows.axis + axes)
        return Padding(self.mask, rows, self.steps._replace(axis=self.steps.axis + axes))

    def spread(self, rank: int, values: Node | None = None) -> Node:
        """The mask, or other values of (rows, ...), arranged to broadcast against the padded node."""
        values = self.mask.real if values is None else values
        places = [(place, axis) for axis, place in enumerate((self.rows, self.steps)) if place is not None]
        places.sort(key=lambda each: (each[0].axis, each[0].outer != 1, each[0].inner == 1))
        shape, narrow, wide = [1] * rank, list[int](), list[int]()
        for place, axis in places:
            narrow += [1, values.shape[axis]]
            wide += [place.outer // shape[place.axis], values.shape[axis]]
            shape[place.axis] = place.outer * values.shape[axis]
            if place.axis not in [later.axis for later, _ in places[places.index((place, axis)) + 1 :]]:
                narrow, wide, shape[place.axis] = [*narrow, 1], [*wide, place.inner], shape[place.axis] * place.inner
        values = values.T if len(places) == 2 and places[0][1] else values
        return reshape(values if narrow == wide else broadcast_to(reshape(values, narrow), wide), shape)


class Facts(NamedTuple):
    paddings: tuple[Padding, ...] = ()
    by_data: frozenset[int] = frozenset()
    """The axes along which the node varies with the inputs."""
    by_place: frozenset[int] = frozenset()
    """Those along which it varies with constants and parameters, as a table of positions does."""

    @property
    def positional(self) -> frozenset[int]:
        return self.by_place - self.by_data


class Fold(NamedTuple):
    """One call of a reduction."""

    op: Any
    x: Node
    axis: Axes
    keepdims: bool
    fixed_length: int | None
    """That of the padded steps which it folds, if the model takes no other."""


class PaddingTracker:
    """What is known about the nodes of one trace. It does nothing until a mask arises."""

    def __init__(self) -> None:
        self.masks: dict[Node, Mask] = {}
        """By their nodes, and by the aliases of those that layers were given."""
        self.left_padding_out: set[Node] = set()
        """The results of the ops that did."""
        self.folds: dict[Node, Fold] = {}
        """By their results, with and without padding."""
        self.unmasked: set[Node] = set()
        """What a layer has said has no mask."""
        self.all_real: set[Node] = set()
        """The masks that saved layers were given for inputs without padding."""
        self._facts: dict[Node, Facts] = {}
        self._unions: dict[frozenset[Mask], Mask] = {}

    def paddings(self, x: object) -> tuple[Padding, ...]:
        return self.facts(x).paddings if self.masks and isinstance(x, Node) else ()

    def along(self, x: object, axes: Sequence[int]) -> list[Padding]:
        return [each for each in self.paddings(x) if each.steps.axis in axes]

    def only(self, x: Node, axis: int) -> Padding | None:
        """The padding along an axis that holds the steps and nothing else."""
        found = self.along(x, [axis])
        return found[0] if len(found) == 1 and found[0].steps.is_alone else None

    def facts(self, x: Node) -> Facts:
        if x not in self._facts:
            with listening(None):
                for node in topological([x], lambda each: () if each in self._facts else operands(each)):
                    if node not in self._facts:
                        self._facts[node] = self._derived(node)
        return self._facts[x]

    def mask(self, real: Node, like: Sequence[Mask] = (), *, is_moved: bool = False, has_gaps: bool = False) -> Mask:
        """A new one, made from those that it is `like`."""
        mask = Mask(
            real,
            is_moved or any(each.is_moved for each in like),
            has_gaps or any(each.has_gaps for each in like),
            real.shape[1] == 1 or (bool(like) and all(each.is_guessed for each in like)),
        )
        self._facts[real], self.masks[real] = Facts((), frozenset({0, 1})), mask
        return mask

    def note(self, x: Node, paddings: Iterable[Padding], like: Facts | None = None) -> Node:
        """Give a node that nothing has used yet these paddings."""
        paddings, like = tuple(paddings), like or Facts((), _wide_axes(x))
        self.masks.update({each.mask.real: each.mask for each in paddings})
        self._facts[x] = Facts(paddings, like.by_data | {each.steps.axis for each in paddings}, like.by_place)
        return x

    def alias(self, x: Node, paddings: Iterable[Padding], like: Facts | None = None) -> Node:
        """The same values with other paddings."""
        return self.note(Node(Reshape(), (x,), x.shape, x.dtype), paddings, like or self.facts(x))

    def without(self, x: Node, dropped: Sequence[Padding]) -> Node:
        return self.alias(x, (each for each in self.paddings(x) if each not in dropped)) if dropped else x

    def bare(self, x: Node) -> Node:
        return self.without(x, self.paddings(x))

    def honoured(self, y: Node) -> Node:
        note_use()
        self.left_padding_out.add(y)
        return y

    def refuse(self, problem: str, x: Node, padding: Padding) -> None:
        if not padding.mask.is_guessed and build_context().padding in ("honoured", "refused"):
            axis = padding.steps.axis
            raise PaddingError(f"{problem} axis {axis} of {public(x.shape)}, which has padded steps", axis)

    def merged(self, paddings: Iterable[Padding]) -> tuple[Padding, ...]:
        """Of tensors that are combined step by step: a step is real if it is so in any."""
        groups: dict[tuple[Place | None, Place], dict[Mask, None]] = {}
        for each in paddings:
            groups.setdefault((each.rows, each.steps), {})[each.mask] = None
        return tuple(Padding(self._union(list(masks)), *places) for places, masks in groups.items())

    def _union(self, masks: Sequence[Mask]) -> Mask:
        parts = frozenset(part for mask in masks for part in mask.parts or [mask])
        if len(masks) > 1 and parts not in self._unions:
            union = self.mask(reduce(logical_or, (each.real for each in masks)), masks)
            self._unions[parts] = self.masks[union.real] = replace(union, parts=parts)
        return self._unions[parts] if len(masks) > 1 else masks[0]

    def _derived(self, node: Node) -> Facts:
        primitive, inputs = node.primitive, [self._facts[x] for x in operands(node)]
        if isinstance(primitive, Variable | Table | Iota):
            is_data = isinstance(primitive, Variable) and primitive.name != "parameter"
            return Facts((), _wide_axes(node)) if is_data else Facts(by_place=_wide_axes(node))
        by_data, by_place = _varying(node, [x.by_data for x in inputs]), _varying(node, [x.by_place for x in inputs])
        # Random numbers are hashes of places, and yet belong to none. What is picked from data, or by it, is data.
        if primitive == Map("xor") or (isinstance(primitive, Gather) and (0 in inputs[0].by_data or inputs[1].by_data)):
            by_data |= by_place
        if isinstance(primitive, Assemble):
            paddings = self._assembled(node, primitive, inputs)
        else:
            carried = (self._carried(node, index, each) for index, x in enumerate(inputs) for each in x.paddings)
            paddings = self.merged(filter(None, carried))
        if paddings and len(inputs) > 1:
            positional = _varying(node, [x.positional for x in inputs])
            for each in paddings:
                if each.steps.axis in positional and not (isinstance(primitive, Assemble) and each.mask.has_gaps):
                    self.refuse("has a weight or a constant for each place along", node, each)
        return Facts(paddings, by_data | {each.steps.axis for each in paddings}, by_place)

    def _carried(self, node: Node, index: int, padding: Padding) -> Padding | None:
        source, (mask, rows, steps) = node.inputs[index], padding
        new_rows = rows and followed(node, index, rows)
        new_steps = (
            _guessed(node, index, padding, new_rows) if mask.real.shape[1] == 1 else followed(node, index, steps)
        )
        if isinstance(node.primitive, View):
            return self._viewed(node, node.primitive, padding, new_rows, new_steps)
        if new_steps is None or (rows and not new_rows and isinstance(node.primitive, Reshape | Gather)):
            # Where the steps are taken for more rows, a layer may gather each one's elements from all.
            if not (isinstance(node.primitive, Gather) and rows and rows.axis == steps.axis):
                self.refuse("mixes the elements along", source, padding)
            return None
        if rows and not new_rows:
            mask = self.mask(mask.real.max(0, keepdims=True) > 0, [mask])
        return Padding(mask, new_rows, new_steps)

    def _viewed(self, node: Node, cut: View, padding: Padding, *places: Place | None) -> Padding | None:
        """The mask is cut as its node is. Which steps a slice takes would depend on the padding."""
        source, mask, (rows, steps) = node.inputs[0], padding.mask, places
        shape, walks, starts = list(mask.real.shape), [Walk(0, 1), Walk(1, 1)], [0, 0]
        for axis, (old, new) in enumerate(zip(padding[1:], places, strict=True)):
            if old is None or shape[axis] == 1:
                continue
            whole, start = source.shape[old.axis], cut.starts[old.axis]
            size, step = (node.shape[new.axis], cut.walks[new.axis].step) if new else (1, 0)
            # A broadcast takes two free sizes for equal.
            keeps_all = size == whole or not (is_known(size) or is_known(whole - size))
            if keeps_all and (start, step) == (0, 1):
                continue
            is_window = len(varying_after(node, 0, old.axis)) > 1
            if is_window or not old.is_alone or (axis and not (keeps_all and step == -1)):
                self.refuse("slides or cuts along", source, padding)
                if is_window or not old.is_alone:
                    return None
            shape[axis], walks[axis], starts[axis] = size, Walk(axis, step), start
        if steps is None and node.ndim == source.ndim and node.shape[padding.steps.axis] == 1:
            steps = padding.steps
        if steps is None:
            return None
        real = view(mask.real, shape, walks, starts)
        is_moved = (walks[1], shape[1]) != (Walk(1, 1), mask.real.shape[1])
        return Padding(mask if real is mask.real else self.mask(real, [mask], is_moved=is_moved), rows, steps)

    def _assembled(self, node: Node, assembly: Assemble, inputs: Sequence[Facts]) -> tuple[Padding, ...]:
        """Masks are joined as their nodes are. What is added along the steps is real."""
        paddings: list[Padding] = []
        grown = [any(x.shape[axis] != size for x in node.inputs) for axis, size in enumerate(node.shape)]
        if assembly.fill is None:  # On the other axes, free sizes may differ in name only.
            grown = [any(each.starts[axis] != 0 for each in assembly.regions) for axis in range(node.ndim)]
        for rows, steps in dict.fromkeys(each[1:] for x in inputs for each in x.paddings):
            masks = [next((each.mask for each in x.paddings if each[1:] == (rows, steps)), None) for x in inputs]
            known = [each for each in masks if each is not None]
            if rows is None and len({*masks}) > 1 and node.inputs[0].shape[first := int(steps.axis == 0)] == 1:
                rows = Place(first) if grown[first] else None  # A batch of one row.
            joined = [(axis, place) for axis, place in enumerate((rows, steps)) if place and grown[place.axis]]
            if not joined:
                paddings += [Padding(each, rows, steps) for each in known]
                continue
            if not all(
                place.is_alone and each.steps[place.axis] == 1 for _, place in joined for each in assembly.regions
            ):
                self.refuse("spaces or joins along", node.inputs[0], Padding(known[0], rows, steps))
                continue
            if assembly.fill is not None and build_context().padding == "mixed":
                continue

            def pair(
                sizes: Sequence[int], others: Sequence[int], joined: list[tuple[int, Place]] = joined
            ) -> tuple[int, ...]:
                return tuple(
                    sizes[dict(joined)[axis].axis] if axis in dict(joined) else others[axis] for axis in (0, 1)
                )

            usual = known[0].real.shape
            parts = [
                broadcast_to(full((), True, BOOL) if mask is None else mask.real, pair(x.shape, usual))
                for x, mask in zip(node.inputs, masks, strict=True)
            ]
            regions = tuple(Region(pair(each.starts, (0, 0)), (1, 1)) for each in assembly.regions)
            real = Node(Assemble(regions, None if assembly.fill is None else 1), parts, pair(node.shape, usual), BOOL)
            mask = self.mask(real, known, is_moved=grown[steps.axis], has_gaps=grown[steps.axis])
            paddings.append(Padding(mask, rows, steps))
        return self.merged(paddings)


def _varying(node: Node, of_inputs: Sequence[frozenset[int]]) -> frozenset[int]:
    return frozenset(
        new for index, axes in enumerate(of_inputs) for old in axes for new in varying_after(node, index, old)
    )


def _wide_axes(x: Node) -> frozenset[int]:
    return frozenset(axis for axis, size in enumerate(x.shape) if size != 1)


def _guessed(node: Node, index: int, padding: Padding, rows: Place | None) -> Place | None:
    """Where a single step goes: it stays, or else moves to the nearest axis of size 1. A broadcast ends it."""
    source, steps = node.inputs[index], padding.steps
    if not isinstance(node.primitive, View | Reshape):
        return followed(node, index, steps)
    if node.size != source.size and node.ndim == source.ndim and node.shape[steps.axis] != 1:
        return None
    single = [axis for axis, size in enumerate(node.shape) if size == 1 and (axis or rows or not steps.axis)]
    return Place(min(single, key=lambda axis: abs(axis - steps.axis))) if single else None

"""Where the rows of a batch lie in a node, and how one worker's part of a node follows from parts of its inputs."""

import math
from dataclasses import replace
from typing import NamedTuple, Self

from nbnn.graph.autodiff import CustomGradient
from nbnn.graph.axes import Place, followed
from nbnn.graph.elementwise import Map
from nbnn.graph.indexing import Gather, ScatterAdd
from nbnn.graph.movement import Assemble, Reshape, View, reshape
from nbnn.graph.node import Node, Primitive, Scalar, arange
from nbnn.graph.products import Contract
from nbnn.graph.reductions import Reduce
from nbnn.graph.shapes import Shape


class Cut(NamedTuple):
    """The axis is (any, rows, inner) in C order. A worker's part has its own rows in the place of all."""

    axis: int
    inner: int = 1


class Share(NamedTuple):
    """One worker's rows of a batch."""

    rows: int
    start: int
    own: int
    is_idle: bool
    """With fewer rows than workers, those left over go through the first row, and add nothing to any sum."""

    @classmethod
    def of(cls, rows: int, rank: int, workers: int) -> Self:
        least, longer = divmod(rows, workers)
        count = least + (rank < longer)
        return cls(rows, (rank * least + min(rank, longer)) * bool(count), max(count, 1), not count)

    def shape(self, whole: Shape, cut: Cut) -> Shape:
        return self._shrunk(whole, cut.axis)

    def _shrunk(self, sizes: tuple[int, ...], axis: int) -> tuple[int, ...]:
        return (*sizes[:axis], sizes[axis] // self.rows * self.own, *sizes[axis + 1 :])

    def around_rows(self, whole: Shape, cut: Cut) -> tuple[int, int]:
        """How many elements lie before and after the rows, in C order."""
        after = cut.inner * math.prod(whole[cut.axis + 1 :])
        return math.prod(whole) // (self.rows * after), after

    def sliced(self, x: Node, cut: Cut) -> Node:
        before, after = self.around_rows(x.shape, cut)
        rows = reshape(x, (before, self.rows, after))[:, self.start : self.start + self.own]
        return reshape(rows, self.shape(x.shape, cut))

    def counted(self, size: int, cut: Cut) -> Node:
        """Its part of 0, 1, 2, ... Random numbers are hashes of those, so dropout is that of one machine."""
        period, own = self.rows * cut.inner, arange(self.own * cut.inner) + self.start * cut.inner
        return own if size == period else reshape(arange(size // period)[:, None] * period + own, -1)

    def primitive(self, node: Node, cuts: list[Cut | None]) -> Primitive:
        """For inputs that are cut like that."""
        match node.primitive, cuts:
            case View(starts) as view, [Cut(axis)]:
                return replace(view, starts=self._shrunk(starts, axis))
            case Assemble(regions) as whole, [Cut(axis), *_]:
                return replace(whole, regions=tuple(x._replace(starts=self._shrunk(x.starts, axis)) for x in regions))
        return node.primitive

    def cut_after(self, node: Node, index: int, cut: Cut) -> Cut | None:
        """The cut of a node that takes just that part of an input."""
        outer = node.inputs[index].shape[cut.axis] // (self.rows * cut.inner)
        place = followed(node, index, Place(cut.axis, outer, cut.inner))
        found = cut if isinstance(node.primitive, ScatterAdd) else place and Cut(place.axis, place.inner)
        if found is None or node.shape[found.axis] % (self.rows * found.inner):
            return None
        cuts = self.cuts_before(node, found)
        return found if cuts and cuts[index] == cut else None

    def cuts_before(self, node: Node, cut: Cut) -> list[Cut | None] | None:
        """For that part of a node, the part of each input, or None for all of it. None if the node mixes rows."""
        axis, inner = cut
        period = self.rows * inner
        match node.primitive:
            case Scalar() | Map() | CustomGradient() | Reduce():
                return [cut] * len(node.inputs)
            case Contract(left, right, result):
                return self.along_label(result[axis], inner, left, right)
            case View(_, walks) if not walks[axis].step:
                return [None]
            case View(starts, walks):
                along, step = walks[axis]
                is_alone = sum(bool(each.step) and each.axis == along for each in walks) == 1
                if is_alone and step == 1 and not (starts[along] % period or node.inputs[0].shape[along] % period):
                    return [Cut(along, inner)]
            case Reshape():
                after, source = self.around_rows(node.shape, cut)[1], node.inputs[0].shape
                for along in reversed(range(len(source))):
                    if source[along] % (self.rows * after) == 0:
                        return [Cut(along, after)]
                    after, rest = divmod(after, source[along])
                    if rest:
                        break
            case Assemble(regions):
                parts = zip(regions, node.inputs, strict=True)
                if all(
                    at.steps[axis] == 1 and not (at.starts[axis] % period or x.shape[axis] % period) for at, x in parts
                ):
                    return [cut] * len(regions)
            case Gather():
                rank = node.inputs[1].ndim
                return [None, cut] if axis < rank else [Cut(axis - rank + 1, inner), None]
            case ScatterAdd() if axis:
                return [cut, None]
        return None

    @staticmethod
    def along_label(label: str, inner: int, *factors: tuple[str, ...]) -> list[Cut | None]:
        return [Cut(labels.index(label), inner) if label in labels else None for labels in factors]

"""Turns a pass of attention into kernels that each compute the scores for themselves, and fold them along one axis.

Scores are computed more often than on a CPU, since a block has no room for whole rows. In return no sum is shared
between blocks, and neither memory nor the order of a sum depends on the card.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nbnn.backends.cuda.card import Card, Form
from nbnn.backends.cuda.tensor_cores import precision_of
from nbnn.compiler.kernel import Access, BodyBuilder, Instruction, Kernel, Storage
from nbnn.compiler.narrowing import is_narrowed, storage_of
from nbnn.compiler.score_matrices import Pass
from nbnn.compiler.score_parts import Part
from nbnn.graph.dtype import BFLOAT16, FLOAT32

# With fewer for each multiprocessor, the few matrices of a pass stay in the second-level cache. An estimate.
_LEAST_SCORES = 2**15
# Each product and each fold holds a tile in registers.
_MOST_PRODUCTS, _MOST_FOLDS = 2, 2


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoreFold(Kernel):
    """It does the work of `part`. Its own loops and body only tell how much work that is, and what it touches."""

    part: Part
    element: Kernel
    """What is computed at each element of the matrix. Its folds stand for the results of `products`, in order."""
    products: Sequence[Part]
    terms: Sequence[int]
    """The places in `element` of what each fold of the part takes, or of its factor if it is a product."""
    reach: Access | None

    def coalesced(self, first: int = 0) -> Kernel:
        return self


def has_features(part: Part) -> bool:
    return len(part.axes) < len(part.kernel.extents)


def swept_axes(part: Part) -> tuple[int, int]:
    """Of the axes of the queries and the keys, the one that it keeps and the one that it folds."""
    *_, query, key = part.axes
    return (key, query) if part.sums_queries else (query, key)


def can_fold(parts: Sequence[Part], scores: set[Storage], card: Card) -> bool:
    """Whether the matrix is large, and all its kernels are of the kinds that fit in tiles."""
    products = [part for part in parts if has_features(part) and not _folds_matrix(part)]
    of_products: set[Storage] = set()
    for part in parts:
        if part not in products and of_products.isdisjoint(part.kernel.read_storages):
            return False
        of_products |= scores.intersection(part.kernel.written_storages)
    return (
        math.prod(parts[0].extents) >= _LEAST_SCORES * card.multiprocessors
        and len(products) <= _MOST_PRODUCTS
        # They share one layout, and must give the same bits in every kernel.
        and len({precision_of(part.kernel) for part in products}) == 1
        and all(_fits(part, scores) for part in parts)
        and card.allows(Form.LARGE_TILES)
        and card.allows(Form.ATTENTION)
    )


def _folds_matrix(part: Part) -> bool:
    return part.sums_queries or part.folds_keys


def _fits(part: Part, scores: set[Storage]) -> bool:
    kernel, (own, swept) = part.kernel, swept_axes(part)
    if any(kernel.body[fold].dtype != FLOAT32 for fold in kernel.folds):
        return False
    if _folds_matrix(part):
        finishing = (kernel.body[place].access for place in kernel.epilogue)
        ends_on_scores = any(each and each.storage in scores for each in finishing)
        if len(kernel.inner) > 1 or len(kernel.folds) > _MOST_FOLDS or ends_on_scores:
            return False
    elif not scores.issuperset(kernel.written_storages):
        return False
    if not has_features(part):
        return True
    others = [x for place in kernel.factors or () if (x := kernel.body[place].access) and x.storage not in scores]
    moves = sorted((bool(each.strides[own]), bool(each.strides[swept])) for each in others)
    return moves == [(False, True)] + [(True, False)] * (not _folds_matrix(part))


def in_score_folds(whole: Pass) -> list[Kernel]:
    writers = {each: part for part in whole.parts for each in part.kernel.written_storages if each in whole.scores}
    return [_score_fold(part, writers, whole.reach) for part in whole.parts if _folds_matrix(part)]


def _score_fold(part: Part, writers: Mapping[Storage, Part], reach: Access | None) -> ScoreFold:
    kernel, element = part.kernel, _Element(writers)
    if has_features(part):
        wanted = [x for x in kernel.factors or () if (access := kernel.body[x].access) and access.storage in writers]
    else:
        wanted = [kernel.body[fold].args[0] for fold in kernel.folds]
    terms = [element.value(part, place) for place in wanted]
    computing = Kernel(part.extents, (), tuple(element.body.places))

    factors = (x.kernel.body[place].access for x in element.products for place in x.kernel.summands)
    read = [*kernel.read_storages, *computing.read_storages, *(x.storage for x in (*factors, reach) if x)]
    uses = [("load", each) for each in dict.fromkeys(read) if each and each not in writers]
    uses += [("store", each) for each in kernel.written_storages]
    work = math.prod(kernel.extents) + sum(math.prod(each.kernel.extents) for each in element.products)
    body = tuple(Instruction(op, each.dtype, (), Access(each, 0, (0,))) for op, each in uses)
    return ScoreFold(
        (work,),
        (),
        body,
        kernel.origins,
        part=part,
        element=computing,
        products=element.products,
        terms=terms,
        reach=reach,
    )


class _Element:
    """Writes the parts that make scores into those that read them."""

    def __init__(self, writers: Mapping[Storage, Part]) -> None:
        self.body, self.products = BodyBuilder(), list[Part]()
        self._writers, self._places = writers, dict[tuple[Kernel, int], int]()

    def value(self, part: Part, wanted: int) -> int:
        for place in part.kernel.needed_for([wanted]):
            if (part.kernel, place) not in self._places:
                self._places[part.kernel, place] = self._added(part, part.kernel.body[place])
        return self._places[part.kernel, wanted]

    def _added(self, part: Part, each: Instruction) -> int:
        if each.op == "fold":
            self.products.append(part)
            return self.body.add(Instruction("fold", each.dtype, number=len(self.products)))
        if (storage := storage_of(each)) and storage in self._writers:
            return self._score(storage)
        each = each.on(tuple(self._places[part.kernel, arg] for arg in each.args))
        return self.body.add(each.at(part.along_matrix(each.access)) if each.access else each)

    def _score(self, storage: Storage) -> int:
        writer = self._writers[storage]
        write = next(x for x in writer.kernel.body if x.writes and storage_of(x) is storage)
        place = self.value(writer, write.args[0])
        # A store in 16 bits would have rounded it.
        for dtype in (BFLOAT16, FLOAT32) if is_narrowed(write) else ():
            place = self.body.add(Instruction("cast", dtype, (place,)))
        return place

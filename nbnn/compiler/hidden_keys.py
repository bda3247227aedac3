"""Finds, as a program runs, the keys at the end of each row of scores that a mask hides, as a causal one does.

The mask is the softmax's input with all scores set to 0. So it may be made of positions, padding, tables or inputs,
and be added or chosen with `where`. A row that is hidden everywhere keeps all its keys, and with them its result.
"""

from collections.abc import Hashable, Sequence

from nbnn.compiler.kernel import Access, BodyBuilder, Instruction, Kernel, Storage
from nbnn.compiler.score_parts import Part
from nbnn.graph.dtype import BOOL, FLOAT32, INT32
from nbnn.graph.shapes import contiguous_strides

# A key is hidden if the mask puts it so far under another. Scores do make up for 1e9, as in the squared distances
# between unscaled rows, but one that made up for this could not be squared.
_HIDING_GAP = 1e20
# For the functions that may stand between scores and softmax: the arguments that may depend on scores.
_GENTLE = dict.fromkeys(("add", "subtract", "multiply", "maximum", "minimum", "negative", "tanh", "cast"), (0, 1))
_GENTLE |= {"divide": (0,), "where": (1, 2)}  # type: ignore[dict-item]


def reach_of_rows(
    parts: Sequence[Part], scores: set[Storage], known: dict[Hashable, list[Kernel]]
) -> tuple[list[Kernel], Access | None]:
    """Kernels that count each row's keys up to the last one that matters, and where they put the counts.

    There are none unless the parts give the same results without the hidden keys. `known` keeps them for equal masks.
    """
    body, folds = _as_one_expression(parts, scores)
    peak = next((fold for fold in folds if body[fold].number == "maximum"), None)
    if peak is None or any(x.writes and x.access and x.access.strides[-2] and x.access.strides[-1] for x in body):
        return [], None
    zeros = _zeros(body, peak)
    if not all(body[fold].number == "add" and body[fold].args[0] in zeros for fold in folds if fold != peak):
        return [], None
    mask, extents = _mask(body, body[peak].args[0]), parts[0].extents
    moves = [any(x.access and x.access.strides[axis] for x in mask) for axis in range(len(extents))]
    if not moves[-1]:
        return [], None
    rows = [extent if moving else 1 for extent, moving in zip(extents[:-1], moves, strict=False)]
    size, *dense = contiguous_strides([1, *rows])
    strides = tuple(stride * moving for stride, moving in zip(dense, moves, strict=False))
    if (key := (mask, *rows, extents[-1])) not in known:
        known[key] = _measuring(mask, (*rows, extents[-1]), size, (*strides, 0))
    return known[key], Access(known[key][-1].written_storages[0], 0, strides)


def _as_one_expression(parts: Sequence[Part], scores: set[Storage]) -> tuple[list[Instruction], list[int]]:
    """What is computed at one element of the matrix, and the places of the folds over queries or keys."""
    body, folds = BodyBuilder(), []
    stored: dict[Storage | None, int] = {}
    for part in parts:

        def rewrite(each: Instruction, part: Part = part) -> Instruction | int:
            if each.op == "fold" and (part.sums_queries or part.folds_keys):
                folds.append(body.add(each))
            elif each.op == "fold":
                return Instruction("score", each.dtype, number=len(body.places))
            elif each.access and each.access.storage in scores:
                return stored.setdefault(each.access.storage, each.args[0] if each.writes else -1)
            return each.at(part.along_matrix(each.access)) if each.access else each

        body.extend(part.kernel.body, rewrite)
    return list(body.places), folds


def _zeros(body: Sequence[Instruction], peak: int) -> set[int]:
    """The places that are 0 or false at a hidden key: exp(logit - peak), and what is in proportion to that."""
    homes = {x.access for x in body if x.op == "store" and x.args == (peak,)}
    peaks = [place for place, x in enumerate(body) if x.op == "load" and not x.args and x.access in homes]
    shifted = {Instruction("subtract", FLOAT32, (body[peak].args[0], each)) for each in peaks}
    zeros: set[int] = set()
    for place, (op, _, args, _, number) in enumerate(body):
        are_zero = [arg in zeros for arg in args]
        if (
            (op == "literal" and number == 0)
            or (op == "exp" and body[args[0]] in shifted)
            or (op in ("multiply", "negative", "cast") and any(are_zero))
            or (op in ("add", "subtract", "not_equal") and all(are_zero))
            or (op == "divide" and are_zero[0])
            or (op == "where" and are_zero[2] and any(are_zero[:2]))
        ):
            zeros.add(place)
    return zeros


def _mask(body: Sequence[Instruction], logit: int) -> tuple[Instruction, ...]:
    """A body that ends with the logit at scores of 0. It is empty if scores could bring a hidden key back."""
    needed = Kernel((), (), tuple(body)).needed_for([logit])
    mask, moved, scored = BodyBuilder(), dict[int, int](), set()
    for place in needed:
        each = body[place]
        from_scores = {number for number, arg in enumerate(each.args) if arg in scored}
        if each.op == "fold" or not from_scores.issubset(_GENTLE.get(each.op, ())):
            return ()
        if from_scores or each.op == "score":
            scored.add(place)
        zero = Instruction("literal", each.dtype)
        moved[place] = mask.add(zero if each.op == "score" else each.on(tuple(moved[arg] for arg in each.args)))
    return tuple(mask.places)[: moved[logit] + 1]


def _measuring(
    mask: tuple[Instruction, ...], extents: tuple[int, ...], size: int, strides: tuple[int, ...]
) -> list[Kernel]:
    floors, counts = (Access(Storage(size, dtype), 0, strides) for dtype in (FLOAT32, INT32))
    first, second, value = BodyBuilder(mask), BodyBuilder(mask), len(mask) - 1

    highest = first.add(Instruction("fold", FLOAT32, (value,), number="maximum"))
    gap = first.add(Instruction("literal", FLOAT32, number=_HIDING_GAP))
    first.add(Instruction("store", FLOAT32, (first.add(Instruction("subtract", FLOAT32, (highest, gap))),), floors))

    hidden = second.add(Instruction("less", BOOL, (value, second.add(Instruction("load", FLOAT32, (), floors)))))
    count = second.add(Instruction("position", INT32, access=Access(None, 1, (*[0] * len(extents[1:]), 1))))
    seen = second.add(Instruction("where", INT32, (hidden, second.add(Instruction("literal", INT32)), count)))
    second.add(
        Instruction("store", INT32, (second.add(Instruction("fold", INT32, (seen,), number="maximum")),), counts)
    )

    *outer, inner = ((extent, axis, 1) for axis, extent in enumerate(extents))
    return [Kernel(extents, (), body.finish()).with_axes(outer, [inner]) for body in (first, second)]

"""Gathers the calls of one model into modules, units, repeats, blocks and stretches."""

import math
from collections.abc import Hashable, Sequence
from itertools import groupby, pairwise, takewhile

from nbnn.graph.sizes import stand_in
from nbnn.network.tensor import Call
from nbnn.views.graph.captions import TIMES, caption, merge_sign
from nbnn.views.graph.parts import Part, PartKind
from nbnn.views.graph.repeats import Repeat, find_repeats
from nbnn.views.graph.row import Row

# In a shorter model, each layer is what the reader wants to see.
_LEAST_GROUPED = 10
# A shorter repeat in one branch of a block would only break that block up.
_LEAST_IN_BRANCH_REPEAT = 30
_LEAST_IN_BLOCK = 8
_LONG_MODEL = 60
_MOST_SIDE_BY_SIDE = 100
_MOST_IN_STRETCH = 50
_AFTER_A_CONVOLUTION = ("normalization", "activation")


def grouped(parts: Sequence[Part], inputs: Sequence[Part] = ()) -> list[Part]:
    """`parts` are the calls of one model, in graph order."""
    if len(parts) >= _LEAST_GROUPED:
        parts = _in_modules(list(parts), 0, is_long=len(parts) > _LONG_MODEL)
    return few_enough([*inputs, *parts])


def _in_modules(parts: list[Part], depth: int, *, is_long: bool) -> list[Part]:
    """A name such as `encoder.layer.0.query` is a path of modules. These all have the first `depth` in common."""

    def module(part: Part) -> str:
        path = part.name.split(".")[:-1]
        return ".".join(path[: depth + 1]) if len(path) > depth else ""

    row: list[Part] = []
    for name, members in groupby(_together(parts, list(map(module, parts))), module):
        run = list(members)
        inside = _in_modules(run, depth + 1, is_long=False) if name else run
        row += [group("module", name, few_enough(inside))] if name and inside[1:] else inside
    return _repeats_and_blocks(Row(_in_units(row)), is_long=is_long and len(row) > _MOST_IN_STRETCH)


def _together(parts: list[Part], modules: list[str]) -> list[Part]:
    """What a module needs from outside comes in graph order where it is first used. It goes before that module."""
    if not any(modules):
        return parts
    sources, order = Row(parts).sources, list(range(len(parts)))
    for name in filter(None, dict.fromkeys(modules)):
        own = [at for at, place in enumerate(order) if modules[place] == name]
        span, later = order[own[0] : own[-1] + 1], set[int]()
        for place in span:
            if modules[place] == name or not later.isdisjoint(sources[place]):
                later.add(place)
        order[own[0] : own[-1] + 1] = sorted(span, key=later.__contains__)
    return [parts[place] for place in order]


def _in_units(parts: list[Part]) -> list[Part]:
    """A convolution with its norm and its activation."""
    runs: list[list[Part]] = []
    for place, (part, sources) in enumerate(zip(parts, Row(parts).sources, strict=True)):
        follows = runs and sources == [place - 1] and _family(runs[-1][0]) == "convolution"
        if follows and _family(part) in _AFTER_A_CONVOLUTION:
            runs[-1].append(part)
        else:
            runs.append([part])
    return [group("unit", run[0].name, run) if run[1:] else run[0] for run in runs]


def _family(part: Part) -> str | None:
    return part.call.layer.family if part.call else None


def _repeats_and_blocks(row: Row, *, is_long: bool) -> list[Part]:
    parts, crossing = row.parts, row.crossing

    def awkwardness(place: int) -> tuple[int, bool]:
        return crossing[place], not row.calls[place][0].layer.count_params()

    def between(start: int, stop: int) -> list[Part]:
        if not is_long or start == stop:
            return parts[start:stop]
        cuts = [start, *(place for place in range(start + 1, stop) if crossing[place] <= 1), stop]
        runs = (parts[first:last] for first, last in pairwise(cuts))
        return [each for run in runs for each in ([_block(run)] if _is_block(run) else run)]

    result: list[Part] = []
    done = 0
    for repeat in find_repeats([_token(row, place) for place in range(len(parts))], awkwardness):
        in_branch = is_long and crossing[repeat.start] > 1
        if _count(parts[repeat.start : repeat.stop]) >= (_LEAST_IN_BRANCH_REPEAT if in_branch else _LEAST_GROUPED):
            result += [*between(done, repeat.start), _repeat(parts, repeat)]
            done = repeat.stop
    return [*result, *between(done, len(parts))]


def _is_block(parts: Sequence[Part]) -> bool:
    """One whose maps shrink and grow again is a U, whose skips are what the reader wants to see."""
    ends = (y for part in parts for call in part.calls() for y in call.outputs if y.ndim > 3)
    heights = [height for y in ends if (height := stand_in(y.node.shape[2])) > 1] or [1]
    return len(parts) > 1 and _count(parts) >= _LEAST_IN_BLOCK and 2 * min(heights) > heights[-1]


def _count(parts: Sequence[Part]) -> int:
    return sum(len(part.calls()) for part in parts)


def _token(row: Row, place: int) -> Hashable:
    """Equal for parts that look alike and are wired alike. An input repeats nothing."""
    if row.calls[place][0].layer.is_input:
        return row.parts[place]
    looks = tuple(map(_look, row.calls[place]))
    # All the modules of a stack read one mask, which is further from each.
    return looks, row.parts[place].kind == "module" or tuple(place - source for source in row.sources[place])


def _look(call: Call) -> Hashable:
    inside = call.layer.count_params() if call.layer.wiring is not None else None
    return caption(call.layer), call.layer.trainable, inside, *(y.shape for y in call.outputs)


def _repeat(parts: Sequence[Part], repeat: Repeat) -> Part:
    if repeat.period == 1:
        turns = list(parts[repeat.start : repeat.stop])
    else:
        turns = [_block(parts[at : at + repeat.period]) for at in range(repeat.start, repeat.stop, repeat.period)]
    first = turns[0]
    if first.kind in ("layer", "unit"):
        what = first.calls()[0].layer.title
    else:
        what = first.name.rpartition(".")[0] if first.kind == "module" else ""
    return group("repeat", f"{what or _sort_of_block(first.leaves())} {TIMES} {repeat.times:,}", few_enough(turns))


def _block(parts: Sequence[Part]) -> Part:
    leaves = [leaf for part in parts for leaf in part.leaves()]
    return group("block", _common_stem(leaves) or _sort_of_block(leaves), few_enough(list(parts)))


def _common_stem(leaves: Sequence[Part]) -> str:
    # MXNet names the layers that arithmetic makes such as "_plus0", whichever block they are in.
    words = zip(*(part.name.split("_")[:-1] for part in leaves if not part.name.startswith("_")), strict=False)
    return "_".join(each[0] for each in takewhile(lambda each: len(set(each)) == 1, words))


def _sort_of_block(leaves: Sequence[Part]) -> str:
    found = {*map(_family, leaves), *(merge_sign(leaf.call) for leaf in leaves if leaf.call)}
    words = {"attention": "attention", "recurrent": "recurrent", "+": "residual", "a|b": "branching"}
    words |= {"convolution": "convolution", "dense": "dense"}
    return next((f"{word} block" for mark, word in words.items() if mark in found), "block")


def few_enough(parts: list[Part]) -> list[Part]:
    """Where nothing repeats, stretches of even length keep the picture small."""
    while len(parts) > _MOST_SIDE_BY_SIDE:
        parts = in_stretches(parts, max(math.isqrt(len(parts)), math.ceil(len(parts) / _MOST_IN_STRETCH)))
    return parts


def in_stretches(parts: list[Part], count: int) -> list[Part]:
    """Each cut is near its even place, where the fewest tensors cross."""
    crossing, leeway = Row(parts).crossing, len(parts) // count // 3
    even = (len(parts) * each // count for each in range(1, count))
    cuts = [min(range(at - leeway, at + leeway + 1), key=lambda cut: (crossing[cut], abs(cut - at))) for at in even]
    runs = (parts[start:stop] for start, stop in pairwise([0, *cuts, len(parts)]))
    return [group("stretch", _span(run), few_enough(run)) if run[1:] else run[0] for run in runs]


def _span(parts: list[Part]) -> str:
    """From the first layer with weights to the last, since those have the telling names."""
    leaves = [leaf for part in parts for leaf in part.leaves()]
    weighty = [leaf for leaf in leaves if leaf.call and leaf.call.layer.own_parameters]
    first, *_, last = weighty if weighty[1:] else leaves
    return f"{first.name} … {last.name}"


def group(kind: PartKind, name: str, parts: list[Part]) -> Part:
    return Part(f"{kind}:{parts[0].key}", kind, name).adopt(parts)

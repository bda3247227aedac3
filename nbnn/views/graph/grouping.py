"""Gathers the calls of one model into repeats, blocks and stretches.

Each group is a run of neighbours in graph order, so folding it can never close a cycle.
"""

import math
from collections.abc import Hashable, Sequence
from itertools import accumulate, pairwise, takewhile

from nbnn.network.layer import Layer
from nbnn.network.tensor import Call
from nbnn.views.graph.captions import TIMES, caption
from nbnn.views.graph.parts import Part, PartKind
from nbnn.views.graph.repeats import Repeat, find_repeats

_LEAST_IN_REPEAT = 10
# A shorter repeat in one branch of a block would only break that block up.
_LEAST_IN_BRANCH_REPEAT = 30
_LEAST_IN_BLOCK = 8
# In a shorter model, branches are what the reader wants to see.
_LONG_MODEL = 60
_MOST_SIDE_BY_SIDE = 100
_MOST_IN_STRETCH = 50


def grouped(parts: Sequence[Part], inputs: Sequence[Part] = ()) -> list[Part]:
    """`parts` are the calls of one model, in graph order."""
    return _few_enough([*inputs, *(parts if len(parts) < _LEAST_IN_REPEAT else _repeats_and_blocks(parts))])


def _repeats_and_blocks(parts: Sequence[Part]) -> list[Part]:
    calls = [part.call for part in parts if part.call is not None]
    places = {call: place for place, call in enumerate(calls)}
    sources = [[places.get(x.call, -1) for x in call.inputs] for call in calls]
    crossing = _crossings(sources)
    tokens = [_token(call, [place - source for source in sources[place]]) for place, call in enumerate(calls)]

    def awkwardness(place: int) -> tuple[int, bool]:
        return crossing[place], not calls[place].layer.count_params()

    def between(start: int, stop: int) -> list[Part]:
        if len(parts) <= _LONG_MODEL or start == stop:
            return list(parts[start:stop])
        cuts = [start, *(place for place in range(start + 1, stop) if crossing[place] <= 1), stop]
        return [each for first, last in pairwise(cuts) for each in _branching_block(parts[first:last])]

    result: list[Part] = []
    done = 0
    for repeat in find_repeats(tokens, _LEAST_IN_REPEAT, awkwardness):
        in_branch = len(parts) > _LONG_MODEL and crossing[repeat.start] > 1
        if not in_branch or repeat.stop - repeat.start >= _LEAST_IN_BRANCH_REPEAT:
            result += [*between(done, repeat.start), _repeat(parts, repeat)]
            done = repeat.stop
    return [*result, *between(done, len(parts))]


def _token(call: Call, distances: list[int]) -> Hashable:
    """Equal for calls that look alike and are wired alike. An input repeats nothing."""
    layer: Layer = call.layer
    if layer.is_input:
        return layer
    inside = layer.count_params() if layer.wiring is not None else None
    shapes = tuple(y.shape for y in call.outputs)
    return caption(layer), layer.trainable, inside, shapes, tuple(distances)


def _crossings(sources: list[list[int]]) -> list[int]:
    """For each place, how many earlier calls are still needed there or later."""
    last_use = {source: place for place, each in enumerate(sources) for source in each}
    steps = [0] * (len(sources) + 1)
    for source, place in last_use.items():
        steps[source + 1] += 1
        steps[place + 1] -= 1
    return list(accumulate(steps))


def _repeat(parts: Sequence[Part], repeat: Repeat) -> Part:
    first = parts[repeat.start]
    if repeat.period == 1:
        turns = list(parts[repeat.start : repeat.stop])
    else:
        turns = [_block(parts[at : at + repeat.period]) for at in range(repeat.start, repeat.stop, repeat.period)]
    what = first.call.layer.title if repeat.period == 1 and first.kind == "layer" and first.call else "block"
    return _group("repeat", f"{what} {TIMES} {repeat.times:,}", _few_enough(turns))


def _branching_block(parts: Sequence[Part]) -> list[Part]:
    return [_block(parts)] if len(parts) >= _LEAST_IN_BLOCK else list(parts)


def _block(parts: Sequence[Part]) -> Part:
    # MXNet names the layers that arithmetic makes such as "_plus0", whichever block they are in.
    names = [part.name for part in parts if not part.name.startswith("_")]
    words = zip(*(name.split("_")[:-1] for name in names), strict=False)
    stem = "_".join(each[0] for each in takewhile(lambda each: len(set(each)) == 1, words))
    return _group("block", stem or "block", _few_enough(list(parts)))


def _few_enough(parts: list[Part]) -> list[Part]:
    """Where nothing repeats, stretches of even length keep the picture small."""
    while len(parts) > _MOST_SIDE_BY_SIDE:
        count = max(math.isqrt(len(parts)), math.ceil(len(parts) / _MOST_IN_STRETCH))
        cuts = [len(parts) * each // count for each in range(count + 1)]
        parts = [_stretch(parts[start:stop]) for start, stop in pairwise(cuts)]
    return parts


def _stretch(parts: list[Part]) -> Part:
    return _group("stretch", f"{parts[0].leaves()[0].name} … {parts[-1].leaves()[-1].name}", parts)


def _group(kind: PartKind, name: str, parts: list[Part]) -> Part:
    return Part(f"{kind}:{parts[0].key}", kind, name).adopt(parts)

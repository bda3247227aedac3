"""Pairs layers that have the same roles and shapes, by the order in which their names say that they were made."""

import re
from collections.abc import Sequence
from functools import cmp_to_key
from itertools import combinations
from typing import NamedTuple

_COUNTED = re.compile(r"(.*?)([0-9]+)")


class Evidence(NamedTuple):
    """What a model's side can tell about the order in which its layers were made."""

    has_counters: bool = False
    """Its names come from a symbol, where `dense0` was made before `dense1`. Automatic names follow the graph."""
    is_chain: bool = False
    """Each layer feeds the next, so the graph has only one order."""


class _Step(NamedTuple):
    """Where two names part with the same word and other numbers, as `stage1_conv0` and `stage2_conv0` do."""

    word: str
    rises: bool


def _step(first: str, second: str, separator: str) -> _Step | None:
    parts = zip(first.split(separator), second.split(separator), strict=False)
    one, other = map(_COUNTED.fullmatch, next(((a, b) for a, b in parts if a != b), ("", "")))
    return _Step(one[1], int(one[2]) < int(other[2])) if one and other and one[1] == other[1] else None


def in_order_of_paths(layers: Sequence[str], paths: Sequence[str], evidence: Evidence) -> list[str] | None:
    """The layer for each path, or None if any pair could be the other way round.

    `layers` are in graph order. `paths` are in the file's, which is the order in which Gluon's blocks were made.
    """
    place = {layer: index for index, layer in enumerate(layers)}

    def counted(first: str, second: str) -> _Step | None:
        return _step(first, second, "_") if evidence.has_counters else None

    def compare(first: str, second: str) -> int:
        step = counted(first, second)
        return -1 if (step.rises if step else place[first] < place[second]) else 1

    ordered = sorted(layers, key=cmp_to_key(compare))
    for (first, first_path), (second, second_path) in combinations(zip(ordered, paths, strict=True), 2):
        mine, theirs = counted(first, second), _step(first_path, second_path, ".")
        follows = place[first] < place[second]
        if theirs and not theirs.word:
            # The children of a Sequential run in the order of their numbers.
            is_sure = theirs.rises and follows and (mine is None or mine.rises)
        elif mine:
            is_sure = mine.rises
        else:
            is_sure = theirs is not None and theirs.rises and follows and evidence.is_chain
        if not is_sure:
            return None
    return ordered

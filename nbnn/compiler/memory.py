"""Lays temporaries out in one arena, so that those with separate lives share memory."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

from nbnn.compiler.kernel import Storage
from nbnn.graph.node import Array
from nbnn.graph.shapes import ceil_div

_ALIGNMENT = 256


@dataclass(frozen=True)
class Arena:
    """The arena starts as zeros, then gets its `fills`, once. No kernel ever overwrites what a fill has to keep."""

    nbytes: int
    offsets: Mapping[Storage, int]
    """In bytes."""
    fills: tuple[Storage, ...]
    """The temporaries whose every element must first be set to their fill, which is not 0."""
    heap_bytes: int = 0
    """At its end. These need not start as zeros, and hold nothing from one run to the next."""

    def prepare(self, memory: Array) -> None:
        """Apply the fills to zeroed bytes, in a NumPy or CuPy array."""
        for storage in self.fills:
            memory[self.offsets[storage] :][: storage.nbytes].view(storage.dtype).fill(storage.fill)


def arrange(stages: Iterable[Iterable[Storage]]) -> Arena:
    """`stages` lists, in order of time, the storages that are in use together."""
    lives: dict[Storage, tuple[int, int]] = {}
    for time, storages in enumerate(stages):
        lives |= {each: (lives.get(each, (time,))[0], time) for each in storages if each.is_temporary}
    ending = sorted(lives, key=lambda storage: lives[storage][1], reverse=True)

    heap = _Heap()
    offsets: dict[Storage, int] = {}
    # Memory that holds a fill passes only to a temporary of the same pattern, and lies ahead of the heap.
    vacant: defaultdict[Hashable, list[int]] = defaultdict(list)
    filled_bytes = 0
    for storage, (start, _) in lives.items():
        while lives[ending[-1]][1] < start:
            if (ended := ending.pop()).pattern is None:
                heap.free(offsets[ended], _room_for(ended))
            else:
                vacant[ended.pattern, ended.size].append(offsets[ended])
        if storage.pattern is None:
            offsets[storage] = heap.take(_room_for(storage))
        elif choices := vacant[storage.pattern, storage.size]:
            offsets[storage] = choices.pop()
        else:
            offsets[storage], filled_bytes = filled_bytes, filled_bytes + _room_for(storage)
    offsets = {each: offset + filled_bytes * (each.pattern is None) for each, offset in offsets.items()}
    return Arena(filled_bytes + heap.nbytes, offsets, tuple(storage for storage in lives if storage.fill), heap.nbytes)


def _room_for(storage: Storage) -> int:
    """An odd number of lines keeps arrays of one size from landing on the same cache sets."""
    return (ceil_div(storage.nbytes, _ALIGNMENT) | 1) * _ALIGNMENT


class _Heap:
    def __init__(self) -> None:
        self.nbytes = 0
        self._holes: dict[int, int] = {}
        """Their sizes by their starts, the latest last."""

    def take(self, size: int) -> int:
        """The closest fit, and of equal ones that most likely in the cache."""
        fitting = [start for start, room in reversed(self._holes.items()) if room >= size]
        if fitting:
            start = min(fitting, key=self._holes.__getitem__)
        else:
            start = self._hole_before(self.nbytes)
            self.nbytes = start + size
        if (left := self._holes.pop(start, 0) - size) > 0:
            self._holes[start + size] = left
        return start

    def free(self, start: int, size: int) -> None:
        end, start = start + size + self._holes.pop(start + size, 0), self._hole_before(start)
        self._holes.pop(start, None)
        self._holes[start] = end - start

    def _hole_before(self, place: int) -> int:
        """Where the free memory that ends at `place` starts."""
        return next((start for start, size in self._holes.items() if start + size == place), place)

"""Lays temporaries out in one arena, so that those with separate lives share memory."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

from nbnn.compiler.kernel import Storage
from nbnn.graph.node import Array
from nbnn.graph.shapes import ceil_div

_ALIGNMENT = 256


@dataclass(eq=False)
class _Slot:
    nbytes: int = 0
    tenants: list[Storage] = field(default_factory=list)


@dataclass(frozen=True)
class Arena:
    """The arena starts as zeros, then gets its `fills`, once. No kernel ever overwrites what a fill has to keep."""

    nbytes: int
    offsets: Mapping[Storage, int]
    """In bytes."""
    fills: tuple[Storage, ...]
    """The temporaries whose every element must first be set to their fill, which is not 0."""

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

    slots: dict[Storage, _Slot] = {}
    vacant: defaultdict[Hashable, list[_Slot]] = defaultdict(list)
    for storage, (start, _) in lives.items():
        while lives[ending[-1]][1] < start:
            ended = ending.pop()
            # In front, so that of equal slots the one most likely in the cache is taken.
            vacant[ended.pattern].insert(0, slots[ended])
        choices = vacant[storage.pattern]
        slot = min(choices, key=lambda each: _misfit(each.nbytes, storage.nbytes), default=_Slot())
        if slot in choices:
            choices.remove(slot)
        slot.nbytes = max(slot.nbytes, storage.nbytes)
        slot.tenants.append(storage)
        slots[storage] = slot

    offsets: dict[Storage, int] = {}
    size = 0
    for slot in dict.fromkeys(slots.values()):
        offsets |= dict.fromkeys(slot.tenants, size)
        # An odd number of lines keeps arrays of one size from landing on the same cache sets.
        size += (ceil_div(slot.nbytes, _ALIGNMENT) | 1) * _ALIGNMENT
    return Arena(size, offsets, tuple(storage for storage in lives if storage.fill))


def _misfit(room: int, wanted: int) -> tuple[bool, int]:
    return room < wanted, abs(room - wanted)

"""A loop in a plan. Its kernels see the arrays around it through windows that move on at each turn."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from nbnn.compiler.kernel import Kernel, Storage


class Window(NamedTuple):
    """At turn t, it starts at element `offset + t * step` of `whole`."""

    whole: Storage
    offset: int
    step: int


@dataclass(frozen=True, eq=False)
class Loop:
    turns: int
    steps: "tuple[Step, ...]"
    windows: Mapping[Storage, Window]
    """What stands behind each variable of the steps."""

    @cached_property
    def read_storages(self) -> list[Storage]:
        return self._outside(storage for step in self.steps for storage in step.read_storages)

    @cached_property
    def written_storages(self) -> list[Storage]:
        return self._outside(storage for step in self.steps for storage in step.written_storages)

    @cached_property
    def storages(self) -> list[Storage]:
        """Those that are in use while it runs, with the temporaries of its steps."""
        inside = (storage for step in self.steps for storage in step.storages)
        return list(dict.fromkeys(self.windows[each].whole if each in self.windows else each for each in inside))

    @property
    def origins(self) -> tuple[object, ...]:
        return tuple(dict.fromkeys(origin for step in self.steps for origin in step.origins))

    def _outside(self, storages: Iterable[Storage]) -> list[Storage]:
        return list(dict.fromkeys(self.windows[each].whole for each in storages if each in self.windows))


Step = Kernel | Loop


def kernels_in(steps: Iterable[Step]) -> Iterator[tuple[Kernel, int]]:
    """Each kernel, with the number of times that it runs."""
    for step in steps:
        if isinstance(step, Loop):
            yield from ((kernel, count * step.turns) for kernel, count in kernels_in(step.steps))
        else:
            yield step, 1

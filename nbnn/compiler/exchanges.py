"""A sum over the workers of a cluster, as a node of a program and as a step of its plan."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from nbnn.compiler.kernel import Storage
from nbnn.compiler.loop import Loop, Window
from nbnn.graph.node import Primitive


@dataclass(frozen=True)
class WorkerSum(Primitive):
    """A vector that has the other inputs at these offsets, each summed over all workers.

    The first input is the variable by which a back end reaches the collective library.
    """

    offsets: tuple[int, ...]


class Exchange(Loop):
    """Sums a temporary over all workers, in place. To the passes it is a loop: nothing is fused across it."""

    @classmethod
    def of(cls, link: Storage, values: Storage) -> Self:
        return cls(1, (), {each: Window(each, 0, 0) for each in (link, values)})

    @cached_property
    def storages(self) -> list[Storage]:
        """The link and the values."""
        return list(self.windows)

    @cached_property
    def read_storages(self) -> list[Storage]:
        return self.storages

    @cached_property
    def written_storages(self) -> list[Storage]:
        return self.storages[1:]

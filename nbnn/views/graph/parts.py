"""A graph as a tree, whose leaves are the calls of layers and whose branches can be folded into one box."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from nbnn.network.layer import Layer
from nbnn.network.tensor import Call, Tensor

PartKind = Literal["layer", "model", "repeat", "block", "stretch"]


@dataclass(eq=False)
class Part:
    key: str
    """Says where it is in the graph, so it stays the same when a setting changes."""
    kind: PartKind
    name: str
    call: Call | None = None
    """Layers and nested models have one."""
    children: list[Part] = field(default_factory=list)
    parent: Part | None = None

    def adopt(self, children: list[Part]) -> Part:
        self.children = children
        for child in children:
            child.parent = self
        return self

    def ancestors(self) -> list[Part]:
        """Outermost first."""
        return [] if self.parent is None else [*self.parent.ancestors(), self.parent]

    def leaves(self) -> list[Part]:
        return [part for part in walk([self]) if not part.children]

    def layers(self) -> list[Layer]:
        """Each layer in it once, however often it is called."""
        return list(dict.fromkeys(part.call.layer for part in self.leaves() if part.call is not None))


@dataclass(frozen=True)
class Link:
    """A tensor on its way between two leaves. A loose end is None, and so is a tensor that does not exist yet."""

    source: Part | None
    target: Part | None
    tensor: Tensor | None
    entries: tuple[tuple[Call, int], ...] = ()
    """Which input of which call it is: of the nested models that it enters, and then of its target."""


def walk(parts: Iterable[Part]) -> Iterator[Part]:
    for part in parts:
        yield part
        yield from walk(part.children)

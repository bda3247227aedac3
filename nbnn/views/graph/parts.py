"""A graph as a tree, whose leaves are the calls of layers and whose branches can be folded into one box."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from nbnn.graph.shapes import Shape
from nbnn.network.layer import Layer
from nbnn.network.tensor import Call, Tensor

PartKind = Literal["layer", "model", "module", "unit", "repeat", "block", "stage", "stretch"]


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

    def calls(self) -> list[Call]:
        """Those of its own model. A nested model is one."""
        return [self.call] if self.call else [call for child in self.children for call in child.calls()]

    @property
    def label(self) -> str:
        """Its name, without that of the module whose frame it is in."""
        module = next((each.name for each in reversed(self.ancestors()) if each.kind == "module"), "")
        short = self.name.removeprefix(f"{module}.")
        return self.name if short.isdecimal() else short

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
    shape: Shape | None = None
    """Where the tensor's own does not tell all: for a sample, or inside a nested model."""
    is_unjoined: bool = False

    @property
    def sizes(self) -> Shape | None:
        return self.shape or (self.tensor.node.shape if self.tensor is not None and self.tensor.has_shape else None)

    @property
    def map_size(self) -> Shape:
        """The height and the width of an image, or nothing."""
        if self.tensor is None or len(sizes := self.sizes or ()) < 4:
            return ()
        return sizes[2:] if self.tensor.layout.channels_first else sizes[1:-1]


def walk(parts: Iterable[Part]) -> Iterator[Part]:
    for part in parts:
        yield part
        yield from walk(part.children)

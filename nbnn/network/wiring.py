"""The graph that leads to some calls: its order, and the names of its layers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TypeVar

from nbnn.errors import ShapeError
from nbnn.graph.node import topological
from nbnn.graph.shapes import Shape, public
from nbnn.network.tensor import AnyLayer, Call, Tensor

T = TypeVar("T")


class Wiring:
    """All calls from `inputs` to `ends`. Without inputs, it goes back as far as the graph does.

    It never changes. A model that is edited or extended gets another, so what was made from one tells by its identity
    whether it still holds.
    """

    def __init__(self, ends: Iterable[Call], inputs: Iterable[Tensor] = (), outputs: Iterable[Tensor] = ()) -> None:
        self._ends, self.inputs, self.outputs = tuple(ends), tuple(inputs), tuple(outputs)

    @classmethod
    def between(cls, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Wiring:
        """That of a model."""
        given = set(inputs)
        return cls([y.call for y in outputs if y not in given], inputs, outputs)

    @cached_property
    def calls(self) -> Sequence[Call]:
        """In graph order. The calls that made `inputs` are not among them."""
        given = set(self.inputs)
        return tuple(topological(self._ends, lambda call: [x.call for x in call.inputs if x not in given]))

    @cached_property
    def layers(self) -> list[AnyLayer]:
        """Each layer once, input layers first. A nested model counts as one layer."""
        sources = [x.layer for x in self.inputs if x.layer.is_input]
        return list(dict.fromkeys(sources + [call.layer for call in self.calls]))

    def follow(self, arriving: Iterable[T], through: Callable[[Call, list[T]], Sequence[T]]) -> list[T]:
        """Start with a value for each input, take the values `through` each call, and give those of the outputs."""
        values = dict(zip(self.inputs, arriving, strict=True))
        for call in self.calls:
            for y, value in zip(call.outputs, through(call, [values[x] for x in call.inputs]), strict=True):
                values.setdefault(y, value)  # A model may be cut at one of a call's outputs, and need another.
        return [values[y] for y in self.outputs]

    def walk(self) -> Iterator[tuple[AnyLayer, AnyLayer | None]]:
        """Each layer and those nested in it, with the nested model that holds it. Shared layers may come again."""
        for layer in self.layers:
            yield layer, None
            if layer.wiring is not None:
                yield from ((inner, holder or layer) for inner, holder in layer.wiring.walk() if not inner.is_input)

    @cached_property
    def names(self) -> dict[AnyLayer, str]:
        """Given names stay. Other layers are numbered by kind, straight through nested models.

        A given name that is taken gets the name of its nested model in front.
        """
        holders: dict[AnyLayer, AnyLayer | None] = dict.fromkeys(self.layers)
        for layer, holder in self.walk():
            holders.setdefault(layer, holder)
        given = Counter(layer.given_name for layer in holders)
        names: dict[AnyLayer, str] = {}
        counts: Counter[str] = Counter()
        for layer, _ in self.walk():
            if layer in names:
                continue
            name, holder = layer.given_name, holders[layer]
            if name is None:
                # Or the first relu6 and the sixty-first relu would have one name.
                stem = f"{layer.kind}_" if layer.kind[-1].isdigit() else layer.kind
                while name is None or name in given:
                    counts[stem] += 1
                    name = f"{stem}{counts[stem]}"
            elif given[name] > 1 and holder is not None:
                name = f"{names[holder]}_{name}"
            names[layer] = name
        return names

    @cached_property
    def by_name(self) -> dict[str, AnyLayer]:
        return {name: layer for layer, name in self.names.items()}

    def name_of(self, tensor: Tensor) -> str:
        return self.names.get(tensor.layer) or tensor.name

    def locate(self, error: ShapeError, call: Call, shapes: Sequence[Shape]) -> None:
        """Put the layer, and what arrived at it, into an error. Lines after the first are the remedy, and go last."""
        problem, *remedy = str(error).split("\n")
        names = [self.name_of(x) for x in call.inputs]
        width = max(map(len, names), default=0)
        arrived = [f"  {name:{width}}  {public(shape)}" for name, shape in zip(names, shapes, strict=True)]
        heading = f'{call.layer.title} "{self.names[call.layer]}" {problem}'
        error.args = ("\n".join([heading, *arrived, *remedy]),)
        error.layer, error.inputs, error.shapes = call.layer, call.inputs, tuple(map(public, shapes))

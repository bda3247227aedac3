"""One entry of a dialect's table of operators.

An operator is a function, and its annotations say how each argument arrives. `Node`, alone or in a list, is always a
node. `Operand` and `Any` are whatever the graph has there. Anything else must be known before data arrives, and is
made of plain numbers and free sizes.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import NoneType, SimpleNamespace
from typing import Any, Literal, get_args, get_origin

import numpy as np

from nbnn.errors import ShapeError
from nbnn.graph.node import Node
from nbnn.layers.imported.known import as_node, known
from nbnn.trees import mapped


@dataclass(frozen=True)
class Entry:
    compute: Callable[..., Any]
    family: str = "op"
    sizes_only: bool = field(default=False, kw_only=True)
    """Whether its result can follow from the shapes of its operands. The importer then tries to work it out."""

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.compute)

    @cached_property
    def attributes(self) -> dict[str, inspect.Parameter]:
        return {name: each for name, each in self.signature.parameters.items() if each.kind == each.KEYWORD_ONLY}

    def with_defaults(self, values: Mapping[str, Any]) -> SimpleNamespace:
        return SimpleNamespace(**{name: values.get(name, each.default) for name, each in self.attributes.items()})

    def parameter_at(self, place: int) -> inspect.Parameter | None:
        """The one that takes the argument at this place."""
        positional = [each for each in self.signature.parameters.values() if each.kind <= each.VAR_POSITIONAL]
        if place < len(positional):
            return positional[place]
        return next((each for each in positional if each.kind == each.VAR_POSITIONAL), None)

    @cached_property
    def _conversions(self) -> dict[str, Callable[[Any], Any]]:
        return {name: _conversion(each) for name, each in self.signature.parameters.items()}

    def apply(self, arguments: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
        try:
            bound = self.signature.bind(*arguments, **attributes)
        except TypeError as error:
            raise ShapeError(f"is used in a way that nbnn does not know: {error}.") from None
        for name, value in bound.arguments.items():
            bound.arguments[name] = self._conversions[name](value)
        return self.compute(*bound.args, **bound.kwargs)


def must_be_known(parameter: inspect.Parameter) -> bool:
    return not {Node, Any, parameter.empty} & set(_kinds(parameter.annotation))


def _kinds(annotation: Any) -> Iterator[Any]:
    if parts := get_args(annotation):
        yield from (kind for part in parts for kind in _kinds(part))
    elif annotation not in (NoneType, ...):
        yield annotation


def _conversion(parameter: inspect.Parameter) -> Callable[[Any], Any]:
    if must_be_known(parameter):
        return partial(_checked, parameter)
    if set(_kinds(parameter.annotation)) == {Node}:
        return partial(mapped, lambda leaf: None if leaf is None else as_node(leaf))
    return lambda value: value


def _checked(parameter: inspect.Parameter, value: Any) -> Any:
    def plain(leaf: Any) -> Any:
        if isinstance(leaf, Node) and (leaf := known(leaf)) is None:
            raise ShapeError(f"needs its {parameter.name} before data arrives, but the graph takes that from data.")
        return as_tuples(leaf.tolist()) if isinstance(leaf, np.ndarray | np.generic) else leaf

    value = mapped(plain, value)
    if get_origin(parameter.annotation) is Literal and value not in (choices := get_args(parameter.annotation)):
        raise ShapeError(f"has {parameter.name}={value!r:.80}, and nbnn implements {', '.join(map(repr, choices))}.")
    return value


def as_tuples(tree: Any) -> Any:
    return tuple(map(as_tuples, tree)) if isinstance(tree, list | tuple) else tree

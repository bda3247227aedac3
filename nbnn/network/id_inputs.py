"""Finds the parts of a network's inputs that each layer takes, so that ids can be checked and encoded beforehand."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nbnn.graph.node import Node, Variable
from nbnn.network.call_arguments import CallArguments
from nbnn.network.layer import Layer
from nbnn.network.op import Op
from nbnn.network.tensor import Tensor
from nbnn.network.wiring import Wiring

_KEEPING_VALUES = ("reshape", "squeeze", "expand_dims", "flip", "transpose", "moveaxis")


class Lookup(NamedTuple):
    keys: tuple[Any, ...]
    """The subscripts that lead, one after another, from the input to the ids."""
    setting: str
    size: int
    taker: str


@dataclass(frozen=True, eq=False)
class IdInput(Variable):
    lookups: tuple[Lookup, ...]


class Part(NamedTuple):
    source: Tensor
    keys: tuple[Any, ...] = ()
    is_rearranged: bool = False
    """Then further subscripts no longer tell places in the input."""
    is_cast: bool = False
    """From floats to integers."""


def uses_in(wiring: Wiring, arriving: Sequence[Part | None] = ()) -> Iterator[tuple[Layer | None, Part | None]]:
    """Each layer, nested ones too, with each part of an input that reaches it as it is, or None for any other operand.

    The layer None stands for an output.
    """
    parts = dict(zip(wiring.inputs, arriving or map(Part, wiring.inputs), strict=True))
    for call in wiring.calls:
        layer, given = call.layer, [parts.get(x) for x in call.inputs]
        if layer.wiring is not None and given:
            yield from uses_in(layer.wiring, given)
        elif len(given) == 1 and given[0] and (passed := _after(layer, given[0], call.outputs[0])):
            parts[call.outputs[0]] = passed
        else:
            yield from ((layer, each) for each in given)
    yield from ((None, parts.get(y)) for y in wiring.outputs)


def described_inputs(wiring: Wiring) -> list[Node | None]:
    """For each input with ids, a node like its own that says where they are, and None for the others."""
    found: dict[Tensor, list[Lookup]] = {}
    for layer, part in uses_in(wiring):
        if layer is not None and part and (limit := layer._id_limit):
            taker = f'the {layer.title} "{wiring.names[layer]}"'
            found.setdefault(part.source, []).append(Lookup(part.keys, limit[0], limit[1], taker))
    nodes = {x: Node(IdInput("", tuple(each)), (), x.node.shape, x.node.dtype) for x, each in found.items()}
    return [nodes.get(x) for x in wiring.inputs]


def _after(layer: Layer, part: Part, y: Tensor) -> Part | None:
    is_cast = isinstance(layer, Op) and layer.op == "cast" and y.dtype in ("int32", "float32")
    if is_cast:
        return part._replace(is_cast=part.is_cast or (y.dtype, part.source.dtype) == ("int32", "float32"))
    if isinstance(layer, CallArguments):
        return part
    if isinstance(layer, Op) and layer.op == "subscript" and not part.is_rearranged:
        return part._replace(keys=(*part.keys, layer.argument(1, "key")))
    if layer._only_rearranges or (isinstance(layer, Op) and layer.op in _KEEPING_VALUES):
        return part._replace(is_rearranged=True)
    return None

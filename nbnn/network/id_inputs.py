"""Finds the parts of a network's inputs that a layer takes for ids, so that data can be checked beforehand."""

from collections.abc import Sequence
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


class _Part(NamedTuple):
    source: Tensor
    keys: tuple[Any, ...] = ()
    is_rearranged: bool = False
    """Then further subscripts no longer tell places in the input."""


def described_inputs(wiring: Wiring) -> list[Node | None]:
    """For each input with ids, a node like its own that says where they are, and None for the others."""
    found: dict[Tensor, list[Lookup]] = {}

    def follow(inside: Wiring, arriving: Sequence[_Part | None]) -> None:
        parts = dict(zip(inside.inputs, arriving, strict=True))
        for call in inside.calls:
            layer, given = call.layer, [parts.get(x) for x in call.inputs]
            if layer.wiring is not None and any(given):
                follow(layer.wiring, given)
            elif len(given) == 1 and (part := given[0]):
                if limit := layer.id_limit:
                    taker = f'the {layer.title} "{wiring.names[layer]}"'
                    found.setdefault(part.source, []).append(Lookup(part.keys, limit[0], limit[1], taker))
                parts[call.outputs[0]] = _after(layer, part, call.outputs[0])

    follow(wiring, [_Part(x) for x in wiring.inputs])
    nodes = {x: Node(IdInput("", tuple(each)), (), x.node.shape, x.node.dtype) for x, each in found.items()}
    return [nodes.get(x) for x in wiring.inputs]


def _after(layer: Layer, part: _Part, y: Tensor) -> _Part | None:
    is_cast = isinstance(layer, Op) and layer.op == "cast" and y.dtype in ("int32", "float32")
    if is_cast or isinstance(layer, CallArguments):
        return part
    if isinstance(layer, Op) and layer.op == "subscript" and not part.is_rearranged:
        return part._replace(keys=(*part.keys, layer.argument(1, "key")))
    if layer.only_rearranges or (isinstance(layer, Op) and layer.op in _KEEPING_VALUES):
        return part._replace(is_rearranged=True)
    return None

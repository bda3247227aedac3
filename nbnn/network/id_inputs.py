"""Finds the parts of a network's inputs that each layer takes, so that ids can be checked and encoded beforehand."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from nbnn.capture import is_nbnns
from nbnn.graph.node import Node, Variable, constant
from nbnn.graph.op_listener import listening
from nbnn.graph.shapes import is_known
from nbnn.network.call_arguments import CallArguments
from nbnn.network.layer import Layer
from nbnn.network.op import Op
from nbnn.network.tensor import Tensor
from nbnn.network.trace import STRUCTURE, Trace, tracing
from nbnn.network.wiring import Wiring

_KEEPING_VALUES = ("reshape", "squeeze", "expand_dims", "flip", "transpose", "moveaxis")


class Lookup(NamedTuple):
    keys: tuple[Any, ...]
    """The subscripts that lead, one after another, from the input to the ids."""
    setting: str
    size: int
    taker: str
    least: int = 0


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
        if layer is None or not part:
            continue
        taker = f'the {layer.title} "{wiring.names[layer]}"'
        if limit := layer._id_limit:
            found.setdefault(part.source, []).append(Lookup(part.keys, limit[0], limit[1], taker))
        elif rows := _rows_taken_by(layer):
            found.setdefault(part.source, []).append(Lookup(part.keys, "table's length", rows, taker, -rows))
    nodes = {x: Node(IdInput("", tuple(each)), (), x.node.shape, x.node.dtype) for x, each in found.items()}
    return [nodes.get(x) for x in wiring.inputs]


def _rows_taken_by(layer: Layer) -> int:
    """The length of the table in which a user's layer looks its input up, if it does nothing else with it. Or 0."""
    is_own = layer.op == "take" if isinstance(layer, Op) else not is_nbnns(type(layer))
    if not (is_own and layer.calls and len(given := layer.calls[0].inputs) == 1 and given[0].has_shape):
        return 0
    ids, lengths = [given[0].node], list[Any]()

    def hear(op: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = function(*args, **kwargs)
        places = [place for place, each in enumerate(args) if any(each is x for x in ids)]
        if places == [0] and op in ("cast", *_KEEPING_VALUES):
            ids.append(result)
        elif places:
            axis = args[2] if len(args) > 2 else kwargs.get("axis", 0)
            must_fit = (op, places) == ("take", [1]) and (args[3] if len(args) > 3 else kwargs.get("from_end", True))
            lengths.append(constant(args[0]).shape[axis] if must_fit else 0)
        return result

    # A mistake in the layer shows when it is called in earnest.
    with suppress(Exception), STRUCTURE, tracing(Trace()), listening(hear):
        layer.trace(ids[:1])
    return int(min(lengths, default=0)) if all(map(is_known, lengths)) else 0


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

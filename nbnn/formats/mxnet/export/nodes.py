"""Makes the nodes of a symbol, names them, and writes them as JSON."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbnn.formats.mxnet.symbol import VARIABLE, Port, SymbolNode
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Array, topological
from nbnn.graph.shapes import Shape, public
from nbnn.network.unique_names import numbered

_VERSION = 10901
# Up to here a constant is spelt out in the graph, so that the checkpoint holds parameters only.
_MOST_SPELT_OUT = 16


@dataclass(eq=False)
class Stored(SymbolNode):
    """A variable whose value goes into the checkpoint."""

    array: Array = field(kw_only=True)


def node(op: str, *inputs: Port, **attributes: Any) -> Port:
    """It has no name until its layer is finished."""
    return Port(SymbolNode(op, "", attributes, inputs=list(inputs)))


def variable(name: str, **notes: Any) -> Port:
    return Port(SymbolNode(VARIABLE, name, notes=_as_text(notes)))


def stored(name: str, array: Array, **notes: Any) -> Port:
    """MXNet has no arrays without axes, so a single number gets one."""
    array = np.atleast_1d(np.asarray(array, FLOAT32))
    return Port(Stored(VARIABLE, name, notes=_as_text({"shape": array.shape, "dtype": 0, **notes}), array=array))


def noted_shape(shape: Shape) -> Shape:
    return tuple(size or 0 for size in public(shape))


def constant(values: Array) -> Port:
    values = np.atleast_1d(np.asarray(values, FLOAT32))
    if (values == values.flat[0]).all() or np.isnan(values).all():
        return node("_full", shape=values.shape, value=float(values.flat[0]))
    if values.size > _MOST_SPELT_OUT:
        return node("BlockGrad", stored("", values, lr_mult=0, wd_mult=0))
    return node("Reshape", joined([constant(each) for each in values.ravel()], 0), shape=values.shape)


def joined(parts: Sequence[Port], axis: int) -> Port:
    return parts[0] if len(parts) == 1 else node("Concat", *parts, num_args=len(parts), dim=axis)


def name_new_nodes(results: Sequence[Port], name: str) -> None:
    """A layer's result takes its name, and the steps before that are named after it."""
    fresh = topological([y.node for y in results], lambda each: [] if each.name else [x.node for x in each.inputs])
    for each in (each for each in fresh if not each.name):
        step = "constant" if each.is_variable else each.op.strip("_").lower()
        each.name = name if each is results[0].node else f"{name}_{step}"


def make_names_unique(nodes: Sequence[SymbolNode], fixed: Iterable[SymbolNode]) -> None:
    """The `fixed` ones keep theirs. Of other nodes that share a name, the later ones are numbered."""
    kept, wanted = set(fixed), {each.name for each in nodes}
    taken = {each.name for each in kept}
    for each in (each for each in nodes if each not in kept):
        if each.name in taken:
            each.name = numbered(each.name, taken, wanted)
        taken.add(each.name)


def document_of(nodes: Sequence[SymbolNode], heads: Sequence[Port]) -> dict[str, Any]:
    places = {each: place for place, each in enumerate(nodes)}

    def references(ports: Sequence[Port]) -> list[list[int]]:
        return [[places[port.node], port.output, 0] for port in ports]

    def described(each: SymbolNode) -> dict[str, Any]:
        attributes = _as_text(each.attributes) | {f"__{name}__": text for name, text in each.notes.items()}
        return {"op": each.op, "name": each.name, "attrs": attributes, "inputs": references(each.inputs)}

    return {
        "nodes": [described(each) for each in nodes],
        "arg_nodes": [places[each] for each in nodes if each.is_variable],
        "heads": references(heads),
        "attrs": {"mxnet_version": ["int", _VERSION]},
    }


def _as_text(values: dict[str, Any]) -> dict[str, str]:
    return {name: _text(value) for name, value in values.items()}


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_text, value))}{',' * (len(value) == 1)})"
    return str(value)

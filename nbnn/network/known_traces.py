"""Remembers what connecting a built-in layer gave, by its settings and its inputs' shapes.

Deep models repeat their blocks, and saving builds the whole model again. No graph is kept, so no layer stays alive.
"""

from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np

from nbnn import memory
from nbnn.capture import is_nbnns
from nbnn.graph.build_context import BuildContext, build_context
from nbnn.graph.dtype import DType
from nbnn.graph.node import Node, variable
from nbnn.graph.shapes import BATCH, Shape
from nbnn.network.parameter import Parameter
from nbnn.network.tensor import AnyLayer, Layout, Tensor

Outputs = list[tuple[Node, Layout]]

_MOST_KEPT, _LONGEST_SETTING = 1024, 64
_CONNECTING = BuildContext(is_connecting=True)
_EQUAL_ONLY_TO_THEIR_KIND = frozenset({type(None), str, int, EllipsisType})
_MADE_BY_BUILD = ("shape", "initializer", "kind", "order", "limit", "dtype", "feature_axis")


class _Known(NamedTuple):
    parameters: dict[str, dict[str, Any]]
    outputs: list[tuple[Shape, DType, bool]]


class _NotPlain(Exception):
    """A setting holds code, a layer or much data."""


_known: dict[object, _Known] = {}


def remembered(
    layer: AnyLayer, common: frozenset[str], inputs: Sequence[Tensor], trace: Callable[[], Outputs]
) -> Outputs:
    """What `trace` gives, and the same parameters. Attributes that are not `common` to all layers are settings."""
    settings = {name: each for name, each in vars(layer).items() if name not in common}
    if (key := _key(layer, settings, inputs)) is None:
        return trace()
    if (known := _known.get(key)) is not None:
        for role, made in known.parameters.items():
            layer._adopt_parameter(role, Parameter(**made))
        return [(variable(shape, dtype), Layout(channels_first)) for shape, dtype, channels_first in known.outputs]
    count, requests = len(vars(layer)), memory.requests
    outputs = trace()
    new = {role: each for role, each in layer.own_parameters.items() if role not in layer.awaited}
    # A build may do more: fill in a setting, give a parameter a value, or use up memory that a file is allowed.
    is_unchanged = len(vars(layer)) == count and all(vars(layer).get(k) is each for k, each in settings.items())
    are_plain = all(each.latest is None and _is_value(each.initializer) for each in new.values())
    if is_unchanged and are_plain and memory.requests == requests and all(_is_usual(y) for _, y in outputs):
        if len(_known) >= _MOST_KEPT:
            _known.clear()
        parameters = {role: {name: getattr(each, name) for name in _MADE_BY_BUILD} for role, each in new.items()}
        _known[key] = _Known(parameters, [(y.shape, y.dtype, layout.channels_first) for y, layout in outputs])
    return outputs


def _key(layer: AnyLayer, settings: dict[str, Any], inputs: Sequence[Tensor]) -> object:
    """All that its trace depends on, or None if that is more than plain values."""
    is_new = not layer.calls and layer.own_parameters.keys() <= layer.awaited.keys()
    if not (is_new and inputs and is_nbnns(type(layer))) or layer.is_model or build_context() != _CONNECTING:
        return None
    if inputs[0].layer.arguments_for_next or not all(x.has_shape and _is_usual(x.layout) for x in inputs):
        return None
    if any(each.symbol_names_initializer for each in layer.awaited.values()):
        return None
    awaited = [(role, each.shape, each.kind) for role, each in layer.awaited.items()]
    nodes = [x.node for x in inputs]
    firsts = {node: place for place, node in enumerate(nodes)}
    arriving = [(*map(_size, x.node.shape), x.node.dtype, x.layout.channels_first, firsts[x.node]) for x in inputs]
    try:
        return type(layer), layer.trainable, _frozen(settings), tuple(awaited), *arriving
    except (_NotPlain, RecursionError):
        return None


def _is_usual(layout: Layout) -> bool:
    return layout.feature_order is None and not layout.paddings


def _size(size: int) -> object:
    """Equal free sizes may print differently."""
    return size if type(size) is int else None if size is BATCH else (size, repr(size))


def _frozen(value: Any) -> object:
    """With its type, since 1 == 1.0 == True."""
    kind: Any = type(value)
    if kind is bool:
        return kind, value
    if kind in (tuple, list, dict) and len(value) <= _LONGEST_SETTING:
        items = (*value, *value.values()) if kind is dict else value
        return kind, *[each if type(each) in _EQUAL_ONLY_TO_THEIR_KIND else _frozen(each) for each in items]
    if kind is float or isinstance(value, np.dtype):
        return kind, repr(value)
    if kind is slice:
        return kind, _frozen((value.start, value.stop, value.step))
    if kind is np.ndarray and value.size <= _LONGEST_SETTING and value.dtype.kind in "fiub":
        return kind, value.dtype.str, value.shape, value.tobytes()
    if _is_value(value):
        return kind, _frozen(vars(value))
    raise _NotPlain


def _is_value(value: Any) -> bool:
    """As the built-in initializers and regularizers are."""
    return is_nbnns(kind := type(value)) and getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)

"""Lets a model that was built on a flat input learn, when it is nested, that this input is a flattened map."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from nbnn.graph.build_context import build_context, building
from nbnn.network.layer import Layer
from nbnn.network.tensor import Tensor


def feature_orders_recorded(recorded: bool) -> AbstractContextManager[object]:
    """While a file is read that records the order of each input, no model adopts another."""
    return building(adopts_feature_order=not recorded)


def adopt_feature_order(model: Layer, inputs: Sequence[Tensor]) -> None:
    """For its first call. Once a parameter has a value, the order is part of what that value means, and stays."""
    if not (model.wiring and build_context().adopts_feature_order):
        return
    if any(each.latest is not None for each in model.all_parameters()):
        return
    adopted = False
    for mine, theirs in zip(model.wiring.inputs, inputs, strict=True):
        order = theirs.layout.feature_order
        if mine.layer.is_input and mine.layout.feature_order is None and order is not None and mine.shape[-1]:
            mine.layout, adopted = replace(mine.layout, feature_order=order), True
    for call in model.wiring.calls if adopted else ():
        layer = call.layer
        if call.inputs and layer.calls[0] is call:
            layer.rearrange_for(call.inputs[0].layout)
            adopt_feature_order(layer, call.inputs)
        layouts = layer.output_layouts(call.inputs, [y.node for y in call.outputs])
        for y, layout in zip(call.outputs, layouts, strict=True):
            y.layout = replace(layout, masked=y.layout.masked)

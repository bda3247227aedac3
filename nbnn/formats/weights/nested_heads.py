"""The order in which a file lists the weights of a head that has a flat Input, and is nested behind a Flatten.

Such a head lists its features as they arrive, and nbnn's files say so. Those of 0.1 say nothing: there, a head that had
no weights when it was first nested went over to channels-first. Code that built the same model did the same.
"""

from collections.abc import Mapping, Sequence
from copy import copy

from nbnn.errors import ShapeError
from nbnn.formats.weights.data_note import DataNote
from nbnn.graph.node import Array
from nbnn.network.array_match import listed
from nbnn.network.network import Network
from nbnn.network.parameter import Parameter
from nbnn.network.tensor import Layout, Tensor

Features = tuple[int, Array]


def listed_channels_first(network: Network, arrays: Mapping[str, Parameter], note: DataNote) -> dict[str, Features]:
    """Those of a file's arrays that list the map channels-first, with the `features` that this gives them."""
    models = dict.fromkeys(model for layer in network.all_layers() for model in layer.holders)
    found: dict[str, Features] = {}
    for head in (each for each in models if isinstance(each, Network) and each.calls and not note.as_computed):
        features: dict[Parameter, Features] = {}
        _follow(head, head.calls[0].inputs, features)
        own = {name: features[each] for name, each in arrays.items() if each in features}
        if own and note.is_empty and head._was_nested_empty is None:
            raise ShapeError(
                "A nested model with an Input of its own takes a flattened map, and the file does not say whether it "
                f"lists that map's features channels-first or as they arrive: {listed(list(own))}. The model is "
                "unchanged.\nLoad the file into a model that is built by the code that wrote it."
            )
        if head._was_nested_empty or not note.is_empty:
            found |= own
    return found


def _follow(head: Network, arriving: Sequence[Tensor], features: dict[Parameter, Features]) -> list[Layout]:
    """The layouts of its outputs, and its `features`, had its inputs been made like those that arrive."""
    twins: dict[Tensor, Tensor] = {}

    def give(x: Tensor, layout: Layout) -> None:
        if x.layout.feature_order is None and layout.feature_order is not None and x.shape[-1]:
            twins[x] = copy(x)
            twins[x].layout = layout

    for x, outer in zip(head.inputs, arriving, strict=True):
        if x.layer.is_input:
            give(x, outer.layout)
    for call in (each for each in head.wiring.calls if not twins.keys().isdisjoint(each.inputs)):
        layer, inputs = call.layer, [twins.get(x, x) for x in call.inputs]
        is_first, order = layer.calls[0] is call, inputs[0].layout.feature_order
        if is_first and order is not None:
            along = (each for each in layer.own_parameters.values() if each.feature_axis is not None)
            features.update({each: (each.feature_axis, order) for each in along})
        if isinstance(layer, Network) and is_first:
            layouts = _follow(layer, inputs, features)
        else:
            layouts = layer.output_layouts(inputs, [y.node for y in call.outputs])
        for y, layout in zip(call.outputs, layouts, strict=True):
            give(y, layout)
    return [twins.get(y, y).layout for y in head.outputs]

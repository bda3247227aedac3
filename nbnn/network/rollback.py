"""Undoes a connection that fails."""

from collections.abc import Iterator
from contextlib import contextmanager

from nbnn.graph.build_context import building
from nbnn.graph.node import topological
from nbnn.network.definition import layers_inside
from nbnn.network.tensor import AnyLayer


@contextmanager
def undone_on_error(*layers: AnyLayer) -> Iterator[None]:
    """Around connecting some layers. After an error they, the layers inside them and their outputs are as they were."""
    reached = topological(layers, layers_inside)
    states = [dict(vars(each), calls=list(each.calls), own_parameters=dict(each.own_parameters)) for each in reached]
    forms = [(y, y.node, y.layout) for each in reached for call in each.calls for y in call.outputs]
    try:
        with building(is_connecting=True):
            yield
    except BaseException:
        announced = [each for each, state in zip(reached, states, strict=True) if each.calls != state["calls"]]
        for layer, state in zip(reached, states, strict=True):
            vars(layer).update(state)
            for name in vars(layer).keys() - state.keys():
                del vars(layer)[name]
        for y, node, layout in forms:
            y.node, y.layout = node, layout
        for layer in announced:
            layer.changed.emit()
        raise

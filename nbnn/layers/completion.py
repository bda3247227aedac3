"""Passes input shapes through a graph that was wired without them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress

from nbnn.errors import ShapeError
from nbnn.layers.arguments import is_integer
from nbnn.layers.layer import InputLayer
from nbnn.layers.rollback import undone_on_error
from nbnn.layers.tensor import Call
from nbnn.layers.wiring import Wiring

GivenShape = Sequence[int | None]


def complete(wiring: Wiring, input_shapes: Mapping[str, GivenShape]) -> None:
    """Give shapes to the inputs that lack one, and to all that follows from them. After an error nothing has changed.

    The shapes include the batch, whose size is left free if the graph also works with another.
    """
    waiting = [x.layer for x in wiring.inputs if not x.has_shape and isinstance(x.layer, InputLayer)]
    given = {layer: _checked(name, input_shapes[name]) for layer in waiting if (name := layer.name) in input_shapes}
    calls = [call for call in wiring.calls if not call.outputs[0].has_shape]
    tensors = [*(layer.output for layer in given), *(y for call in calls for y in call.outputs)]
    before = [(x, x.node, x.layout) for x in tensors]
    layers = dict.fromkeys([*given, *(call.layer for call in calls)])
    try:
        with ExitStack() as stack:
            for layer in layers:
                stack.enter_context(undone_on_error(layer))
            _pass_shapes(given, calls)
            _free_batch(given, calls)
    except BaseException:
        for x, node, layout in before:
            x.become(node, layout)
        raise
    for layer in layers:
        layer.changed.emit()


def _checked(name: str, shape: GivenShape) -> GivenShape:
    sizes = tuple(shape) if isinstance(shape, Iterable) else ()
    if not (sizes and all(size is None or (is_integer(size) and size > 0) for size in sizes)):
        raise ShapeError(f'The input "{name}" needs positive sizes or None, the batch included, but got {shape!r}.')
    return sizes


def _pass_shapes(given: Mapping[InputLayer, GivenShape], calls: Sequence[Call]) -> None:
    for layer, (rows, *row) in given.items():
        layer.set_shape(row, rows)
    for call in calls:
        for y, (node, layout) in zip(call.outputs, call.layer.infer(call), strict=True):
            y.become(node, layout)


def _free_batch(given: Mapping[InputLayer, GivenShape], calls: Sequence[Call]) -> None:
    """The batch is the first axis of the main input, and of each input that is as long."""
    main = next((layer for layer in given if layer.name == "data"), next(iter(given), None))
    if main is None or (rows := given[main][0]) is None:
        return
    with suppress(ShapeError):
        # An unknown size is taken to equal any other, so only a second true size shows that the graph needs the first.
        for size in (rows + 1, None):
            _pass_shapes({x: (size, *shape[1:]) if shape[0] == rows else shape for x, shape in given.items()}, calls)
        return
    _pass_shapes(given, calls)

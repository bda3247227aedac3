"""Passes input shapes through a graph that was wired without them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

from nbnn.errors import ShapeError
from nbnn.network.arguments import are_sizes
from nbnn.network.inputs import InputLayer
from nbnn.network.layer import Layer
from nbnn.network.rollback import undone_on_error
from nbnn.network.tensor import Call
from nbnn.network.time_axis import is_time_major
from nbnn.network.wiring import Wiring

GivenShape = Sequence[int | None]

# The inputs whose sizes came from a call and not from the user, so that a later call may change them.
_SIZED_BY_CALLS: WeakSet[Layer] = WeakSet()


def complete(wiring: Wiring, input_shapes: Mapping[str, GivenShape]) -> None:
    """Give shapes to the inputs that lack one, and to all that follows from them. After an error nothing has changed.

    The shapes include the batch, whose size is left free if the graph also works with another.
    """
    with completed(wiring, input_shapes, are_examples=False):
        pass


@contextmanager
def completed(wiring: Wiring, input_shapes: Mapping[str, GivenShape], *, are_examples: bool) -> Iterator[None]:
    """As `complete`, but an error in the block undoes it too.

    Shapes that `are_examples` come from one call, and say nothing about the next: every size stays free that can.
    """
    outgrown = are_examples and is_outgrown(wiring, input_shapes)
    sources = [x.layer for x in wiring.inputs if isinstance(x.layer, InputLayer)]
    waiting = [layer for layer in sources if not layer.output.has_shape or (outgrown and layer in _SIZED_BY_CALLS)]
    given = {layer: _checked(name, input_shapes[name]) for layer in waiting if (name := layer.name) in input_shapes}
    calls = [call for call in wiring.calls if outgrown or not call.outputs[0].has_shape]
    layers = dict.fromkeys([*given, *(call.layer for call in calls)])
    with undone_on_error(*layers):
        _pass_shapes(given, calls)
        _free_sizes(given, calls, are_examples)
        yield
    _SIZED_BY_CALLS.update(given if are_examples else ())
    for layer in layers:
        layer.changed.emit()


def takes_shapes_from_calls(wiring: Wiring) -> bool:
    return any(not x.has_shape or x.layer in _SIZED_BY_CALLS for x in wiring.inputs)


def is_outgrown(wiring: Wiring, input_shapes: Mapping[str, GivenShape]) -> bool:
    """Whether a size differs that an earlier call fixed. A flattened map suits a few sizes, yet cannot be free."""
    return any(
        len(shape := input_shapes.get(x.layer.name, ())) == x.ndim
        and any(old not in (None, new) for old, new in zip(x.shape, shape, strict=True))
        for x in wiring.inputs
        if x.layer in _SIZED_BY_CALLS
    )


def checked_shapes(input_shapes: Any) -> dict[str, GivenShape]:
    """What a user gave as `input_shapes`."""
    if not isinstance(given := {} if input_shapes is None else input_shapes, Mapping):
        raise TypeError(f'input_shapes is a dict by name, such as {{"data": (1, 3, 224, 224)}}, but got {given!r}.')
    return {name: _checked(name, shape) for name, shape in given.items()}


def refuse_unknown_names(input_shapes: Iterable[str], inputs: Sequence[str], labels: Sequence[str]) -> None:
    if unknown := [name for name in input_shapes if name not in (*inputs, *labels)]:
        raise ShapeError(f'input_shapes names "{unknown[0]}", but the inputs are: {", ".join(inputs)}.')


def _checked(name: str, shape: GivenShape) -> GivenShape:
    sizes = tuple(shape) if isinstance(shape, Iterable) else ()
    if not (sizes and are_sizes(sizes)):
        raise ShapeError(f'The input "{name}" needs positive sizes or None, the batch included, but got {shape!r}.')
    return sizes


def _pass_shapes(given: Mapping[InputLayer, GivenShape], calls: Sequence[Call], *, trains: bool = True) -> None:
    for layer, (rows, *row) in given.items():
        layer.set_shape(row, rows)
    for call in calls:
        for y, (node, layout) in zip(call.outputs, call.layer.infer(call, trains=trains), strict=True):
            y.become(node, layout)


def _free_sizes(given: Mapping[InputLayer, GivenShape], calls: Sequence[Call], all_axes: bool) -> None:
    """The batch is the first axis of the main input, or the second if the first is time."""
    main = next((layer for layer in given if layer.name == "data"), next(iter(given), None))
    if main is None:
        return
    shapes = _freed(given, calls, 0, given[main][0], [1])
    # Cells that are unrolled along the first axis fix its size.
    if len(given[main]) > 1 and (shapes[main][0] is not None or is_time_major(calls)):
        shapes = _freed(shapes, calls, 1, given[main][1], [1])
    if all_axes:
        for axis, size in dict.fromkeys(each for shape in shapes.values() for each in enumerate(shape)):
            # A graph may need a multiple of some size, or a size close to this one.
            if axis and size:
                shapes = _freed(shapes, calls, axis, size, [1, -1, size] if size > 1 else [1])


def _freed(
    shapes: Mapping[InputLayer, GivenShape], calls: Sequence[Call], axis: int, size: int | None, steps: Sequence[int]
) -> Mapping[InputLayer, GivenShape]:
    """Leave an axis free, in each input where it has this size, if the graph also works one of `steps` away."""

    def resized(new: int | None) -> dict[InputLayer, GivenShape]:
        return {x: [new if each == (axis, size) else each[1] for each in enumerate(old)] for x, old in shapes.items()}

    def works(new: int | None) -> bool:
        try:
            _pass_shapes(resized(new), calls, trains=new is None)  # The others are only tried, which halves the work.
        except ShapeError:
            return False
        return True

    if size is None:
        return shapes
    # An unknown size is taken to equal any other, so only a second true size shows that the graph needs the first.
    if any(works(size + step) for step in steps) and works(None):
        return resized(None)
    _pass_shapes(shapes, calls)
    return shapes

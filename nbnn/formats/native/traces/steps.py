"""A trace of public ops, and how it is played back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from nbnn.errors import FormatError, NbnnError
from nbnn.formats import limits
from nbnn.formats.faults import blamed_on_file
from nbnn.graph import ops, sizes
from nbnn.graph.node import Node
from nbnn.network import masks
from nbnn.network.layer import Layer
from nbnn.network.trace import current_trace


@dataclass(frozen=True)
class Value:
    """Refers to a value of the trace. Its inputs are numbered first, and then the results of each step.

    A step has one result, but for `scan`, which has one for each state, and `if`, which has those of its traces.
    """

    number: int


class Step(NamedTuple):
    """A call of the op with this name in `nbnn.ops`, or one of these:

    param(role), update(role, value), add_loss(value, of), mask_of(x), with_mask(y, mask) and random_key(), as on a
    layer; size(tensor, axis), for a size that varies; number(name, *numbers), for `sizes.FUNCTIONS` of such sizes; and
    if(test, then, otherwise, inputs), which plays one of two traces, each with numbers of its own.
    """

    op: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass
class OpsTrace:
    """Steps, and which values come out.

    A rule of `custom_gradient` is a trace too. Its one input is the gradient, and its numbers go on from the last of
    the trace around it, whose values it may use.

    So is the body in `scan(body, initial, inputs, reverse=...)`. Its inputs are the states and then the slices, and its
    outputs are the new states. Its numbers go on from the values that were made before the step.
    """

    steps: list[Step] = field(default_factory=list)
    outputs: tuple[Value | None, ...] = ()


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """Change each item of some arguments, the bounds of slices included. Lists and ranges become tuples."""
    if isinstance(value, list | tuple | range):
        return tuple(map_leaves(each, change) for each in value)
    if isinstance(value, dict):
        return {key: map_leaves(each, change) for key, each in value.items()}
    if isinstance(value, slice):
        return slice(*map_leaves((value.start, value.stop, value.step), change))
    return change(value)


@blamed_on_file("a stored trace cannot be played: ", sparing=(NbnnError,))
def replay(trace: OpsTrace, inputs: Sequence[Any], layer: Layer | None = None) -> list[Any]:
    """Call the ops again, on inputs of any size that the trace leaves free. `layer` has the parameters."""
    values = list(inputs)

    def resolve(leaf: Any) -> Any:
        if isinstance(leaf, OpsTrace):
            return lambda dy: _only(replay(leaf, [*values, dy], layer))
        return values[leaf.number] if isinstance(leaf, Value) else leaf

    for step in trace.steps:
        if step.op == "scan":
            body, *others = step.args
            args, kwargs = map_leaves((others, step.kwargs), resolve)
            values.extend(ops.scan(lambda *turn, body=body: replay(body, [*values, *turn], layer), *args, **kwargs))
            continue
        if step.op == "if":
            test, then, otherwise, given = step.args
            values.extend(replay(then if sizes.holds(resolve(test)) else otherwise, list(map(resolve, given)), layer))
            continue
        args, kwargs = map_leaves((step.args, step.kwargs), resolve)
        function = partial(_BESIDE_OPS[step.op], layer) if step.op in _BESIDE_OPS else ops.BY_NAME[step.op]
        values.append(function(*args, **kwargs))
    return [resolve(each) for each in trace.outputs]


def _only(outputs: Sequence[Any]) -> Node | None:
    if len(outputs) != 1 or not isinstance(outputs[0], Node | None):
        raise FormatError(f"a stored gradient rule must give one tensor, but gives {outputs!r:.80}.")
    return outputs[0]


def is_step_name(name: str) -> bool:
    return name in ops.BY_NAME or name in _BESIDE_OPS or name == "if"


def _param(layer: Layer, role: str) -> Node:
    return layer.param(role, layer.own_parameters[role].shape)


def _number(layer: Layer | None, name: str, *numbers: Any) -> Any:
    values = list(map(sizes.stand_in, numbers))
    bits = [each.bit_length() if isinstance(each, int) else 0 for each in values]
    if any(isinstance(each, str | tuple) for each in numbers) or max(bits) > limits.NUMBER_BITS:
        raise ValueError(f'cannot work out "{name}" of sizes: they must be numbers of up to {limits.NUMBER_BITS} bits.')
    if name == "pow" and isinstance(values[1], int) and bits[0] * values[1] > limits.NUMBER_BITS:
        raise ValueError(f"cannot raise a size to the power of {numbers[1]}.")
    return sizes.FUNCTIONS[name](*numbers)


_BESIDE_OPS: dict[str, Callable[..., Any]] = {
    "param": _param,
    "update": lambda layer, role, value: layer.update(role, value),
    "add_loss": lambda layer, value, of=None: layer.add_loss(value, of),
    "mask_of": lambda layer, x: masks.mask_or_all(x),
    "with_mask": lambda layer, y, mask: masks.masked_alias(y, mask),
    "random_key": lambda layer: current_trace().next_key(),
    "size": lambda layer, x, axis: x.shape[axis],
    "number": _number,
}

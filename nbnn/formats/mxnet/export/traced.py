"""Writes any layer in MXNet's operators, from the trace of the ops that it calls in inference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from nbnn.errors import FormatError
from nbnn.formats.mxnet.export import elementwise
from nbnn.formats.mxnet.export.array_moves import NO_FREE_SHAPES, Measured, Ruler
from nbnn.formats.mxnet.export.held import Held
from nbnn.formats.mxnet.export.rules import apply_op
from nbnn.formats.native.traces.steps import ARITHMETIC, Step, Value, map_leaves
from nbnn.formats.native.traces.verification import ops_trace
from nbnn.graph import ops
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import topological, variable
from nbnn.graph.shapes import is_known
from nbnn.network.layer import Layer

_ON_TENSORS: dict[str, Callable[..., Any]] = ARITHMETIC | {
    "floordiv": lambda a, b: ops.floor(a / b),
    "mod": lambda a, b: a - b * ops.floor(a / b),
    "ceil": lambda x: x.through("ceil"),
    "floor": ops.floor,
    # Python rounds halves to even numbers.
    "round": lambda x: ops.where(ops.equal(x - ops.floor(x), 0.5), 2 * ops.floor(x / 2 + 0.5), ops.floor(x + 0.5)),
    "float": lambda x: x,
    "sqrt": ops.sqrt,
}


@dataclass
class _Free:
    """A number that depends on a free size: a stand-in for shapes, and a tensor for arithmetic."""

    stand_in: Any
    tensor: Held


def traced(layer: Layer, inputs: Sequence[Held], parameter: Callable[[str], Held]) -> list[Held]:
    trace = ops_trace(layer, [variable(x.shape, x.like.dtype) for x in inputs], trainable=layer.trainable)
    steps = {number: _without_gradient(step) for number, step in enumerate(trace.steps, start=len(inputs))}
    values: dict[int, Any] = dict(enumerate(inputs))
    # Only what the outputs need, since the rest, such as a key for training, may have no equivalent.
    results = _numbers_in(trace.outputs)
    for number in topological(results, lambda n: _numbers_in(steps[n][1:]) if n in steps else []):
        if number in steps:
            op, *arguments = steps[number]
            args, kwargs = map_leaves(arguments, lambda leaf: values[leaf.number] if isinstance(leaf, Value) else leaf)
            values[number] = parameter(*args) if op == "param" else _result(steps[number].op, args, kwargs)
    return [values[number] for number in results]


def _without_gradient(step: Step) -> Step:
    return Step("constant", step.args[:1], {}) if step.op == "custom_gradient" else step


def _numbers_in(arguments: Any) -> list[int]:
    numbers: list[int] = []
    map_leaves(arguments, lambda leaf: numbers.append(leaf.number) if isinstance(leaf, Value) else None)
    return numbers


def _result(op: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if op == "size":
        return _size(*args)
    if op == "number":
        return _number(*args)
    if op == "random_key":
        raise FormatError("it draws random numbers outside training, and MXNet would draw others.")
    if op == "full":
        return _full(*args, **kwargs)
    is_arithmetic = op in elementwise.RULES or op == "constant"
    return apply_op(op, *map_leaves((args, kwargs), _as_tensor if is_arithmetic else _as_size))


def _full(shape: Any, value: Any, dtype: Any = FLOAT32) -> Held:
    if isinstance(value, _Free):
        return (_full(shape, 1) * value.tensor).astype(dtype)
    return apply_op("full", (map_leaves(shape, _as_size), value, dtype), {})


def _size(x: Held, axis: int) -> Any:
    if is_known(x.shape[axis]):
        return x.shape[axis]
    size = Measured(x.shape[axis])
    size.ruler = Ruler(x.port, x.held_axis(axis))
    return _Free(size, Held(size.ruler.length(), variable(())))


def _number(name: str, *operands: Any) -> Any:
    numbers = [each.stand_in if isinstance(each, _Free) else each for each in operands]
    value = ARITHMETIC[name](*numbers)
    cancels = name in ("add", "sub") or (name in ("floordiv", "truediv") and numbers[0] % numbers[1] == 0)
    is_exact = all(not isinstance(each, _Free) or not is_known(each.stand_in) for each in operands)
    if not any(isinstance(each, _Free) for each in operands) or (cancels and is_exact and is_known(value)):
        return value
    return _Free(value, _ON_TENSORS[name](*map(_as_tensor, operands)))


def _as_tensor(leaf: Any) -> Any:
    return leaf.tensor if isinstance(leaf, _Free) else leaf


def _as_size(leaf: Any) -> Any:
    if not isinstance(leaf, _Free):
        return leaf
    if is_known(leaf.stand_in):
        raise FormatError(NO_FREE_SHAPES)
    return leaf.stand_in

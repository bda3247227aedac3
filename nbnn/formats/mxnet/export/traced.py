"""Writes any layer in MXNet's operators, from the trace of the ops that it calls in inference."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from nbnn.errors import FormatError
from nbnn.formats.mxnet.export import elementwise
from nbnn.formats.mxnet.export.array_moves import NO_FREE_SHAPES, ruler_for
from nbnn.formats.mxnet.export.held import Held
from nbnn.formats.mxnet.export.rules import apply_op
from nbnn.formats.native.traces.steps import OpsTrace, Step, Value, map_leaves
from nbnn.formats.native.traces.verification import ops_trace
from nbnn.graph import ops, sizes
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.node import topological, variable
from nbnn.graph.shapes import settled_shape
from nbnn.graph.sizes import is_free
from nbnn.network.layer import Layer

_ON_TENSORS: dict[str, Callable[..., Any]] = sizes.FUNCTIONS | {
    "floordiv": lambda a, b: ops.floor(a / b),
    "ceil": lambda x: x.through("ceil"),
    "floor": ops.floor,
    # Python rounds halves to even numbers.
    "round": lambda x: ops.where(ops.equal(x - ops.floor(x), 0.5), 2 * ops.floor(x / 2 + 0.5), ops.floor(x + 0.5)),
    "float": lambda x: x,
    "float32": lambda x: x,
    "sqrt": ops.sqrt,
    "min": ops.minimum,
    "within": ops.minimum,
    "max": ops.maximum,
    "le": ops.less_equal,
    "eq": ops.equal,
    "where": ops.where,
}
_TAKING_SIZES = ("reshape", "broadcast_to", "subscript", "arange", "one_hot")


def traced(layer: Layer, inputs: Sequence[Held], parameter: Callable[[str], Held]) -> list[Held]:
    try:
        return _played(ops_trace(layer, [x.like for x in inputs], trainable=layer.trainable), inputs, parameter)
    except FormatError:
        # It was connected to the sizes that long inputs have, and may need them. MXNet then refuses others.
        if all(x.shape == settled_shape(x.shape) for x in inputs):
            raise
        return traced(layer, [ops.reshape(x, settled_shape(x.shape)) for x in inputs], parameter)


def _played(trace: OpsTrace, inputs: Sequence[Held], parameter: Callable[[str], Held]) -> list[Held]:
    values: dict[int, Any] = dict(enumerate(inputs))
    steps: dict[int, Step] = {}
    for step in trace.steps:
        for _ in step.args[1] if step.op == "scan" else [step]:
            steps[len(inputs) + len(steps)] = _without_gradient(step)

    def resolved(arguments: Any) -> Any:
        """Only what these need, since the rest, such as a key for training, may have no equivalent."""
        for number in topological(_numbers_in(arguments), lambda n: _numbers_in(steps[n][1:]) if n in steps else []):
            if number not in values:
                op, args, kwargs = map_leaves(steps[number], value_of)
                values[number] = parameter(*args) if op == "param" else _result(op, args, kwargs)
        return map_leaves(arguments, value_of)

    def value_of(leaf: Any) -> Any:
        return values[leaf.number] if isinstance(leaf, Value) else leaf

    if not (trace.steps and trace.steps[-1].op == "if"):
        return list(resolved(trace.outputs))
    test, then, otherwise, _ = resolved(trace.steps[-1].args)
    if is_free(test):
        raise FormatError(f"its steps depend on whether {test}, and sizes vary. Give the Input fixed sizes.")
    return _played(then if test else otherwise, inputs, parameter)


def _without_gradient(step: Step) -> Step:
    return Step("constant", step.args[:1], {}) if step.op == "custom_gradient" else step


def _numbers_in(arguments: Any) -> list[int]:
    numbers: list[int] = []
    map_leaves(arguments, lambda leaf: numbers.append(leaf.number) if isinstance(leaf, Value) else None)
    return numbers


def _result(op: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if op == "size":
        return args[0].shape[args[1]]
    if op == "number":
        return sizes.FUNCTIONS[args[0]](*args[1:])
    if op == "random_key":
        raise FormatError("it draws random numbers outside training, and MXNet would draw others.")
    if op == "full":
        return _full(*args, **kwargs)
    if op not in _TAKING_SIZES:
        args, kwargs = map_leaves((args, kwargs), _as_tensor if op in (*elementwise.RULES, "constant") else _known)
    return apply_op(op, args, kwargs)


def _full(shape: Any, value: Any, dtype: Any = FLOAT32) -> Held:
    if is_free(value):
        return cast(Held, _full(shape, 1) * _as_tensor(value)).astype(dtype)
    return apply_op("full", (shape, value, dtype), {})


def _as_tensor(leaf: Any) -> Any:
    if not is_free(leaf):
        return leaf
    if not _rounds_alike(leaf):
        raise FormatError(f"it uses {leaf}, which float32 rounds otherwise at some sizes. Write n * 7 // 10 for 0.7.")
    tensor = sizes.folded(leaf, lambda axis: Held(ruler_for(axis).length(), variable(())), _ON_TENSORS)
    return tensor.seen_as(variable((), INT32 if leaf.is_whole else FLOAT32))


def _rounds_alike(number: Any, is_rounded: bool = False) -> bool:
    """Whether each float that it rounds to a whole number is exact in few bits."""
    if not is_free(number):
        return not (is_rounded and isinstance(number, float) and number * 1024 % 1)
    op, operands = number.parts
    return all(_rounds_alike(each, is_rounded or op in ("floor", "ceil", "round")) for each in operands)


def _known(leaf: Any) -> Any:
    if is_free(leaf):
        raise FormatError(NO_FREE_SHAPES)
    return leaf

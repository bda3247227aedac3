"""The public operations, `nbnn.ops`.

Inside a layer or a loss they take and give nodes. On the tensors between layers, each call becomes a layer of its own.
"""

from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import wraps
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

import numpy as np

from nbnn.graph import (
    autodiff,
    convolution,
    elementwise,
    functions,
    indexing,
    movement,
    node,
    pooling,
    products,
    quantizers,
    random,
    reductions,
    sorting,
)
from nbnn.graph import scan as scanning
from nbnn.graph.composed import arithmetic, entropies, manipulation, sampling, statistics
from nbnn.graph.composed import einsum as einstein
from nbnn.graph.dtype import FLOAT32, cast_target, stored_as
from nbnn.graph.op_listener import F, heard_as
from nbnn.graph.operators import SPELT_OPS, Operators, as_operand
from nbnn.graph.scan_body import watched

# Saved models refer to ops by these names, and to their arguments by name or position, so neither may change.
BY_NAME: dict[str, Callable[..., Any]] = {}
COMPOSED: set[str] = set()
"""The names that no trace holds, because it holds the ops that they call."""


_X = TypeVar("_X", bound=Operators)


class _Op(Protocol):
    """Tells type checkers that an op gives a node for nodes, and a tensor for tensors."""

    @overload
    def __call__(self, x: _X | Sequence[_X], /, *args: Any, **kwargs: Any) -> _X: ...
    @overload
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...


def _node_op(function: F, name: str | None = None) -> F:
    """An op for use inside a layer or a loss only."""
    name = name or function.__name__
    heard = BY_NAME[name] = heard_as(name)(function)
    return heard


def _op(function: Callable[..., node.Node], name: str | None = None) -> _Op:
    return _for_tensors_too(_node_op(function, name), name or function.__name__)


def _composed(function: Callable[..., Any], name: str | None = None) -> _Op:
    """An op that traces record as the ops that it calls. Between layers it is one layer, like any other."""
    name = name or function.__name__
    BY_NAME[name] = function
    COMPOSED.add(name)
    return _for_tensors_too(heard_as(name, is_composed=True)(function), name)


def _for_tensors_too(on_nodes: Callable[..., Any], name: str) -> Callable[..., Any]:
    starts_with_node = on_nodes.__annotations__.get("x") is node.Node

    @wraps(on_nodes)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        for argument in (*args, *kwargs.values()):
            for each in argument if isinstance(argument, list | tuple) else (argument,):
                if hasattr(each, "_apply_op"):
                    return each._apply_op(name, *as_operand((args, kwargs)))
        if starts_with_node and args and isinstance(args[0], (int, float, np.ndarray)):
            args = (node.constant(args[0]), *args[1:])
        return on_nodes(*args, **kwargs)

    SPELT_OPS[name] = dispatch
    return dispatch


def _is_in_graph(x: Any) -> bool:
    return isinstance(x, node.Node) or hasattr(x, "_apply_op")


def _quantizer(function: Callable[[node.Node], node.Node], values: Callable[..., Any]) -> _Op:
    """An op that computes at once on an array. Floats keep their type."""
    in_graph = _op(function)

    @wraps(function)
    def dispatch(x: Any) -> Any:
        if _is_in_graph(x):
            return in_graph(x)
        array = x if hasattr(x, "__cuda_array_interface__") else np.asarray(x)
        stored_as(array.dtype)  # Refuses what holds no numbers.
        floats = array if array.dtype.kind == "f" else array.astype(FLOAT32)
        with np.errstate(invalid="ignore"):
            return values(floats, np).astype(floats.dtype)

    return dispatch


constant = _node_op(node.constant)
full = _node_op(node.full)
_node_op(node.arange)
arange = manipulation.arange
zeros: Callable[..., Any] = _composed(manipulation.zeros)
ones: Callable[..., Any] = _composed(manipulation.ones)
zeros_like = _composed(manipulation.zeros_like)
ones_like = _composed(manipulation.ones_like)
eye = _composed(manipulation.eye)
random_uniform = _node_op(random.uniform, "random_uniform")
random_normal = _composed(sampling.random_normal)
fold_in = _node_op(random.fold_in)
custom_gradient = _node_op(autodiff.custom_gradient)
scan = _node_op(watched(scanning.scan))
stop_gradient = _op(autodiff.stop_gradient)

add = _op(elementwise.add)
subtract = _op(elementwise.subtract)
multiply = _op(elementwise.multiply)
divide = _op(elementwise.divide)
negative = _op(elementwise.negative)
abs = _op(elementwise.absolute, "abs")
sign = _op(elementwise.sign)
square = _op(elementwise.square)
sqrt = _op(elementwise.sqrt)
exp = _op(elementwise.exp)
log = _op(elementwise.log)
tanh = _op(elementwise.tanh)
erf = _op(elementwise.erf)
floor = _op(elementwise.floor)
maximum = _op(elementwise.maximum)
minimum = _op(elementwise.minimum)
_clip = _op(elementwise.clip)
less = _op(elementwise.less)
less_equal = _op(elementwise.less_equal)
equal = _op(elementwise.equal)
not_equal = _op(elementwise.not_equal)
logical_and = _op(elementwise.logical_and)
logical_or = _op(elementwise.logical_or)
logical_not = _op(elementwise.logical_not)
where = _op(elementwise.where)
_cast = _op(elementwise.cast)
ceil = _composed(arithmetic.ceil)
round = _composed(arithmetic.round_to_even, "round")
floor_divide = _op(elementwise.floor_divide)
mod = _op(elementwise.mod)
isnan = _composed(arithmetic.isnan)
sin = _op(elementwise.sin)
cos = _op(elementwise.cos)


@wraps(elementwise.cast)
def cast(x: Any, dtype: Any) -> Any:
    return _cast(x, cast_target(dtype).name if isinstance(dtype, type) else dtype)  # A file would call `int` "int64".


SPELT_OPS["cast"] = cast


def clip(x: Any, low: Any, high: Any) -> Any:
    """Limit `x` to a range, which None leaves open. The gradient passes at both bounds."""
    return _clip(x, x if low is None else low, x if high is None else high)


def greater(a: Any, b: Any) -> Any:
    """a > b, as booleans."""
    return less(b, a)


def greater_equal(a: Any, b: Any) -> Any:
    """a >= b, as booleans."""
    return less_equal(b, a)


def shape(x: Any) -> Any:
    """The same as `x.shape`."""
    return x.shape


power = _op(functions.power)
rsqrt = _op(functions.rsqrt)
log1p = _op(functions.log1p)
expm1 = _op(functions.expm1)
relu = _op(functions.relu)
relu6 = _op(functions.relu6)
leaky_relu = _op(functions.leaky_relu)
elu = _op(functions.elu)
selu = _op(functions.selu)
gelu = _op(functions.gelu)
sigmoid = _op(functions.sigmoid)
hard_sigmoid = _op(functions.hard_sigmoid)
silu = _op(functions.silu)
softplus = _op(functions.softplus)
softsign = _op(functions.softsign)
softmax = _op(functions.softmax)
log_softmax = _op(functions.log_softmax)
log_sigmoid = _composed(entropies.log_sigmoid)
binary_crossentropy = _composed(entropies.binary_crossentropy)
categorical_crossentropy = _composed(entropies.categorical_crossentropy)
sparse_categorical_crossentropy = _composed(entropies.sparse_categorical_crossentropy)

det_sign = _quantizer(quantizers.det_sign, quantizers.signs)
approx_sign = _quantizer(quantizers.approx_sign, quantizers.signs)
round_ste = _quantizer(quantizers.round_ste, quantizers.round_away)
_gradient_cancel = _op(quantizers.gradient_cancel)


@wraps(quantizers.gradient_cancel)
def gradient_cancel(x: Any, threshold: float = 1.0) -> Any:
    if _is_in_graph(x):
        return _gradient_cancel(x, threshold)
    quantizers.check_threshold(threshold)
    # The arrays and sparse matrices of NumPy, SciPy and CuPy all copy themselves.
    copy = x.copy() if hasattr(x, "dtype") and hasattr(x, "copy") else np.array(x)
    stored_as(copy.dtype)  # Refuses what holds no numbers.
    return copy


sum = _op(reductions.reduce_sum, "sum")
max = _op(reductions.reduce_max, "max")
min = _op(reductions.reduce_min, "min")
mean = _op(reductions.mean)
argmax = _op(reductions.argmax)
argmin = _composed(statistics.argmin)
var = _composed(statistics.var)
std = _composed(statistics.std)
norm = _composed(statistics.norm)
normalize = _composed(statistics.normalize)
logsumexp = _composed(statistics.logsumexp)
cumsum = _op(statistics.cumsum)
argsort = _op(sorting.argsort)
sort = _composed(statistics.sort)
top_k: Callable[..., Any] = _composed(statistics.top_k)
in_top_k = _composed(statistics.in_top_k)
any = _composed(statistics.reduce_any, "any")
all = _composed(statistics.reduce_all, "all")

reshape = _op(movement.reshape)
expand_dims = _op(movement.expand_dims)
squeeze = _op(movement.squeeze)
transpose = _op(movement.transpose)
moveaxis = _op(movement.moveaxis)
broadcast_to = _op(movement.broadcast_to)
subscript = _op(movement.subscript)
flip = _op(movement.flip)
pad = _op(movement.pad)
concatenate = _op(movement.concatenate)
stack = _op(movement.stack)
swapaxes = _composed(manipulation.swapaxes)
split: Callable[..., Any] = _composed(manipulation.split)
tile = _composed(manipulation.tile)
repeat = _composed(manipulation.repeat)
tril = _composed(manipulation.tril)
triu = _composed(manipulation.triu)

take = _op(indexing.take)
take_along_axis = _op(manipulation.take_along_axis)
one_hot = _op(indexing.one_hot)
matmul = _op(products.matmul)
einsum = _composed(einstein.einsum)
conv = _op(convolution.conv)
conv_transpose = _op(convolution.conv_transpose)
max_pool = _op(pooling.max_pool)
average_pool = _op(pooling.average_pool)

# What PyTorch, TensorFlow and Keras call some of them.
_ELSEWHERE = {
    "concatenate": "cat concat",
    "clip": "clamp clip_by_value",
    "expand_dims": "unsqueeze",
    "transpose": "permute",
    "reshape": "view flatten",
    "split": "chunk",
    "take_along_axis": "gather",
    "matmul": "dot mm bmm",
    "repeat": "repeat_interleave",
    "stop_gradient": "detach",
    "constant": "tensor array convert_to_tensor",
    "random_normal": "randn randn_like normal",
    "random_uniform": "rand rand_like uniform",
    "silu": "swish",
    "top_k": "topk",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        known = [ours for ours, theirs in _ELSEWHERE.items() if name in theirs.split()]
        close = known or get_close_matches(name.removeprefix("reduce_"), BY_NAME, n=1, cutoff=0.7)
        raise AttributeError(f"nbnn.ops has no {name!r}." + (f" Did you mean {close[0]!r}?" if close else ""))

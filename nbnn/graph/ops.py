"""The public operations, `nbnn.ops`.

Inside a layer or a loss they take and give nodes. On the tensors between layers, each call becomes a layer of its own.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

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
)
from nbnn.graph import scan as scanning
from nbnn.graph.listening import F, heard_as

# Saved models refer to ops by these names, and to their arguments by name or position, so neither may change.
BY_NAME: dict[str, Callable[..., Any]] = {}


def _node_op(function: F, name: str | None = None) -> F:
    """An op for use inside a layer or a loss only."""
    name = name or function.__name__
    heard = BY_NAME[name] = heard_as(name)(function)
    return heard


def _op(function: Callable[..., node.Node], name: str | None = None) -> Callable[..., Any]:
    on_nodes = _node_op(function, name)

    @wraps(function)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        for argument in (*args, *kwargs.values()):
            for each in argument if isinstance(argument, list | tuple) else (argument,):
                if hasattr(each, "_apply_op"):
                    return each._apply_op(name or function.__name__, args, kwargs)
        return on_nodes(*args, **kwargs)

    return dispatch


def _is_in_graph(x: Any) -> bool:
    return isinstance(x, node.Node) or hasattr(x, "_apply_op")


def _quantizer(function: Callable[[node.Node], node.Node], values: Callable[..., Any]) -> Callable[..., Any]:
    """An op that computes at once on an array. Floats keep their type."""
    in_graph = _op(function)

    @wraps(function)
    def dispatch(x: Any) -> Any:
        if _is_in_graph(x):
            return in_graph(x)
        array = x if hasattr(x, "__cuda_array_interface__") else np.asarray(x)
        node.graph_dtype(array.dtype)  # Refuses what holds no numbers.
        floats = array if array.dtype.kind == "f" else array.astype(node.FLOAT)
        with np.errstate(invalid="ignore"):
            return values(floats, np).astype(floats.dtype)

    return dispatch


constant = _node_op(node.constant)
full = _node_op(node.full)
arange = _node_op(node.arange)
random_uniform = _node_op(random.uniform, "random_uniform")
fold_in = _node_op(random.fold_in)
custom_gradient = _node_op(autodiff.custom_gradient)
scan = _node_op(scanning.scan)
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
clip = _op(elementwise.clip)
less = _op(elementwise.less)
less_equal = _op(elementwise.less_equal)
equal = _op(elementwise.equal)
not_equal = _op(elementwise.not_equal)
logical_and = _op(elementwise.logical_and)
logical_or = _op(elementwise.logical_or)
logical_not = _op(elementwise.logical_not)
where = _op(elementwise.where)
cast = _op(elementwise.cast)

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
    node.graph_dtype(copy.dtype)  # Refuses what holds no numbers.
    return copy


sum = _op(reductions.reduce_sum, "sum")
max = _op(reductions.reduce_max, "max")
min = _op(reductions.reduce_min, "min")
mean = _op(reductions.mean)
argmax = _op(reductions.argmax)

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

take = _op(indexing.take)
one_hot = _op(indexing.one_hot)
matmul = _op(products.matmul)
conv = _op(convolution.conv)
conv_transpose = _op(convolution.conv_transpose)
max_pool = _op(pooling.max_pool)
average_pool = _op(pooling.average_pool)

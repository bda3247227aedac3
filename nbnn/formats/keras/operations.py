"""The functions of `keras.ops` that are one of `nbnn.ops`, with Keras's arguments. Any other argument is refused."""

from collections.abc import Callable
from typing import Any

from nbnn.formats.keras.equivalents import Refused
from nbnn.graph import ops
from nbnn.graph.dtype import nearest
from nbnn.layers import ReLU

_ALIKE = """abs add all any ceil cos divide elu equal erf exp expand_dims expm1 floor floor_divide greater
greater_equal hard_sigmoid isnan leaky_relu less less_equal log log1p log_sigmoid logical_and logical_not logical_or
logsumexp matmul maximum mean minimum mod moveaxis multiply negative not_equal ones_like power relu relu6 rsqrt selu
sigmoid sign silu sin softplus softsign split sqrt square stack std stop_gradient subtract sum swapaxes tanh tile tril
triu var where zeros_like"""


def _given(name: str, value: Any) -> Any:
    if value is None:
        raise Refused(f"has {name}=None, which nbnn lacks.")
    return value


def _plain(op: Callable[..., Any], **usual: Any) -> Callable[..., Any]:
    """An op that lacks some arguments, and needs an axis if it takes one."""

    def call(*args: Any, **kwargs: Any) -> Any:
        for name, value in usual.items():
            if (given := kwargs.pop(name, value)) != value:
                raise Refused(f"has {name}={given!r:.80}, which nbnn lacks.")
        if op not in (ops.max, ops.min):
            _given("axis", kwargs.get("axis", 0))
        return op(*args, **kwargs)

    return call


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is not None and not isinstance(axis, int):
        raise Refused("is a norm of matrices, which nbnn lacks.")
    return ops.norm(x, 2 if ord is None else ord, axis, keepdims)


def _one_hot(x: Any, num_classes: int, dtype: str | None = None) -> Any:
    if dtype not in (None, "float32"):
        raise Refused(f"has dtype={dtype!r:.80}, which nbnn lacks.")
    return ops.one_hot(x, num_classes)


def _broadcast_to(x: Any, shape: Any) -> Any:
    return ops.broadcast_to(x, [_given("a size", size) for size in shape])


OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(ops, name) for name in _ALIKE.split()},
    **{name: _plain(getattr(ops, name.removeprefix("a")), initial=None) for name in ("max", "min", "amax", "amin")},
    **{
        name: _plain(getattr(ops, name))
        for name in "argmax argmin argsort flip log_softmax repeat softmax sort take take_along_axis".split()  # noqa: SIM905
    },
    "absolute": ops.abs,
    "broadcast_to": _broadcast_to,
    "cast": lambda x, dtype: ops.cast(x, nearest(dtype).name),
    "clip": lambda x, x_min, x_max: ops.clip(x, x_min, x_max),
    "concatenate": lambda xs, axis=0: ops.concatenate(xs, axis),
    "convert_to_tensor": lambda x, dtype=None, sparse=None, ragged=None: ops.cast(x, nearest(dtype or x.dtype).name),
    "cumsum": _plain(ops.cumsum, dtype=None),
    "einsum": lambda *operands, subscripts: ops.einsum(subscripts, *operands),
    "get_item": lambda x, key: x[key],
    "norm": _norm,
    "normalize": lambda x, axis=-1, order=2, epsilon=None: ops.normalize(x, axis, order, epsilon or 1e-7),
    "one_hot": _plain(_one_hot, axis=-1, sparse=False),
    "re_lu": lambda x, **settings: ReLU(**settings)(x),
    "reciprocal": lambda x: ops.divide(1.0, x),
    "reshape": lambda x, newshape: ops.reshape(x, newshape),
    "round": _plain(ops.round, decimals=0),
    "squeeze": _plain(ops.squeeze),
    "top_k": _plain(ops.top_k, sorted=True, is_stable=True),
    "transpose": lambda x, axes=None: ops.transpose(x, axes or range(x.ndim)[::-1]),
    "true_divide": ops.divide,
}

"""The built-in layers that mean exactly what some of PyTorch's operators do."""

from collections.abc import Sequence
from typing import Any

from nbnn import layers as L
from nbnn.formats.importing.source import Stored
from nbnn.formats.importing.wirer import Rule, Wirer
from nbnn.formats.torch.state_dict import COUNTER
from nbnn.layers.aten.elementwise import PLAIN_ACTIVATIONS
from nbnn.layers.aten.maps import each_axis, paddings
from nbnn.network.tensor import Tensor

_FIRST = "channels_first"
_CONVOLUTIONS = {1: L.Conv1D, 2: L.Conv2D, 3: L.Conv3D}
_TRANSPOSED = {1: L.Conv1DTranspose, 2: L.Conv2DTranspose, 3: L.Conv3DTranspose}
_MAX_POOLS = {1: L.MaxPooling1D, 2: L.MaxPooling2D, 3: L.MaxPooling3D}
_AVERAGE_POOLS = {1: L.AveragePooling1D, 2: L.AveragePooling2D, 3: L.AveragePooling3D}
_GLOBAL_POOLS = {1: L.GlobalAveragePooling1D, 2: L.GlobalAveragePooling2D, 3: L.GlobalAveragePooling3D}

# A step with any other argument, such as a `dtype`, fits no rule's signature, and so becomes an operator.


def _linear(wirer: Wirer, x: Any, weight: Any, bias: Any) -> Any:
    return wirer.layer(L.Dense(weight.shape[0], use_bias=bias is not None), x, weight=weight, bias=bias)


def _padding(pairs: Sequence[tuple[int, int]]) -> Any:
    widths = [before if before == after else (before, after) for before, after in pairs]
    return widths if any(widths) else "valid"


def _convolution(
    wirer: Wirer,
    x: Any,
    weight: Any,
    bias: Any,
    stride: Sequence[int],
    padding: Any,
    dilation: Sequence[int],
    groups: int,
    output_padding: Sequence[int] = (0,),
    transposed: bool = False,
) -> Any:
    first, second, *kernel = weight.shape
    rank, pairs = len(kernel), paddings(padding, kernel, dilation)
    settings: dict[str, Any] = {
        "strides": each_axis(stride, rank),
        "dilation_rate": each_axis(dilation, rank),
        "groups": groups,
        "use_bias": bias is not None,
        "data_format": _FIRST,
    }
    if transposed:
        widths, extra = [before for before, _ in pairs], each_axis(output_padding, rank)
        layer: L.Layer = _TRANSPOSED[rank](second * groups, kernel, padding=widths, output_padding=extra, **settings)
    else:
        layer = _CONVOLUTIONS[rank](first, kernel, padding=_padding(pairs), **settings)
    return wirer.layer(layer, x, weight=weight, bias=bias)


def _pooling(kind: Any, rank: int) -> Rule:
    def rule(
        wirer: Wirer,
        x: Any,
        kernel_size: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
        ceil_mode: bool,
        dilation: Sequence[int] = (1,),
        count_include_pad: bool = False,
        divisor_override: int | None = None,
    ) -> Any:
        if ceil_mode or max(dilation) > 1 or divisor_override or (count_include_pad and any(padding)):
            return None
        sizes, strides = (each_axis(each, rank) for each in (kernel_size, stride or kernel_size))
        return wirer.layer(kind(sizes, strides, _padding(paddings(padding, sizes, dilation)), _FIRST), x)

    return rule


def _adaptive_average(wirer: Wirer, x: Any, output_size: Sequence[int]) -> Any:
    is_global = set(output_size) == {1}
    return wirer.layer(_GLOBAL_POOLS[len(output_size)](_FIRST, keepdims=True), x) if is_global else None


def _batch_norm(
    wirer: Wirer,
    x: Any,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    training: bool,
    momentum: float,
    eps: float,
    in_training: Any = (),
    num_batches_tracked: Any = None,
) -> Any:
    if in_training and isinstance(weight, Stored) and weight.frozen:
        # PyTorch's takes the batch's statistics all the same. So only its weights are frozen, as layers of their own.
        weights = {role: each and wirer.tensor(each) for role, each in (("weight", weight), ("bias", bias))}
        states = {"running_mean": running_mean, "running_var": running_var, COUNTER: num_batches_tracked}
        settings = {"training": training, "momentum": momentum, "eps": eps, "in_training": in_training}
        return wirer.operator("batch_norm", x=x, **weights, **states, **settings)
    if training or running_mean is None:
        return None
    layer = L.BatchNormalization(
        1,
        1 - momentum,
        eps,
        center=bias is not None,
        scale=weight is not None,
        use_global_stats=not in_training,
        debias=False,
        unbiased=True,
        count_batches=num_batches_tracked is not None,
    )
    statistics = {"moving_mean": running_mean, "moving_var": running_var, "batches": num_batches_tracked}
    return wirer.layer(layer, x, gamma=weight, beta=bias, **statistics)


def _last_axes(shape: Sequence[int]) -> int | tuple[int, ...]:
    return -1 if len(shape) == 1 else tuple(range(-len(shape), 0))


def _layer_norm(wirer: Wirer, x: Any, normalized_shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Any:
    layer = L.LayerNormalization(_last_axes(normalized_shape), eps, center=bias is not None, scale=weight is not None)
    return wirer.layer(layer, x, gamma=weight, beta=bias)


def _rms_norm(wirer: Wirer, x: Any, normalized_shape: Sequence[int], weight: Any, eps: float | None) -> Any:
    layer = L.RMSNormalization(_last_axes(normalized_shape), 2.0**-23 if eps is None else eps)
    return wirer.layer(layer, x, gamma=weight)


def _group_norm(wirer: Wirer, x: Any, num_groups: int, weight: Any, bias: Any, eps: float) -> Any:
    layer = L.GroupNormalization(num_groups, 1, eps, center=bias is not None, scale=weight is not None)
    return wirer.layer(layer, x, gamma=weight, beta=bias)


def _prelu(wirer: Wirer, x: Any, weight: Any) -> Any:
    return wirer.layer(L.PReLU(shared_axes=tuple(range(1 if weight.shape == (1,) else 2, x.ndim))), x, weight=weight)


def _embedding(
    wirer: Wirer, weight: Any, indices: Any, padding_idx: int, scale_grad_by_freq: bool, sparse: bool, dtype: str
) -> Any:
    layer = L.Embedding(*weight.shape, padding_idx=None if padding_idx < 0 else padding_idx)
    return None if scale_grad_by_freq else wirer.layer(layer, indices, weight=weight)


def _dropout(wirer: Wirer, x: Any, p: float, in_training: Any = ()) -> Any:
    if p or not in_training:
        return None if p else x
    is_by_channel = wirer.step.op == "feature_dropout"
    shape = (None, None, *[1] * (x.ndim - 2)) if is_by_channel else None
    return wirer.layer(L.Dropout(dict(in_training)["p"], shape), x)


def _recurrent(
    wirer: Wirer,
    x: Any,
    cell: str,
    hidden: Any,
    memory: Any,
    weight_hr: Any,
    reverse: bool,
    **weights: Any,
) -> Any:
    if weight_hr is not None or (cell == "lstm" and (hidden is None) != (memory is None)):
        return None
    layer = {"lstm": L.LSTM, "gru": L.GRU}.get(cell, L.SimpleRNN)(
        weights["weight_hh"].shape[1],
        "relu" if cell == "rnn_relu" else "tanh",
        use_bias=weights["bias_ih"] is not None,
        return_sequences=True,
        return_state=True,
        go_backwards=reverse,
    )
    states = [each for each in (hidden, memory) if each is not None]
    return wirer.layer(layer, x, *states, **{f"{role}_l0": each for role, each in weights.items()})


def _activation(name: str) -> Rule:
    return lambda wirer, x: wirer.layer(L.ReLU() if name == "relu" else L.Activation(name), x)


def _merge(mode: str) -> Rule:
    def rule(wirer: Wirer, x: Any, other: Any, alpha: float = 1) -> Any:
        is_plain = (
            alpha == 1 and isinstance(other, Tensor) and isinstance(x, Tensor) and x.node.shape == other.node.shape
        )
        return wirer.layer(L.Merge(mode=mode), x, other) if is_plain and x.ndim > 1 else None

    return rule


def _cat(wirer: Wirer, tensors: Sequence[Any], dim: int) -> Any:
    return wirer.layer(L.Merge(mode="concat", concat_axis=dim), *tensors) if dim % tensors[0].ndim else None


def _flatten(wirer: Wirer, x: Any, start_dim: int, end_dim: int) -> Any:
    is_whole = isinstance(x, Tensor) and x.layout.channels_first and (start_dim, end_dim % x.ndim) == (1, x.ndim - 1)
    return wirer.layer(L.Flatten(), x) if is_whole else None


RULES: dict[str, Rule] = {
    "linear": _linear,
    "convolution": _convolution,
    **{f"max_pool{rank}d": _pooling(kind, rank) for rank, kind in _MAX_POOLS.items()},
    **{f"avg_pool{rank}d": _pooling(kind, rank) for rank, kind in _AVERAGE_POOLS.items()},
    "adaptive_avg_pool": _adaptive_average,
    "batch_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "group_norm": _group_norm,
    "embedding": _embedding,
    "dropout": _dropout,
    "feature_dropout": _dropout,
    "recurrent": _recurrent,
    **{op: _activation(name) for op, name in PLAIN_ACTIVATIONS.items()},
    "gelu": lambda wirer, x, approximate: wirer.layer(L.Activation("gelu"), x) if approximate == "none" else None,
    "leaky_relu": lambda wirer, x, negative_slope: wirer.layer(L.LeakyReLU(negative_slope), x),
    "hardtanh": lambda wirer, x, min_val, max_val: (
        _activation("relu6")(wirer, x) if (min_val, max_val) == (0, 6) else None
    ),
    "prelu": _prelu,
    "softmax": lambda wirer, x, dim: wirer.layer(L.Softmax(dim), x),
    "add": _merge("sum"),
    "mul": _merge("mul"),
    "cat": _cat,
    "flatten": _flatten,
}

"""ATen has several names for many of its operators, and the table has one."""

import re
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple


class Call(NamedTuple):
    op: str
    arguments: dict[str, Any]


UNCHANGED = "unchanged"
"""The operator that gives its `x`, and so needs no step."""

_SYNONYMS = {
    UNCHANGED: "alias clone contiguous lift_fresh lift_fresh_copy positive resolve_conj resolve_neg",
    "reshape": "view _unsafe_view",
    "expand": "broadcast_to",
    "repeat": "tile",
    "cat": "concat concatenate",
    "pad": "constant_pad_nd",
    "index": "_unsafe_index",
    "index_put": "_unsafe_index_put",
    "scatter": "scatter_reduce",
    "abs": "absolute",
    "neg": "negative",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide true_divide",
    "floor_divide": "__floordiv__",
    "clamp": "clip clamp_min clamp_max",
    "trunc": "fix",
    "atan": "arctan",
    "atan2": "arctan2",
    "acos": "arccos",
    "asin": "arcsin",
    "erf": "special_erf",
    "sigmoid": "special_expit",
    "softmax": "_softmax special_softmax",
    "log_softmax": "_log_softmax special_log_softmax",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "bitwise_and": "__and__",
    "bitwise_or": "__or__",
    "bitwise_xor": "__xor__",
    "weight_norm": "_weight_norm",
    "grouped_mm": "grouped_mm_fallback",
    "convolution": "conv1d conv2d conv3d",
    "adaptive_avg_pool": "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d",
    "upsample_nearest": "upsample_nearest1d upsample_nearest2d upsample_nearest3d",
    "upsample_nearest_exact": "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
    "upsample_linear": "upsample_linear1d upsample_bilinear2d upsample_trilinear3d",
    "upsample_cubic": "upsample_bicubic2d",
    "upsample_linear_aa": "_upsample_bilinear2d_aa",
    "upsample_cubic_aa": "_upsample_bicubic2d_aa",
}
_USUAL_NAME = {other: name for name, others in _SYNONYMS.items() for other in others.split()}
_ARGUMENT_NAMES = {"tile": {"dims": "repeats"}, "view": {"size": "shape"}, "_unsafe_view": {"size": "shape"}}

Rewrite = Callable[[dict[str, Any], Any], Call | list[Call]]
"""Takes the arguments, and the result as a tensor without values."""


def _filled(value: float) -> Rewrite:
    return lambda _, y: Call("full", {"size": y.shape, "fill_value": value})


def _cast(given: dict[str, Any], y: Any) -> Call:
    return Call("to", {"x": given["x"] if "x" in given else given["a"]})


def _pieces(given: dict[str, Any], pieces: Any) -> list[Call]:
    dim = given["dim"]
    ends = pairwise(accumulate((y.shape[dim] for y in pieces), initial=0))
    return [Call("slice", {"x": given["x"], "dim": dim, "start": a, "end": b, "step": 1}) for a, b in ends]


def _narrow(given: dict[str, Any], y: Any) -> Call:
    start, end = given["start"], given["start"] + given["length"]
    reaches_end = type(start) is int and start < 0 and end == 0
    return Call(
        "slice", {"x": given["x"], "dim": given["dim"], "start": start, "end": None if reaches_end else end, "step": 1}
    )


def _slice(given: dict[str, Any], y: Any) -> Call:
    given = given | {"end": None if type(given["end"]) is int and given["end"] >= 2**31 else given["end"]}
    is_whole = all(
        type(each) is type(usual) and each == usual for each, usual in ((given["end"], None), (given["step"], 1))
    )
    return Call(UNCHANGED if is_whole and str(given["start"]) in ("0", "None") else "slice", given)


def _squeeze(given: dict[str, Any], y: Any) -> Call:
    """An axis that may be longer than 1 stays at any size."""
    shape, dim = given["x"].shape, given.get("dim")
    named = range(len(shape)) if dim is None else dim if isinstance(dim, list) else [dim]
    return Call("squeeze", {"x": given["x"], "dim": [axis for axis in named if shape and str(shape[axis]) == "1"]})


def _cat(given: dict[str, Any], y: Any) -> Call:
    parts = [x for x in given["tensors"] if not is_empty(x)]
    return Call("to", {"x": parts[0]}) if len(parts) == 1 else Call("cat", given | {"tensors": parts})


def is_empty(x: Any) -> bool:
    return any(str(size) == "0" for size in x.shape)


def _dropout(op: str) -> Rewrite:
    return lambda given, _: Call(op, {"x": given["x"], "p": given["p"] if given["train"] else 0.0})


def _normal(given: dict[str, Any], y: Any) -> Call:
    return Call("normal", {"size": y.shape, "mean": given.get("mean"), "std": given.get("std")})


def _uniform(given: dict[str, Any], y: Any) -> Call:
    return Call("uniform", {"size": y.shape, "low": given.get("from", 0), "high": given.get("to", 1)})


def _first_of(op: str) -> Rewrite:
    """For an operator whose other results are seldom used. They count as unknown operators."""
    return lambda given, ys: [Call(f"{op}[{place}]" if place else op, given) for place in range(len(ys))]


def _with_indices(rank: int) -> Rewrite:
    return lambda given, _: [Call(f"max_pool{rank}d", given), Call("max_pool_indices", given)]


def _transposed_matrix(given: dict[str, Any], y: Any) -> Call:
    return Call("transpose", given | {"dim0": -2, "dim1": -1}) if y.ndim > 1 else Call(UNCHANGED, given)


_REWRITES: dict[str, Rewrite] = {
    "(new_)?(zeros|empty|empty_strided)(_like)?|zero": _filled(0),
    "(new_)?ones(_like)?": _filled(1),
    "new_full|full_like": lambda given, y: Call("full", {"size": y.shape, "fill_value": given["fill_value"]}),
    "fill": lambda given, y: Call("full", {"size": y.shape, "fill_value": given["value"]}),
    "scalar_tensor": lambda given, _: Call("full", {"size": (), "fill_value": given["s"]}),
    "to|_to_copy|type_as|convert_element_type": _cast,
    "copy": lambda given, y: Call("full", {"size": y.shape, "fill_value": given["src"]}),
    "(view|reshape)_as": lambda given, y: Call("reshape", {"x": given["x"], "shape": y.shape}),
    "expand_as": lambda given, y: Call("expand", {"x": given["x"], "size": y.shape}),
    "t|mT": _transposed_matrix,
    "(unsafe_)?(split|split_with_sizes|chunk)|tensor_split": _pieces,
    "unbind": lambda given, ys: [Call("select", given | {"index": index}) for index in range(len(ys))],
    "narrow": _narrow,
    "slice": _slice,
    "squeeze": _squeeze,
    "cat": _cat,
    "b?mm": lambda given, _: Call("matmul", {"x": given["x"], "other": given["mat2"]}),
    "baddbmm": lambda given, _: Call("addmm", {name.replace("batch", "mat"): each for name, each in given.items()}),
    "conv_transpose.d": lambda given, _: Call("convolution", given | {"transposed": True}),
    "adaptive_max_pool.d": _first_of("adaptive_max_pool"),
    "embedding_bag": _first_of("embedding_bag"),
    **{f"max_pool{rank}d_with_indices": _with_indices(rank) for rank in (1, 2, 3)},
    "dropout": _dropout("dropout"),
    "feature_dropout": _dropout("feature_dropout"),
    "rand|rand_like|uniform": _uniform,
    "randn|randn_like|normal": _normal,
    "randint(_like)?": lambda given, y: Call(
        "randint", {"size": y.shape, "high": given["high"], "low": given.get("low", 0)}
    ),
    "exponential": lambda given, y: Call("exponential", {"size": y.shape, "lambd": given["lambd"]}),
    "bernoulli": lambda given, y: Call("bernoulli", {"size": y.shape, "p": given.get("p", given["x"])}),
}


def respelt(op: str, arguments: dict[str, Any], result: Any) -> Call | list[Call]:
    """The call that gives the result, or one for each of several."""
    if op == "view" and "size" not in arguments:
        return Call("view as another type", arguments)
    names = _ARGUMENT_NAMES.get(op, {})
    op, arguments = _USUAL_NAME.get(op, op), {names.get(name, name): each for name, each in arguments.items()}
    rewrite = next((each for pattern, each in _REWRITES.items() if re.fullmatch(pattern, op)), None)
    return Call(op, arguments) if rewrite is None else rewrite(arguments, result)


def is_draw(op: str) -> bool:
    return op.removesuffix("_like") in ("rand", "randn", "randint", "uniform", "normal", "bernoulli", "exponential")

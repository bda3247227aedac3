"""Rules for convolution and pooling. The model's maps are channels-last here, and MXNet pads both ends alike."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats.mxnet.export.array_moves import Ruler, cut, padded, sliced
from nbnn.formats.mxnet.export.elementwise import Rule
from nbnn.formats.mxnet.export.held import Held, Order, as_held
from nbnn.formats.mxnet.export.nodes import node
from nbnn.formats.mxnet.symbol import Port
from nbnn.graph import ops
from nbnn.graph.node import Node, variable
from nbnn.graph.shapes import is_known
from nbnn.graph.windows import Padding, Window, per_axis, plan_windows

Slide = Callable[[Port, Sequence[Window]], Port]
_LOWEST = float(np.finfo(np.float32).min)


def channels_first(rank: int) -> Order:
    return (0, rank - 1, *range(1, rank - 1))


def convolution(
    y: Node, x: Held, kernel: Any, strides: Any, padding: Padding, dilation: Any, groups: int, *bias: Port
) -> Held:
    filters = as_held(kernel)
    weight = _filters(filters)

    def slide(port: Port, windows: Sequence[Window]) -> Port:
        is_even = _is_even(windows)
        return node(
            "Convolution",
            port if is_even else _padded(port, windows, 0),
            weight,
            *bias,
            num_filter=y.shape[-1],
            num_group=groups,
            no_bias=not bias,
            dilate=[each.dilation for each in windows],
            **_geometry(windows, is_even),
        )

    return _slid(y, x, plan_windows(x.shape[1:-1], filters.shape[:-2], strides, padding, dilation), padding, slide)


def _deconvolution(y: Node, x: Held, kernel: Any, strides: Any, cropping: Any, dilation: Any, groups: int) -> Held:
    order, kernel = channels_first(x.ndim), _with_holes(as_held(kernel), dilation)
    # MXNet crops both ends alike, and can give back less than a stride at the far one.
    fits = all(
        0 <= before - after < step and before >= 0 for (before, after), step in zip(cropping, strides, strict=True)
    )
    port = node(
        "Deconvolution",
        x.arranged(order),
        _filters(kernel),
        num_filter=y.shape[-1],
        num_group=groups,
        no_bias=True,
        kernel=kernel.shape[:-2],
        stride=strides,
        pad=[before * fits for before, _ in cropping],
        adj=[(before - after) * fits for before, after in cropping],
    )
    widths = [(0, 0), (0, 0), *((-before, -after) for before, after in cropping)]
    return Held(port if fits else padded(port, widths, 0), y, order)


def _with_holes(kernel: Held, dilation: Sequence[int]) -> Held:
    """The dilation written out as zeros, because MXNet's Deconvolution can give other numbers with `dilate`."""
    for axis, gap in enumerate(dilation):
        if gap > 1:
            shape = list(kernel.shape)
            shape[axis] *= gap
            spaced = ops.reshape(ops.stack([kernel, *[kernel * 0] * (gap - 1)], axis + 1), shape)
            kernel = spaced[(slice(None),) * axis + (slice(1 - gap),)]
    return kernel


def _filters(kernel: Held) -> Port:
    return kernel.arranged((kernel.ndim - 1, kernel.ndim - 2, *range(kernel.ndim - 2)))


def _pooling(kind: str) -> Rule:
    def slide(port: Port, windows: Sequence[Window]) -> Port:
        if _is_even(windows) and all(each.before < each.size for each in windows):
            uncounted = {"count_include_pad": False} if kind == "avg" else {}
            return node("Pooling", port, pool_type=kind, **uncounted, **_geometry(windows, True))

        def pooled(source: Port, fill: float) -> Port:
            return node("Pooling", _padded(source, windows, fill), pool_type=kind, **_geometry(windows, False))

        if kind == "max":
            return pooled(port, _LOWEST)
        share_inside = pooled(node("ones_like", cut(cut(port, 0, 0, 1), 1, 0, 1)), 0)
        return node("broadcast_div", pooled(port, 0), share_inside)

    def rule(y: Node, x: Held, size: Any, strides: Any, padding: Padding) -> Held:
        windows = plan_windows(x.shape[1:-1], per_axis(size, x.ndim - 2), strides or size, padding)
        return _slid(y, x, windows, padding, slide)

    return rule


def _slid(y: Node, x: Held, windows: Sequence[Window], padding: Padding, slide: Slide) -> Held:
    if not 1 <= len(windows) <= 3:
        raise FormatError(f"it slides a window along {len(windows)} axes, and MXNet takes one to three.")
    order, lengths = channels_first(x.ndim), x.shape[1:-1]
    port = x.arranged(order)
    planned = [_for_length(window, length, padding) for window, length in zip(windows, lengths, strict=True)]
    result = slide(port, planned)
    for axis, (window, used) in enumerate(zip(windows, planned, strict=True), start=2):
        if used.stride != window.stride:
            result = node("take", result, _window_places(Ruler(port, axis), window), axis=axis)
    return Held(result, y, order)


def _for_length(window: Window, length: int, padding: Padding) -> Window:
    if is_known(length):
        even = window._replace(after=window.before)
        return even if even.count(length) == window.count(length) else window
    if padding != "same":
        return window
    # Where the padding before a free length depends on that length, all windows are computed, and some picked.
    before = (window.span - 1) // 2
    return window._replace(stride=1 if before else window.stride, before=before, after=window.span - 1 - before)


def _window_places(ruler: Ruler, window: Window) -> Port:
    """Among the windows at every place, those that "same" padding and the stride choose."""
    last = Held(ruler.length(), variable(())) - 1
    beyond_last_start = last.through("_mod_scalar", scalar=window.stride)
    before = ops.floor(ops.maximum(window.span - 1 - beyond_last_start, 0) / 2)
    starts = sliced(ruler.positions(), [slice(None, None, window.stride)])
    return node("broadcast_add", starts, ((window.span - 1) // 2 - before).port)


def _is_even(windows: Sequence[Window]) -> bool:
    return all(each.before == each.after >= 0 for each in windows)


def _padded(port: Port, windows: Sequence[Window], fill: float) -> Port:
    return padded(port, [(0, 0), (0, 0), *((each.before, each.after) for each in windows)], fill)


def _geometry(windows: Sequence[Window], pads: bool) -> dict[str, Any]:
    return {
        "kernel": [each.size for each in windows],
        "stride": [each.stride for each in windows],
        "pad": [each.before if pads else 0 for each in windows],
    }


RULES: dict[str, Rule] = {
    "conv": convolution,
    "conv_transpose": _deconvolution,
    "max_pool": _pooling("max"),
    "average_pool": _pooling("avg"),
}

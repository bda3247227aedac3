"""Operators that cut, join, pad and pick."""

from itertools import pairwise
from typing import Annotated, Any, Literal

from nbnn.errors import ShapeError
from nbnn.graph import indexing, movement
from nbnn.graph.dtype import INT32
from nbnn.graph.elementwise import clip, equal, floor, where
from nbnn.graph.movement import concatenate, flip, reshape, squeeze
from nbnn.graph.node import Node
from nbnn.graph.reductions import positions
from nbnn.graph.shapes import may_equal, normalize_axes, normalize_axis, public
from nbnn.graph.sizes import at_least, is_empty
from nbnn.layers.imported.indexing import cut, padded
from nbnn.layers.mxnet.attributes import Axes, Count, DataType, FloatType, Widths, Within
from nbnn.layers.mxnet.entry import Entry, Slot
from nbnn.layers.mxnet.reshaping import map_sizes

Bounds = tuple[int | None, ...]
# Each part becomes a tensor when the file is read, so a damaged count must not be believed.
MOST_OUTPUTS = 100_000


def _exactly(x: Node, axis: int, start: int, length: int) -> Node:
    if is_empty(start + 1) or is_empty(x.shape[axis] - start - length + 1):
        raise ShapeError(f"cannot cut {length} elements from axis {axis} of {public(x.shape)} at {start}.", axis=axis)
    return movement.broadcast_to(cut(x, axis, start, start + length), (*x.shape[:axis], length, *x.shape[axis + 1 :]))


def _slice(data: Node, *, begin: Bounds, end: Bounds, step: Bounds = ()) -> Node:
    return data[tuple(map(slice, begin, end, step or (None,) * len(begin)))]


def _slice_problem(a: Any) -> str | None:
    if len(a.begin) != len(a.end) or len(a.step) not in (0, len(a.begin)):
        return "needs as many entries in end and step as in begin"
    return "cannot use a step of 0" if 0 in a.step else None


def _slice_axis(data: Node, *, axis: int, begin: int, end: int | None) -> Node:
    if is_empty(begin + data.shape[normalize_axis(axis, data.ndim)] + 1):
        raise ShapeError(f"cannot begin at {begin} on axis {axis} of {public(data.shape)}.", axis=axis % data.ndim)
    # Files from before `end` could be None write 0 for it.
    return cut(data, axis, begin, end or None)


def _slice_like(data: Node, shape_like: Node, *, axes: Axes = ()) -> Node:
    for axis in normalize_axes(axes or None, data.ndim):
        data = _exactly(data, axis, 0, shape_like.shape[normalize_axis(axis, shape_like.ndim)])
    return data


def _crop(
    data: Node,
    like: Node | None = None,
    *,
    num_args: Annotated[int, Within(1, 2)],
    offset: Widths = (0, 0),
    h_w: Widths = (0, 0),
    center_crop: bool = False,
) -> Node:
    lengths = h_w if like is None else map_sizes(like)[2:]
    for axis, whole, length, start in zip((2, 3), map_sizes(data)[2:], lengths, offset, strict=True):
        data = _exactly(data, axis, at_least((whole - length) // 2, 0) if center_crop else start, length)
    return data


def _split(
    data: Node, *, num_outputs: Annotated[int, Within(1, MOST_OUTPUTS)], axis: int = 1, squeeze_axis: bool = False
) -> list[Node]:
    whole = data.shape[normalize_axis(axis, data.ndim)]
    if not may_equal(whole % num_outputs, 0):
        raise ShapeError(f"cannot split an axis of {whole} into {num_outputs} equal parts.", axis=axis % data.ndim)
    length = whole // num_outputs
    parts = [cut(data, axis, index * length, (index + 1) * length) for index in range(num_outputs)]
    return [squeeze(part, axis) for part in parts] if squeeze_axis else parts


def _split_at(
    data: Node,
    *,
    indices: Widths,
    axis: int = 1,
    squeeze_axis: bool = False,
    sections: Annotated[int, Within(0, MOST_OUTPUTS)] = 0,
) -> list[Node]:
    if sections:
        return _split(data, num_outputs=sections, axis=axis, squeeze_axis=squeeze_axis)
    parts = [cut(data, axis, start, stop) for start, stop in pairwise([*indices, None])]
    return [squeeze(part, axis) for part in parts] if squeeze_axis else parts


def _concat(*parts: Node, num_args: Count | None = None, dim: int = 1) -> Node:
    return concatenate(parts, dim)


def _stack(*parts: Node, num_args: Count | None = None, axis: int = 0) -> Node:
    return movement.stack(parts, axis)


def _pad(
    data: Node, *, mode: Literal["constant", "edge", "reflect"], pad_width: Widths, constant_value: float = 0.0
) -> Node:
    widths = list(zip(pad_width[::2], pad_width[1::2], strict=True))
    for axis, (size, pair) in enumerate(zip(data.shape, widths, strict=False)):
        if mode == "reflect" and is_empty(size - max(pair)):
            raise ShapeError(f"cannot reflect {max(pair)} elements on axis {axis} of {public(data.shape)}.", axis=axis)
    return padded(data, widths, mode, constant_value)


def _in_range(indices: Node, size: int, mode: str) -> Node:
    whole = indices.astype(INT32)
    return whole - size * floor(whole / size) if mode == "wrap" else clip(whole, 0, size - 1)


def _take(a: Node, indices: Node, *, axis: int = 0, mode: Literal["clip", "wrap"] = "clip") -> Node:
    axis = normalize_axis(axis, a.ndim)
    return indexing.take(a, _in_range(indices, a.shape[axis], mode), axis, from_end=False)


def _pick(
    data: Node, index: Node, *, axis: int = -1, keepdims: bool = False, mode: Literal["clip", "wrap"] = "clip"
) -> Node:
    axis = normalize_axis(axis, data.ndim)
    places = reshape(_in_range(index, data.shape[axis], mode), (*data.shape[:axis], 1, *data.shape[axis + 1 :]))
    return where(equal(places, positions(data.shape, [axis])), data, 0).sum(axis, keepdims)


def _one_hot(
    indices: Node, *, depth: Count, on_value: float = 1.0, off_value: float = 0.0, dtype: DataType = "float32"
) -> Node:
    on, off = (value if "float" in dtype else int(value) for value in (on_value, off_value))
    return where(indexing.one_hot(indices.astype(INT32), depth), on, off)


def _embedding(
    data: Node,
    weight: Slot,
    *,
    input_dim: Count,
    output_dim: Count,
    dtype: FloatType = "float32",
    sparse_grad: bool = False,
) -> Node:
    return indexing.take(weight((input_dim, output_dim)), data, from_end=False)


def _steps_and_lengths(data: Node, lengths: Node, axis: int) -> tuple[Node, Node]:
    """Each element's step in time, and the length of its sequence. Time and batch are the first two axes."""
    if data.ndim < 2 or lengths.ndim != 1:
        raise ShapeError("needs data with axes of time and batch, and one length for each sequence.")
    along_batch = [-1 if each == 1 - axis else 1 for each in range(data.ndim)]
    return positions(data.shape, [axis]), reshape(lengths, along_batch)


def _sequence_mask(
    data: Node,
    lengths: Node | None = None,
    *,
    use_sequence_length: bool = False,
    value: float = 0.0,
    axis: Literal[0, 1] = 0,
) -> Node:
    if lengths is None:
        return data
    steps, ends = _steps_and_lengths(data, lengths, axis)
    return where(steps < ends, data, value)


def _sequence_last(
    data: Node, lengths: Node | None = None, *, use_sequence_length: bool = False, axis: Literal[0, 1] = 0
) -> Node:
    if lengths is None:
        return squeeze(cut(data, axis, -1, None), axis)
    steps, ends = _steps_and_lengths(data, lengths, axis)
    return where(equal(steps + 1, ends), data, 0).sum(axis)


def _sequence_reverse(
    data: Node, lengths: Node | None = None, *, use_sequence_length: bool = False, axis: Literal[0] = 0
) -> Node:
    if lengths is None:
        return flip(data, 0)
    steps, ends = _steps_and_lengths(data, lengths, 0)
    rows = where(steps < ends, ends - 1 - steps, steps) * data.shape[1] + positions(data.shape, [1])
    return indexing.take(reshape(data, (-1, *data.shape[2:])), reshape(rows, data.shape[:2]), from_end=False)


def _with_lengths(a: Any) -> list[str]:
    return ["data", "sequence_length"] if a.use_sequence_length else ["data"]


ENTRIES = {
    "slice": Entry(_slice, "shape", problem=_slice_problem),
    "slice_axis": Entry(_slice_axis, "shape"),
    "slice_like": Entry(_slice_like, "shape"),
    "Crop": Entry(
        _crop,
        "shape",
        lambda a: ["data", "crop_like"][: a.num_args],
        problem=lambda a: None if len(a.offset) == len(a.h_w) == 2 else "needs two entries in offset and in h_w",
    ),
    "SliceChannel": Entry(_split, "shape", outputs=lambda a: a.num_outputs),
    "_split_v2": Entry(
        _split_at,
        "shape",
        outputs=lambda a: a.sections or len(a.indices),
        problem=lambda a: None if a.sections or a.indices else "needs indices or sections",
    ),
    "Concat": Entry(_concat, "merge"),
    "_rnn_param_concat": Entry(_concat, "merge"),
    "stack": Entry(_stack, "merge"),
    "Pad": Entry(_pad, "shape", problem=lambda a: "needs pairs in pad_width" if len(a.pad_width) % 2 else None),
    "take": Entry(_take),
    "pick": Entry(_pick),
    "one_hot": Entry(_one_hot),
    "Embedding": Entry(_embedding, "dense"),
    "SequenceMask": Entry(_sequence_mask, operands=_with_lengths),
    "SequenceLast": Entry(_sequence_last, operands=_with_lengths),
    "SequenceReverse": Entry(_sequence_reverse, operands=_with_lengths),
}

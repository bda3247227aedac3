"""The operators of SSD and YOLO: anchors, offsets from them, overlaps and non-maximum suppression.

A box is left, top, right and bottom, unless its format is "center". The arithmetic is in MXNet's order, because a
box often overlaps several anchors equally, and rounding then decides which one it gets.
"""

import math
from typing import Annotated, Any, Literal

import numpy as np

from nbnn.errors import ShapeError
from nbnn.graph.autodiff import stop_gradient
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.elementwise import clip as clipped
from nbnn.graph.elementwise import equal, exp, floor, log, maximum, minimum, not_equal, where
from nbnn.graph.functions import softmax
from nbnn.graph.indexing import take
from nbnn.graph.movement import broadcast_to, concatenate, moveaxis, pad, reshape
from nbnn.graph.node import Node, arange, constant, full
from nbnn.graph.reductions import argmax
from nbnn.graph.shapes import differing_axes, public
from nbnn.graph.sorting import largest, last_states, picked, ranks
from nbnn.layers.mxnet.attributes import Within
from nbnn.layers.mxnet.entry import Entry
from nbnn.layers.mxnet.reshaping import map_sizes

Format = Literal["corner", "center"]
Numbers = tuple[float, ...]
Positives = Annotated[Numbers, Within(1e-30)]
Column = Annotated[int, Within(0)]


def _require(what: str, x: Node, *sizes: int | None) -> None:
    """None stands for any size."""
    wanted = tuple(own if size is None else size for size, own in zip(sizes, x.shape, strict=False))
    if x.ndim != len(sizes) or differing_axes([x.shape, wanted]):
        shown = ", ".join(str((size and public([size])[0]) or "any") for size in sizes)
        raise ShapeError(f"needs {what} of ({shown}), but got {public(x.shape)}.")


def _centered(boxes: Node) -> Node:
    return concatenate([(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]], -1)


def _corners(boxes: Node) -> Node:
    return concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)


def _overlap(a: Node, b: Node) -> Node:
    """The intersection over the union, or 0. The two broadcast."""
    width, height = (maximum(minimum(a[..., i + 2], b[..., i + 2]) - maximum(a[..., i], b[..., i]), 0) for i in (0, 1))
    first, second = ((x[..., 2] - x[..., 0]) * (x[..., 3] - x[..., 1]) for x in (a, b))
    shared = width * height
    return where(shared > 0, shared / (first + second - shared), 0)


def _decoded(offsets: Node, centered: Node, limit: float = math.inf) -> Node:
    sizes = centered[..., 2:]
    moved = [offsets[..., :2] * sizes + centered[..., :2], exp(minimum(offsets[..., 2:], limit)) * sizes]
    return _corners(concatenate(moved, -1))


def _encoded(boxes: Node, anchors: Node) -> Node:
    box, anchor = _centered(boxes), _centered(anchors)
    return concatenate([(box[..., :2] - anchor[..., :2]) / anchor[..., 2:], log(box[..., 2:] / anchor[..., 2:])], -1)


def _survivors(boxes: Node, classes: Node | None, valid: Node, threshold: float) -> Node:
    """Which of (rows, k, 4) boxes, best first, overlap no better survivor of their class by more than `threshold`."""
    count = boxes.shape[1]

    def suppress(turn: Node, alive: Node) -> list[Node]:
        def of_turn(x: Node) -> Node:
            return take(moveaxis(x, 1, 0), turn, from_end=False)[:, None]

        beaten = of_turn(alive) & (arange(count) > turn) & (_overlap(of_turn(boxes), boxes) > threshold)
        return [alive & ~(beaten if classes is None else beaten & equal(classes, of_turn(classes)))]

    return last_states(suppress, [valid], count)[0]


def _box_nms(
    data: Node,
    *,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0.0,
    topk: int = -1,
    coord_start: Column = 2,
    score_index: Column = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: Format = "corner",
    out_format: Format = "corner",
) -> Node:
    """The rows that survive, best first, and then rows of -1."""
    end = coord_start + 4
    if data.ndim < 2 or data.shape[-1] < (columns := max(end, score_index + 1, id_index + 1)):
        raise ShapeError(f"needs boxes in rows of {columns} or more numbers, but got {public(data.shape)}.")
    if topk == 0:
        return data
    rows = reshape(data, (math.prod(data.shape[:-2]), *data.shape[-2:]))

    def is_valid(x: Node) -> Node:
        scored = x[..., score_index] > valid_thresh
        return scored & not_equal(x[..., id_index], background_id) if id_index >= 0 else scored

    best = picked(rows, largest(where(is_valid(rows), rows[..., score_index], -math.inf), topk if topk > 0 else None))
    boxes = best[..., coord_start:end]
    classes = None if force_suppress or id_index < 0 else best[..., id_index].astype(INT32)
    alive = _survivors(boxes if in_format == "corner" else _corners(boxes), classes, is_valid(best), overlap_thresh)
    if in_format != out_format:
        # MXNet takes a box whose first number is negative for an empty row, and leaves it as it is.
        boxes = where(boxes[..., :1] < 0, boxes, _corners(boxes) if out_format == "corner" else _centered(boxes))
        column = arange(data.shape[-1])
        spread = pad(boxes, [(0, 0), (0, 0), (coord_start, data.shape[-1] - end)])
        best = where((column >= coord_start) & (column < end), spread, best)
    kept = picked(where(alive[..., None], best, -1), largest(alive.astype(FLOAT32)))
    return reshape(pad(kept, [(0, 0), (0, rows.shape[1] - kept.shape[1]), (0, 0)], -1), data.shape)


def _box_iou(lhs: Node, rhs: Node, *, format: Format = "corner") -> Node:
    for boxes in (lhs, rhs):
        _require("boxes", boxes, *[None] * (boxes.ndim - 1), 4)
    a, b = (x if format == "corner" else _corners(x) for x in (lhs, rhs))
    return stop_gradient(_overlap(reshape(a, (*a.shape[:-1], *[1] * (b.ndim - 1), 4)), b))


def _box_decode(
    data: Node,
    anchors: Node,
    *,
    std0: float = 1.0,
    std1: float = 1.0,
    std2: float = 1.0,
    std3: float = 1.0,
    clip: float = -1.0,
    format: Format = "center",
) -> Node:
    _require("offsets", data, None, None, 4)
    _require("anchors", anchors, None, data.shape[1], 4)
    centered = anchors if format == "center" else _centered(anchors)
    offsets = data * np.array([std0, std1, std2, std3], FLOAT32)
    return stop_gradient(_decoded(offsets, centered[:1], clip if clip > 0 else math.inf))


def _box_encode(samples: Node, matches: Node, anchors: Node, refs: Node, means: Node, stds: Node) -> list[Node]:
    _require("anchors", anchors, None, None, 4)
    _require("refs", refs, anchors.shape[0], None, 4)
    _require("matches", matches, *anchors.shape[:2])
    chosen = broadcast_to(samples[..., None] > 0.5, anchors.shape)
    offsets = _encoded(picked(refs, clipped(matches.astype(INT32), 0, refs.shape[1] - 1)), anchors)
    return [stop_gradient(where(chosen, (offsets - means) / stds, 0)), chosen]


def _multibox_prior(
    data: Node,
    *,
    sizes: Positives = (1.0,),
    ratios: Positives = (1.0,),
    clip: bool = False,
    steps: Numbers = (-1.0, -1.0),
    offsets: Numbers = (0.5, 0.5),
) -> Node:
    """(1, anchors, 4): the boxes around each place of a map, as shares of its size."""
    _, _, height, width = map_sizes(data)
    y, x = (
        (arange(length) + offset) * (step if min(steps) > 0 else 1 / full((), length))
        for length, offset, step in zip((height, width), offsets, steps, strict=True)
    )
    size = constant(np.array(sizes + sizes[:1] * (len(ratios) - 1), FLOAT32)[:, None])
    root = np.sqrt(np.array(ratios[:1] * len(sizes) + ratios[1:], FLOAT32))[:, None]
    extents = [size * full((), height) / full((), width) * root, size / root]
    parts = [x[:, None, None], y[:, None, None, None], *extents]
    boxes = _corners(concatenate([broadcast_to(each, (height, width, len(root), 1)) for each in parts], 3))
    return reshape(clipped(boxes, 0, 1) if clip else boxes, (1, height * width * len(root), 4))


def _multibox_detection(
    cls_prob: Node,
    loc_pred: Node,
    anchor: Node,
    *,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Numbers = (0.1, 0.1, 0.2, 0.2),
    nms_topk: int = -1,
) -> Node:
    """Rows of class, score and box. One whose class is -1 is no detection. Class 0 is always the background."""
    _require("anchors", anchor, 1, None, 4)
    rows, count = cls_prob.shape[0], anchor.shape[1]
    _require("probabilities", cls_prob, rows, None, count)
    _require("offsets", loc_pred, rows, count * 4)
    scores = cls_prob[:, 1:].max(1)
    boxes = _decoded(reshape(loc_pred, (rows, count, 4)) * np.array(variances, FLOAT32), _centered(anchor))
    parts = [argmax(cls_prob[:, 1:], 1)[..., None], scores[..., None], clipped(boxes, 0, 1) if clip else boxes]
    valid = scores >= threshold
    found = picked(where(valid[..., None], concatenate(parts, 2), -1), largest(valid.astype(FLOAT32)))
    if 0 < nms_threshold <= 1:
        best = picked(found, largest(found[..., 1], nms_topk if nms_topk > 0 else None))
        below = float(np.nextafter(np.float32(nms_threshold), np.float32(0)))  # Here an equal overlap suppresses.
        alive = _survivors(best[..., 2:], None if force_suppress else best[..., 0], best[..., 0] >= 0, below)
        rest = [(0, 0), (0, count - best.shape[1]), (0, 0)]
        found = where(arange(count)[:, None] < best.shape[1], pad(best, rest), found)
        found = where(pad(alive[..., None], rest) | (arange(6) > 0), found, -1)
    return stop_gradient(found)


def _first_matches(overlaps: Node) -> Node:
    """For (rows, anchors, objects): pairs the two that overlap most, again and again. Each anchor's object, or -1."""
    rows, anchors, objects = overlaps.shape

    def pair(turn: Node, matches: Node, waiting: Node) -> list[Node]:
        left = where((matches < 0)[..., None] & waiting[:, None], overlaps, 0).max(2)
        anchor, is_found = argmax(left, 1, keepdims=True), left.max(1, keepdims=True) > 1e-6
        chosen = argmax(where(waiting, picked(overlaps, anchor)[:, 0], 0), 1, keepdims=True)
        matches = where(is_found & equal(arange(anchors), anchor), chosen, matches)
        return [matches, waiting & not_equal(arange(objects), chosen) & is_found]

    return last_states(pair, [full((rows, anchors), -1, INT32), full((rows, objects), 1) > 0], objects)[0]


def _multibox_target(
    anchor: Node,
    objects: Node,
    cls_pred: Node,
    *,
    overlap_threshold: float = 0.5,
    ignore_label: float = -1.0,
    negative_mining_ratio: float = -1.0,
    negative_mining_thresh: float = 0.5,
    minimum_negative_samples: int = 0,
    variances: Numbers = (0.1, 0.1, 0.2, 0.2),
) -> list[Node]:
    """Each anchor's offsets, their mask, and its class. `objects` has rows of class and box, and then rows of -1."""
    _require("anchors", anchor, 1, None, 4)
    rows, count = cls_pred.shape[0], anchor.shape[1]
    _require("scores", cls_pred, rows, None, count)
    _require("a label", objects, rows, None, max(objects.shape[-1], 5))
    slot = arange(objects.shape[1])
    is_real = slot < where(equal(objects[..., 0], -1), slot, objects.shape[1]).min(1, keepdims=True)
    overlaps = where(is_real[:, None], _overlap(anchor[:, :, None], objects[:, None, :, 1:5]), -1)
    first, closest = _first_matches(overlaps), overlaps.max(2)
    positive = (first >= 0) | (closest > (overlap_threshold if overlap_threshold > 0 else math.inf))
    negative = ~positive & is_real[:, :1]
    if negative_mining_ratio > 0:
        negative &= closest < negative_mining_thresh
        hardness = where(negative, -softmax(cls_pred, 1)[:, 0], -math.inf)
        negative &= ranks(hardness) < floor(positive.sum(1, keepdims=True) * negative_mining_ratio)
    matched = picked(objects, where(first >= 0, first, argmax(overlaps, 2)))
    mask = broadcast_to(positive[..., None], (rows, count, 4))
    offsets = where(mask, _encoded(matched[..., 1:5], anchor) / np.array(variances, FLOAT32), 0)
    classes = where(positive, matched[..., 0] + 1, where(negative, 0, ignore_label))
    return [stop_gradient(y) for y in (reshape(offsets, (rows, count * 4)), reshape(mask, (rows, count * 4)), classes)]


def _prior_problem(a: Any) -> str | None:
    if not (a.sizes and a.ratios):
        return "needs sizes and ratios"
    return None if len(a.steps) == len(a.offsets) == 2 else "needs two entries in steps and in offsets"


def _variances_problem(a: Any) -> str | None:
    return None if len(a.variances) == 4 else "needs four variances"


ENTRIES = {
    "_contrib_box_nms": Entry(_box_nms),
    "_contrib_box_iou": Entry(_box_iou),
    "_contrib_box_decode": Entry(_box_decode),
    "_contrib_box_encode": Entry(_box_encode, outputs=lambda _: 2),
    "_contrib_MultiBoxPrior": Entry(_multibox_prior, problem=_prior_problem),
    "_contrib_MultiBoxDetection": Entry(_multibox_detection, problem=_variances_problem),
    "_contrib_MultiBoxTarget": Entry(_multibox_target, outputs=lambda _: 3, problem=_variances_problem),
}

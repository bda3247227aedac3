"""Operators that sort."""

import math
from typing import Literal

from nbnn.errors import ShapeError
from nbnn.graph.movement import moveaxis, reshape
from nbnn.graph.node import Node
from nbnn.graph.sizes import at_most, may_hold
from nbnn.graph.sorting import largest, picked, ranks
from nbnn.layers.mxnet.attributes import DataType
from nbnn.layers.mxnet.entry import Entry


def _topk(
    data: Node,
    *,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: Literal["value", "indices", "mask", "both"] = "indices",
    is_ascend: bool = False,
    dtype: DataType = "float32",
) -> list[Node]:
    moved = reshape(data, (-1,)) if axis is None else moveaxis(data, axis, -1)
    *others, count = moved.shape
    if not may_hold(at_most(k, count)):
        raise ShapeError(f"cannot take k={k} from an axis of {count}.")
    lines = reshape(moved, (math.prod(others), count))
    keys = -lines if is_ascend else lines

    def in_place(y: Node) -> Node:
        return moveaxis(reshape(y, (*others, y.shape[1])), -1, axis or 0)

    if ret_typ == "mask":
        return [reshape(in_place(ranks(keys) < (k if k > 0 else count)), data.shape)]
    order = largest(keys, k if k > 0 else None)
    values, places = in_place(picked(lines, order)), in_place(order)
    return {"value": [values], "indices": [places], "both": [values, places]}[ret_typ]


def _sort(data: Node, *, axis: int | None = -1, is_ascend: bool = True) -> list[Node]:
    return _topk(data, axis=axis, k=0, ret_typ="value", is_ascend=is_ascend)


def _argsort(data: Node, *, axis: int | None = -1, is_ascend: bool = True, dtype: DataType = "float32") -> list[Node]:
    return _topk(data, axis=axis, k=0, is_ascend=is_ascend)


ENTRIES = {
    "topk": Entry(_topk, outputs=lambda a: 2 if a.ret_typ == "both" else 1),
    "sort": Entry(_sort),
    "argsort": Entry(_argsort),
}

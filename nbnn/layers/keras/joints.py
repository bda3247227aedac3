"""What goes between two imported layers, mostly to make masks end and go on where they do in Keras."""

from nbnn.errors import ShapeError
from nbnn.graph.dtype import BOOL
from nbnn.graph.node import Node
from nbnn.layers.imported.entry import Entry
from nbnn.network.masks import MaskUser
from nbnn.network.trace import current_trace

_MASKS = MaskUser()
apart, with_mask = _MASKS._apart, _MASKS.with_mask


def _drop_mask(x: Node) -> Node:
    return with_mask(current_trace().padding.bare(x), None)


def _set_mask(x: Node, mask: Node) -> Node:
    if x.ndim < 3:
        raise ShapeError("takes a mask for (batch, steps, features) only.")
    return with_mask(x, mask)


ENTRIES = {
    "drop_mask": Entry(_drop_mask, "shape"),
    "set_mask": Entry(_set_mask, "shape"),
    "mask_like": Entry(lambda y, x: with_mask(y, _MASKS.mask_of(x)), "shape"),
    "as_mask": Entry(lambda x: x.astype(BOOL), "shape"),
    "pass_on": Entry(lambda *tensors: tensors, "shape"),
}

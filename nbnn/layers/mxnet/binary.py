"""The operators that BMXNet 2 adds to MXNet."""

from nbnn.graph import quantizers
from nbnn.graph.node import Node
from nbnn.layers.mxnet.attributes import NotNegative
from nbnn.layers.mxnet.entry import Entry


def _gradient_cancel(data: Node, *, threshold: NotNegative = 1.0) -> Node:
    return quantizers.gradient_cancel(data, threshold)


ENTRIES = {
    "det_sign": Entry(lambda data: quantizers.det_sign(data), "activation"),
    "approx_sign": Entry(lambda data: quantizers.approx_sign(data), "activation"),
    "round_ste": Entry(lambda data: quantizers.round_ste(data), "activation"),
    "_contrib_gradcancel": Entry(_gradient_cancel, "activation"),
}

"""The layer that changes nothing."""

from nbnn.graph.node import Node
from nbnn.network.layer import Layer


class Identity(Layer):
    """Gives its input as it is. It can name an output."""

    family = "shape"

    @property
    def _only_rearranges(self) -> bool:
        return type(self).build is Identity.build

    def build(self, x: Node) -> Node:
        return x

"""The fully connected layer."""

from nbnn.errors import ShapeError
from nbnn.graph.node import Node
from nbnn.layers.activation import ActivationSpec, activate, check_activation
from nbnn.network.arguments import positive_integer
from nbnn.network.initializers import Initializer
from nbnn.network.layer import Layer


class Dense(Layer):
    """activation(x @ weight.T + bias): (..., features) -> (..., units)."""

    units: int
    activation: ActivationSpec = None
    use_bias: bool = True
    kernel_initializer: str | Initializer = "glorot_uniform"
    bias_initializer: str | Initializer = "zeros"

    family = "dense"

    def __post_init__(self) -> None:
        self.units = positive_integer(self, "units", self.units)
        check_activation(self, self.activation)

    def weight_for(self, x: Node, limit: float | None = None) -> Node:
        """(features, units)."""
        if x.ndim < 2:
            raise ShapeError("needs an axis of features after the batch.\nUse Input((1,)) for one number a row.")
        shape = (self.units, x.shape[-1])
        return self.param("weight", shape, self.kernel_initializer, order=(1, 0), feature_axis=1, limit=limit)

    def build(self, x: Node) -> Node:
        y = x @ self.weight_for(x)
        if self.use_bias:
            y = y + self.param("bias", (self.units,), self.bias_initializer)
        return activate(y, self.activation)

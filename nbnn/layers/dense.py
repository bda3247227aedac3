"""The fully connected layer."""

from dataclasses import KW_ONLY

from nbnn.errors import ShapeError
from nbnn.graph.node import Node
from nbnn.layers.activation import ActivationSpec, activate, check_activation
from nbnn.network.arguments import positive_integer
from nbnn.network.initializers import Initializer
from nbnn.network.layer import Layer
from nbnn.network.regularizers import RegularizerSpec


class Dense(Layer):
    """activation(x @ weight.T + bias): (..., features) -> (..., units)."""

    units: int
    activation: ActivationSpec = None
    use_bias: bool = True
    kernel_initializer: str | Initializer = "glorot_uniform"
    bias_initializer: str | Initializer = "zeros"
    _: KW_ONLY
    kernel_regularizer: RegularizerSpec = None
    bias_regularizer: RegularizerSpec = None
    activity_regularizer: RegularizerSpec = None

    family = "dense"

    def __post_init__(self) -> None:
        self.units = positive_integer(self, "units", self.units)
        check_activation(self, self.activation)

    def weight_for(self, x: Node, limit: float | None = None) -> Node:
        """(features, units)."""
        if x.ndim < 2:
            raise ShapeError("needs an axis of features after the batch.\nUse Input((1,)) for one number a row.")
        shape = (self.units, x.shape[-1])
        init, regularizer = self.kernel_initializer, self.kernel_regularizer
        return self.param("weight", shape, init, order=(1, 0), feature_axis=1, limit=limit, regularizer=regularizer)

    def build(self, x: Node) -> Node:
        y = x @ self.weight_for(x)
        if self.use_bias:
            y = y + self.param("bias", (self.units,), self.bias_initializer, regularizer=self.bias_regularizer)
        return self._with_activity_penalty(activate(y, self.activation), self.activity_regularizer)

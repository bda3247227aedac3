"""Writes each kind of layer in MXNet's operators."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from nbnn import layers as L
from nbnn.errors import FormatError
from nbnn.formats.mxnet.export.held import Held
from nbnn.formats.mxnet.export.nodes import constant, node
from nbnn.formats.mxnet.export.traced import traced
from nbnn.formats.mxnet.export.variables import Variables
from nbnn.formats.mxnet.export.windows import channels_first, convolution
from nbnn.formats.mxnet.symbol import Port
from nbnn.graph import ops
from nbnn.graph.movement import moveaxis
from nbnn.graph.node import Node
from nbnn.layers.activation import ACTIVATIONS, ActivationSpec
from nbnn.layers.imported import weight
from nbnn.layers.mxnet.constants import BATCH_ROLE
from nbnn.layers.mxnet.entry import LABEL_ROLE
from nbnn.network.op import Op

# nbnn's own, and those of the multi-device batch norm, which is written as the plain one.
_UNWRITTEN_ATTRIBUTES = ("batch_axis", "ndev", "key")


class Use(NamedTuple):
    """One call of a layer."""

    layer: Any
    inputs: Sequence[Held]
    results: Sequence[Node]
    """Nodes like its outputs."""
    variables: Variables

    @property
    def x(self) -> Held:
        return self.inputs[0]

    def variable(self, role: str) -> Port:
        """In the layout of files."""
        return self.variables.parameter(self.layer.own_parameters[role])

    def tensor(self, role: str) -> Held:
        """As the layer computes with it."""
        return self.variables.as_computed(self.layer.own_parameters[role])

    def with_features_of(self, role: str) -> Held:
        """The input, with its features in the order in which a parameter stores them."""
        features = self.layer.own_parameters[role].features
        places = None if features is None else features[1]
        return Held(self.x.arranged(self.x.order, places), self.x.like, self.x.order, places)


def written(use: Use) -> list[Held]:
    rule = _RULES.get(_behaviour(type(use.layer)))
    outputs = traced(use.layer, use.inputs, use.tensor) if rule is None else rule(use)
    listed = [outputs] if isinstance(outputs, Held) else outputs
    return [y.seen_as(like) for y, like in zip(listed, use.results, strict=True)]


def _activated(use: Use, x: Any, activation: ActivationSpec) -> Held:
    if activation is None or isinstance(activation, str):
        result = cast(Held, ACTIVATIONS[activation or "linear"](x))
    elif isinstance(activation, L.Layer):
        (result,) = written(Use(activation, [x], [x.like], use.variables))
    else:
        (result,) = traced(L.Activation(activation), [x], use.tensor)
    return result


def _activation(use: Use) -> Any:
    function = use.layer.activation
    if function is None or isinstance(function, str):
        return _by_its_own_build(use)
    if isinstance(function, L.Softmax):
        return ops.softmax(use.x, _softmax_axis(function, use.layer))
    return _activated(use, use.x, function) if isinstance(function, L.Layer) else traced(use.layer, [use.x], use.tensor)


def _softmax_axis(softmax: L.Softmax, connected: L.Layer) -> int:
    channels = 1 if connected._arriving.channels_first else -1
    return channels if softmax.axis is None else softmax.axis


def _bias(use: Use) -> list[Port]:
    return [use.variable("bias")] if use.layer.use_bias else []


def _dense(use: Use) -> Held:
    x, bias = use.with_features_of("weight"), _bias(use)
    operands = x.arranged((), x.features), use.variable("weight"), *bias
    y = node("FullyConnected", *operands, num_hidden=use.layer.units, no_bias=not bias, flatten=False)
    return _activated(use, Held(y, use.results[0]), use.layer.activation)


def _on_map(transform: Callable[[Use, Held, Node], Held]) -> Callable[[Use], Held]:
    """`transform` takes a channels-last map, and a node like its result."""

    def rule(use: Use) -> Held:
        if use.layer.data_format != "channels_first":
            return transform(use, use.x, use.results[0])
        return ops.moveaxis(transform(use, ops.moveaxis(use.x, 1, -1), moveaxis(use.results[0], 1, -1)), -1, 1)

    return rule


def _convolution(use: Use, x: Held, y: Node) -> Held:
    layer = use.layer
    settings = layer.strides, layer.window_padding, layer.dilation_rate, layer.groups
    return _activated(use, convolution(y, x, use.tensor("weight"), *settings, *_bias(use)), layer.activation)


def _pooling(pool: Callable[..., Held]) -> Callable[[Use], Held]:
    return _on_map(lambda use, x, _: pool(x, use.layer.pool_size, use.layer.strides, use.layer.padding))


def _global_pooling(kind: str) -> Callable[[Use], Held]:
    def transform(use: Use, x: Held, y: Node) -> Held:
        order = channels_first(x.ndim)
        pooled = node("Pooling", x.arranged(order), pool_type=kind, global_pool=True, kernel=(1,) * (x.ndim - 2))
        return Held(pooled, y, order) if use.layer.keepdims else Held(node("Flatten", pooled), y)

    return _on_map(transform)


def _batch_norm(use: Use) -> Held:
    layer, x = use.layer, use.with_features_of("moving_mean")
    axis = -1 if layer.axis is None else layer.axis
    return x.through(
        "BatchNorm",
        use.variable("gamma") if layer.scale else constant(np.ones(x.shape[axis])),
        use.variable("beta") if layer.center else constant(np.zeros(x.shape[axis])),
        use.variable("moving_mean"),
        use.variable("moving_var"),
        axis=x.held_axis(axis),
        eps=layer.epsilon,
        momentum=layer.momentum,
        fix_gamma=layer.fix_gamma and layer.scale,
        use_global_stats=layer.use_global_stats or not layer.trainable,
    )


def _dropout(use: Use) -> Held:
    shared = sorted(use.x.held_axis(axis) for axis, size in enumerate(use.layer.noise_shape or ()) if size == 1)
    return use.x.through("Dropout", p=use.layer.rate, axes=shared)


def _flatten(use: Use) -> Any:
    is_moved = use.layer.data_format == "channels_first" and use.x.ndim > 2
    return ops.reshape(ops.moveaxis(use.x, 1, -1) if is_moved else use.x, use.results[0].shape)


def _operator(use: Use) -> list[Held]:
    layer, arriving = use.layer, iter(use.inputs)
    if layer.attributes.get("pooling_convention") == "same":
        raise FormatError('MXNet infers no shape for pooling_convention="same". Use a pooling layer with that padding.')

    def operand(role: str) -> Port:
        if role in layer.owned:
            return use.variable(role)
        if role != LABEL_ROLE or layer.label is None:
            return next(arriving).arranged()
        label = use.variables.label(layer.label)
        for op, attributes, index in layer.label_steps:
            label = Port(_imported_node(op, attributes, [label]).node, index)
        return label

    roles = [role for role in layer.entry.roles(layer.attributes, len(use.inputs)) if role != BATCH_ROLE]
    is_frozen = layer.op == "BatchNorm" and not layer.trainable
    attributes = {**layer.attributes, "use_global_stats": True} if is_frozen else layer.attributes
    made = _imported_node(layer.op, attributes, list(map(operand, roles))).node
    return [Held(Port(made, index), like) for index, like in enumerate(use.results)]


def _imported_node(op: str, attributes: Mapping[str, Any], operands: Sequence[Port]) -> Port:
    port = node(op, *operands, **{key: value for key, value in attributes.items() if key not in _UNWRITTEN_ATTRIBUTES})
    if port.node.entry is not None and "num_args" in port.node.entry.attributes:
        port.node.attributes.setdefault("num_args", len(operands))
    if op == "sort":  # Without it, Gluon cannot make the gradient.
        port.node.attributes.setdefault("axis", -1)
    return port


def _by_its_own_build(use: Use) -> Any:
    """For layers that call nothing but public ops, and so work on held tensors too."""
    return use.layer.build(*use.inputs)


def _op(use: Use) -> Any:
    return traced(use.layer, use.inputs, use.tensor) if use.layer.op in ops.COMPOSED else _by_its_own_build(use)


def _behaviour(kind: type) -> Hashable:
    """A subclass keeps its parent's rule for as long as it computes the same."""
    return getattr(kind, "build", None), getattr(kind, "transform", None)


_BY_CLASS: dict[type, Callable[[Use], Held | Sequence[Held]]] = {
    L.Dense: _dense,
    L.Conv2D: _on_map(_convolution),
    L.MaxPooling2D: _pooling(ops.max_pool),
    L.AveragePooling2D: _pooling(ops.average_pool),
    L.GlobalMaxPooling2D: _global_pooling("max"),
    L.GlobalAveragePooling2D: _global_pooling("avg"),
    L.BatchNormalization: _batch_norm,
    L.Dropout: _dropout,
    L.Flatten: _flatten,
    L.Reshape: lambda use: ops.reshape(use.x, use.results[0].shape),
    L.Activation: _activation,
    L.LeakyReLU: lambda use: ops.leaky_relu(use.x, use.layer.negative_slope),
    L.Softmax: lambda use: ops.softmax(use.x, _softmax_axis(use.layer, use.layer)),
    L.Operator: _operator,
    L.Weight: lambda use: use.tensor(weight.ROLE),
    L.Identity: _by_its_own_build,
    L.Merge: _by_its_own_build,
    L.ReLU: _by_its_own_build,
    L.Rescaling: _by_its_own_build,
    Op: _op,
}
_RULES = {_behaviour(kind): rule for kind, rule in _BY_CLASS.items()}

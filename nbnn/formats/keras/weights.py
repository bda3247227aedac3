"""A network's parameters as the list that Keras's `get_weights` gives for the same model."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from nbnn import layers as L
from nbnn.errors import DataError, ShapeError
from nbnn.formats.keras.order import by_depth
from nbnn.graph.dtype import INT32, is_float
from nbnn.graph.node import Array
from nbnn.graph.shapes import Shape
from nbnn.layers.image.convolution import DepthwiseConvolution, SeparableConvolution
from nbnn.layers.keras import joints
from nbnn.layers.sequence.recurrent import Recurrent
from nbnn.network import hooks
from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.parameter import settle
from nbnn.network.torch_tensors import detached

_ALL = slice(None)


class Piece(NamedTuple):
    """One of Keras's arrays, made of the `columns` of a layer's parameters as it computes with them.

    Two are the biases of a recurrent layer: Keras has them as two rows, or else their sum. None is a counter.
    """

    layer: Layer
    roles: tuple[str, ...]
    shape: Shape
    columns: slice = _ALL
    swaps_gates: bool = False
    """A GRU has the reset gate first, and Keras the update gate."""

    def read(self) -> Array:
        values = [np.atleast_1d(self.layer.own_parameters[role].value)[..., self.columns] for role in self.roles]  # type: ignore[arg-type]
        if not values:
            return np.zeros(self.shape, INT32)
        joined = values[0] + values[1] if len(values) > len(self.shape) == 1 else np.stack(values)
        return self._swapped(joined.reshape(self.shape))

    def write(self, array: Array, values: dict[str, Array]) -> None:
        """Into arrays of zeros, by role."""
        array = self._swapped(array)
        for role, part in zip(self.roles, array if len(self.roles) == array.ndim == 2 else [array], strict=False):
            target = np.atleast_1d(values[role])[..., self.columns]
            target[...] = part.reshape(target.shape)

    def _swapped(self, array: Array) -> Array:
        if not self.swaps_gates:
            return array
        first, second, third = np.split(array, 3, -1)
        return np.concatenate([second, first, third], -1)


def weighted_layers(network: Network) -> list[Layer]:
    """In Keras's order, straight through nested models."""
    given = set(network.inputs)
    _, layers = by_depth(
        [y.call for y in network.outputs if y not in given],
        lambda call: [x.call for x in call.inputs if x not in given],
        lambda call: call.layer,
        lambda layer: not _is_joint(layer),
    )
    found = (inner for layer in layers for inner in (weighted_layers(layer) if layer.is_model else [layer]))
    return [layer for layer in dict.fromkeys(found) if layer.own_parameters]


def _is_joint(layer: Layer) -> bool:
    """Keras has no layer in its place."""
    return isinstance(layer, L.CallArguments) or (isinstance(layer, L.KerasOperator) and layer.op in joints.ENTRIES)


def pieces_of(layer: Layer) -> list[Piece]:
    return list(_pieces(layer, layer))


def _pieces(owner: Layer, kind: Layer, suffix: str = "") -> Iterator[Piece]:
    """`kind` describes the work, as a wrapper's layer does."""
    shapes = {role: each.node.shape for role, each in owner.own_parameters.items() if each.kind != "private"}
    if isinstance(kind, L.TimeDistributed):
        yield from _pieces(owner, kind.layer)
    elif isinstance(kind, L.Bidirectional):
        yield from _pieces(owner, kind.layer)
        yield from _pieces(owner, kind.backward_layer or kind.layer, "_reverse")
    elif isinstance(kind, Recurrent) and f"weight_ih_l0{suffix}" in shapes:
        is_gru = isinstance(kind, L.GRU)
        for role in (f"weight_ih_l0{suffix}", f"weight_hh_l0{suffix}"):
            yield Piece(owner, (role,), shapes[role], swaps_gates=is_gru)
        if kind.use_bias:
            roles, rows = (f"bias_ih_l0{suffix}", f"bias_hh_l0{suffix}"), [2] * getattr(kind, "reset_after", False)
            yield Piece(owner, roles, (*rows, *shapes[roles[0]]), swaps_gates=is_gru)
    elif isinstance(kind, L.MultiHeadAttention) and "out_proj_weight" in shapes:
        yield from _projections(owner, kind, shapes)
    else:
        for role in sorted(shapes, key=lambda role: owner.own_parameters[role].kind != "learned"):
            yield Piece(owner, (role,), _shape_in_keras(owner, kind, role, shapes[role]))
        if isinstance(kind, L.Normalization) and shapes:
            yield Piece(owner, (), ())


def _projections(owner: Layer, kind: L.MultiHeadAttention, shapes: dict[str, Shape]) -> Iterator[Piece]:
    heads, widths = kind.num_heads, (kind.key_dim, kind.key_dim, kind.value_dim or kind.key_dim)
    for name, width, end in zip("qkv", widths, accumulate(widths), strict=True):
        columns = slice(heads * (end - width), heads * end)
        role, part = ("in_proj_weight", columns) if "in_proj_weight" in shapes else (f"{name}_proj_weight", _ALL)
        yield Piece(owner, (role,), (shapes[role][0], heads, width), part)
        if kind.use_bias:
            yield Piece(owner, ("in_proj_bias",), (heads, width), columns)
    outputs = tuple(kind.output_shape) if isinstance(kind.output_shape, Sequence) else shapes["out_proj_weight"][1:]
    yield Piece(owner, ("out_proj_weight",), (heads, widths[2], *outputs))
    if kind.use_bias:
        yield Piece(owner, ("out_proj_bias",), outputs)


def _shape_in_keras(owner: Layer, kind: Layer, role: str, shape: Shape) -> Shape:
    if isinstance(kind, DepthwiseConvolution | SeparableConvolution) and role in ("weight", "depthwise_weight"):
        return (*shape[:-2], shape[-1] // kind.depth_multiplier, kind.depth_multiplier)
    if isinstance(kind, L.PReLU) and isinstance(shared := kind.shared_axes, Sequence):
        sizes, rank = iter(shape), owner.calls[0].inputs[0].ndim - (owner is not kind)
        return tuple(1 if axis in shared else next(sizes) for axis in range(1, rank))
    return () if isinstance(kind, L.Normalization) and kind.axis in (None, ()) else shape


def _layers_in(layer: Layer) -> list[Layer]:
    if not isinstance(layer, Network):
        return [layer]
    layer._require_inputs()
    return weighted_layers(layer)


@hooks.get_weights.provided
def get_weights(layer: Layer) -> list[Array]:
    settle(layer.all_parameters(), write=False)
    if isinstance(model := layer if layer.is_model else layer.naming_model, Network):
        model.initialize()
    if any(each.value is None for each in layer.all_parameters()):
        raise ValueError(f'"{layer.name}" has no weights yet. They follow from the seed of a model, so put it in one.')
    return [piece.read() for each in _layers_in(layer) for piece in pieces_of(each)]


@hooks.set_weights.provided
def set_weights(layer: Layer, weights: Any) -> None:
    pieces = [piece for each in _layers_in(layer) for piece in pieces_of(each)]
    if not isinstance(weights, list | tuple):
        raise TypeError(
            f"set_weights takes a list of arrays, but got {type(weights).__name__}. set_params takes a dict."
        )
    if weights and not (layer.calls or layer.is_model):
        raise ShapeError(f"{layer.title} has no weights until it is connected. Call it on a tensor first.")
    if len(weights) != len(pieces):
        raise ShapeError(f"It takes {len(pieces)} arrays of weights, as get_weights gives, but got {len(weights)}.")
    arrays = [
        _checked(piece, np.asarray(detached(each)), place)
        for place, (piece, each) in enumerate(zip(pieces, weights, strict=True))
    ]
    values: dict[Layer, dict[str, Array]] = {}
    for piece, array in zip(pieces, arrays, strict=True):
        for role in set(piece.roles) - values.setdefault(piece.layer, {}).keys():
            node = piece.layer.own_parameters[role].node
            values[piece.layer][role] = np.zeros(node.shape, node.dtype)
        piece.write(array, values[piece.layer])
    settle(layer.all_parameters(), write=True)
    for owner, by_role in values.items():
        for role, value in by_role.items():
            owner.own_parameters[role].value = value
        owner.params_were_set(set(by_role))


def _checked(piece: Piece, array: Array, place: int) -> Array:
    subject = f'Array {place} is for the {piece.roles[0] if piece.roles else "count"} of "{piece.layer.name}"'
    if array.shape != piece.shape:
        raise ShapeError(f"{subject}, of {piece.shape}, but has the shape {array.shape}.")
    takes_floats = all(is_float(piece.layer.own_parameters[role].dtype) for role in piece.roles)
    if not (array.dtype.kind in "iub" or (takes_floats and (array.dtype.kind == "f" or is_float(array.dtype)))):
        raise DataError(f"{subject}, but is of the type {array.dtype}.")
    return array

"""The part of a layer that makes and updates its parameters."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self, cast

import numpy as np

from nbnn.errors import LayerError, ShapeError
from nbnn.graph import ops
from nbnn.graph.composed.sampling import random_normal
from nbnn.graph.dtype import FLOAT32, DType
from nbnn.graph.node import Array, Node
from nbnn.graph.random import uniform
from nbnn.graph.scan_body import refuse_inside_scan
from nbnn.graph.shapes import Shape, is_known, public, settled_shape
from nbnn.network import initializers, regularizers
from nbnn.network.arguments import is_integer
from nbnn.network.initializers import Initializer
from nbnn.network.overrides import IN_A_MODEL
from nbnn.network.parameter import Kind, Parameter
from nbnn.network.regularizers import RegularizerSpec
from nbnn.network.settings import Settings
from nbnn.network.sublayers import Host, tell_held_layers
from nbnn.network.tensor import Layout
from nbnn.network.trace import current_trace


def initializer_for(name: str) -> Initializer:
    """MXNet's custom: the end of a name says how its parameter starts."""
    if name.endswith(("gamma", "_var")):
        return initializers.get("ones")
    return initializers.get("zeros" if name.endswith(("bias", "beta", "_mean")) else "glorot_uniform")


def _initializer(init: str | float | Array | Initializer) -> Initializer:
    if isinstance(init, np.ndarray):
        values = init.copy()
        return lambda shape, random: values
    return initializers.Constant(init) if isinstance(init, int | float) else initializers.get(init)


def form_of(parameter: Parameter) -> object:
    """Equal for parameters that can stand in for each other."""
    features = parameter.features and (parameter.features[0], parameter.features[1].tolist())
    return parameter.shape, parameter.kind, parameter.order, features, parameter.dtype


class ParameterOwner(Settings):
    _host: Host | None = None
    """Of a working copy that only describes work: who keeps its parameters."""

    _held_by: object = None
    """Of a layer that another calls in `build`: the identity of the one that owns its parameters."""

    state_settings: ClassVar[tuple[str, ...]] = ()
    """The settings that complete its parameters, and are None unless adapting has set them. Files hold them too."""

    def _start(self) -> None:
        super()._start()
        self.own_parameters: dict[str, Parameter] = {}
        self.awaited: dict[str, Parameter] = {}
        """Stand-ins for the parameters that a file has named and `build` has yet to ask for."""
        self._arriving = Layout()
        """The layout of its first input, at its first call."""
        self._identity = object()
        """Kept by its copies."""

    def param(
        self,
        name: str,
        shape: int | Sequence[int],
        init: str | float | Array | Initializer = "glorot_uniform",
        *,
        kind: Kind = "learned",
        order: Sequence[int] | None = None,
        feature_axis: int | None = None,
        limit: float | None = None,
        dtype: DType = FLOAT32,
        regularizer: RegularizerSpec = None,
    ) -> Node:
        """The parameter with this name, made on first use. `shape` is what files hold.

        The node has its axes in `order`. `feature_axis` is the axis that runs along the input's last one.
        Optimizers keep it within ±`limit`. Unless it is frozen, what `regularizer` gives for it counts in the loss.
        """
        settings: Any = {"kind": kind, "order": order, "feature_axis": feature_axis, "limit": limit, "dtype": dtype}
        if regularizer is not None:
            self._penalize(name, node := ParameterOwner.param(self, name, shape, init, **settings), regularizer)
            return node
        if self._host is not None:
            return self._host.param(name, shape, init, **settings)
        if self.wiring is not None:
            raise LayerError(f"{type(self).__name__}.build makes a {name}, which nbnn would not train.\n{IN_A_MODEL}")
        trace, shape = current_trace(), settled_shape(shape if isinstance(shape, Iterable) else (shape,))
        if not all(is_integer(size) and size > 0 for size in shape):
            raise ShapeError(f"needs positive integers for the shape of its {name}, but got {shape}.")
        if not all(map(is_known, shape)):
            raise ShapeError(
                f"needs a known size for its {name}, which would be {public(shape)}.\n"
                "Give the Input fixed sizes, or remove the unknown axes with a global pooling layer."
            )
        if name not in self.own_parameters or name in self.awaited:
            places = self._arriving.feature_order
            features = None if feature_axis is None or places is None else (feature_axis, places)
            order = tuple(order or range(len(shape)))
            made = Parameter(shape, _initializer(init), kind, order, features, dtype=dtype, feature_axis=feature_axis)
            self._adopt_parameter(name, made)
        parameter = self.own_parameters[name]
        if parameter.shape != shape:
            raise ShapeError(
                f"already has a {name} of {parameter.shape}, but this input needs one of {shape}.\n"
                "Each call of a layer shares its parameters. Make a new layer for this input."
            )
        if limit is not None:
            parameter.limit = limit
        return trace.updates.get(parameter, parameter.node)

    def _penalize(self, name: str, weights: Node, regularizer: RegularizerSpec) -> None:
        penalty = None if regularizer is None else regularizers.get(regularizer)
        if penalty is not None and cast(Any, self).trainable:
            self.add_loss(penalty(weights), name)

    def _with_activity_penalty(self, y: Node, regularizer: RegularizerSpec) -> Node:
        """As in Keras, the penalty of a batch is divided by its rows."""
        if regularizer is None:
            return y
        if isinstance(penalty := regularizers.get(regularizer), regularizers.Elementwise):
            self.add_loss(penalty.of_each(y).sum(range(1, y.ndim)))
        else:
            # Not by a number, which would be taken for a count of padded steps where the two are equal.
            self.add_loss(penalty(y) / ops.ones(y.shape[:1]).sum())
        return y

    def _was_made_for(self, arriving: Layout) -> bool:
        """Its first call fixes its layout, and that call may be in another model."""
        orders: tuple[Any, Any] = self._arriving.feature_order, arriving.feature_order
        has_order = not self.own_parameters or np.array_equal(*orders)
        return has_order and arriving.channels_first == self._arriving.channels_first

    def _adopt_parameter(self, role: str, made: Parameter) -> None:
        if (stand_in := self.awaited.get(role)) is not None:
            made.given_name, made.lr_mult, made.wd_mult = stand_in.given_name, stand_in.lr_mult, stand_in.wd_mult
            made.symbol_names_initializer = stand_in.symbol_names_initializer
            if stand_in.symbol_names_initializer:
                made.initializer = stand_in.initializer
            if made.given_name == f"{vars(self).get('given_name')}_{role}":
                made.given_name = None  # It follows from the layer's name, so configs and code need not say it.
            if stand_in.value is not None:
                if stand_in.shape != made.shape:
                    raise ShapeError(
                        f"holds a {role} of {stand_in.shape}, but this input needs one of {made.shape}.\n"
                        "Give the input the shape that the model was trained for."
                    )
                made.value = made.from_public(stand_in.value)
            # A new dict, so that an error can restore the old.
            self.awaited = {each: other for each, other in self.awaited.items() if each != role}
            self.own_parameters.pop(role, None)  # So that they end up in the order that `build` asks for them.
        self.own_parameters[role] = made

    def stored_as(self, **roles: str | Mapping[str, Any]) -> Self:
        """Before it is connected: give parameters the names that a file has for them, as in `weight="w0"`.

        In place of a name, a dict may have "name", "kind", "shape", "lr_mult" and "wd_mult".
        """
        for role, given in roles.items():
            note: dict[str, Any] = {"name": given} if isinstance(given, str) else dict(given)
            if role in self.own_parameters:
                raise ValueError(f'The parameter "{role}" exists already. Call stored_as before connecting the layer.')
            shape, kind, name = note.pop("shape", None), note.pop("kind", "learned"), note.pop("name", None)
            self.awaited[role] = Parameter((), initializer_for(name or role), kind, (), given_name=name, **note)
            if shape is not None:
                self.size_awaited(role, tuple(shape))
        return self

    def size_awaited(self, role: str, shape: Shape) -> Parameter:
        """Give a stand-in its shape, so that it can hold a value before the layer has been traced."""
        sized = replace(self.awaited[role], shape=shape, order=tuple(range(len(shape))))
        self.awaited[role] = self.own_parameters[role] = sized
        return sized

    def update(self, name: str, value: Node) -> None:
        """Give one of its states a new value, at the end of the step."""
        if self._host is not None:
            self._host.update(name, value)
            return
        state = self.own_parameters.get(name)
        if state is None or state.kind == "learned":
            raise ValueError(f'{type(self).__name__} can update "{name}" only if self.param made it with kind="state".')
        if value.shape != state.node.shape:
            raise ShapeError(f"cannot update its {name} of {state.node.shape} with a value of {public(value.shape)}.")
        refuse_inside_scan("update a state", "Carry the value as a state of the scan, and update after it.")
        current_trace().updates[state] = value.astype(FLOAT32)

    def add_loss(self, value: Node, of: str | None = None) -> None:
        """Inside `build`: add a scalar, or one value for each row, to the loss of `fit` and `evaluate`.

        The penalty `of` a parameter, by name, counts once however often the layer is called.
        """
        if self._host is not None:
            self._host.add_loss(value, of)
            return
        if not isinstance(value, Node):
            raise TypeError(f"{type(self).__name__}.add_loss takes a result of nbnn.ops, but got {value!r:.80}.")
        if value.ndim > 1:
            raise ShapeError(
                f"can add a scalar or one value for each row to the loss, but not {public(value.shape)}.\n"
                "Take the sum or the mean over the other axes, as in ops.sum(value, axis=-1)."
            )
        trace, value = current_trace(), value.astype(FLOAT32)
        if of is None:
            refuse_inside_scan("add a loss", "Carry the loss as a state of the scan, and add it after that.")
        elif (weights := trace.updates.get(self.own_parameters[of], self.own_parameters[of].node)) in trace.penalties:
            return
        else:
            trace.penalties[weights] = value
        trace.losses.append(value)

    def random_key(self) -> Node:
        """Inside `build`: a key for `ops.random_uniform`, which is new at each call and in each step."""
        return current_trace().next_key()

    def random_normal(self, shape: Sequence[int]) -> Node:
        """Inside `build`: floats with mean 0 and variance 1, which are new at each call and in each step."""
        return random_normal(self._key_for_a_draw(), shape)

    def random_uniform(self, shape: Sequence[int]) -> Node:
        """Inside `build`: floats in [0, 1), which are new at each call and in each step."""
        return uniform(self._key_for_a_draw(), shape)

    def _key_for_a_draw(self) -> Node:
        refuse_inside_scan("draw random numbers", "Draw those of all turns before it, and make them one of its inputs.")
        return self.random_key()

    @property
    def training(self) -> bool:
        """Inside `build`: whether the graph is for a training step."""
        return current_trace().training

    def params_were_set(self, names: set[str]) -> None:
        """Told which of its parameters got values from outside, so that private state can follow."""
        tell_held_layers(self, names)

    @property
    def knows_its_size(self) -> bool:
        """False while it has a parameter that no shape has reached, which `count_params` leaves out."""
        return self.awaited.keys() <= self.own_parameters.keys()

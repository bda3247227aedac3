"""The layer for any of MXNet's operators that no other layer means exactly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from nbnn.errors import DataError, ShapeError
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.movement import reshape, transpose
from nbnn.graph.node import Node
from nbnn.graph.shapes import Shape, differing_axes, is_known, public
from nbnn.layers.imported import states
from nbnn.layers.imported.operator import ImportedOperator
from nbnn.layers.imported.weight import Weight
from nbnn.layers.mxnet.entry import LABEL_ROLE, PARAMETER_ROLES, Entry
from nbnn.layers.mxnet.table import ALIASES, OPERATORS
from nbnn.layers.mxnet.windows import is_channels_last
from nbnn.network import layouts
from nbnn.network.initializers import Initializer
from nbnn.network.parameter_owner import initializer_for
from nbnn.network.tensor import SHAPELESS, Call, Layout, Tensor
from nbnn.network.trace import Trace, current_trace, tracing

TRANSPOSITIONS = ("transpose", "SwapAxis")
_ALONG_TIME = ("RNN", "SequenceMask", "SequenceLast", "SequenceReverse")


class Operator(ImportedOperator):
    """One node of an MXNet graph. `attributes` are those that differ from MXNet's defaults.

    The operands named in `owned` are its own parameters, and the others are its inputs, in order. A loss head with a
    `label` reads it by name when its gradient is needed, through `label_steps`: each an operator, its attributes and
    which of its outputs to go on with. An unknown operator has `unknown_outputs` outputs, and cannot run.
    """

    attributes: Mapping[str, Any] = field(default_factory=dict)
    owned: Sequence[str] = ()
    label: str | None = None
    label_steps: Sequence[tuple[str, Mapping[str, Any], int]] = ()
    unknown_outputs: int = 1

    def __post_init__(self) -> None:
        self.op = ALIASES.get(self.op, self.op)
        try:
            self.attributes = self.entry.parsed(self.attributes) if self.entry else dict(self.attributes)
        except ValueError as error:
            raise ValueError(f"{self.op} {error}") from None
        self.owned = tuple(self.owned)
        super().__post_init__()
        self.label_steps = tuple((op, OPERATORS[op].parsed(given), index) for op, given, index in self.label_steps)

    @property
    def entry(self) -> Entry | None:
        return OPERATORS.get(self.op)

    @property
    def output_count(self) -> int:
        return self.entry.outputs(self.entry.with_defaults(self.attributes)) if self.entry else self.unknown_outputs

    @property
    def label_names(self) -> list[str]:
        return [] if self.label is None else [self.label]

    @property
    def _time_axis(self) -> int | None:
        return self.attributes.get("axis", 0) if self.op in _ALONG_TIME else None

    def _made_with(self, settings: Mapping[str, Any]) -> Self:
        twin = super()._made_with(settings)
        if twin.entry and self.owned:
            before, after = (each.input_roles(0) for each in (self, twin))
            gained = [role for role in after if role in PARAMETER_ROLES and role not in before]
            twin.owned = (*(role for role in self.owned if role in twin.entry.roles(twin.attributes, 0)), *gained)
        return twin

    def input_roles(self, count: int) -> list[str]:
        """The operands that arrive as its `count` inputs."""
        inside = (*self.owned, *([] if self.label is None else [LABEL_ROLE]))
        return [role for role in OPERATORS[self.op].roles(self.attributes, count) if role not in inside]

    def can_trace(self, inputs: Sequence[Tensor]) -> bool:
        if self.entry is None:
            return False
        pairs = zip(inputs, self.input_roles(len(inputs)), strict=False)
        return all(x.has_shape or (role in PARAMETER_ROLES and isinstance(x.layer, Weight)) for x, role in pairs)

    def infer(self, call: Call, *, trains: bool = True) -> list[tuple[Node, Layout]]:
        try:
            return super().infer(call, trains=trains)
        except _ShapeWanted as wanted:
            weight = call.inputs[wanted.index]
            object.__setattr__(weight.layer, "shape", wanted.shape)
            weight.become(*weight.layer.infer(weight.call)[0])
            return self.infer(call, trains=trains)

    def build(self, *inputs: Node) -> list[Node]:
        if self.entry is None:
            raise ShapeError("is an operator that nbnn does not know.")
        if len(inputs) != len(roles := self.input_roles(len(inputs))):
            raise ShapeError(f"takes {len(roles)} inputs, but got {len(inputs)}.")
        arriving = iter(enumerate(inputs))

        def operand(role: str) -> Any:
            if role in self.owned:
                return _OwnSlot(self, role)
            if role == LABEL_ROLE and self.label is not None:
                labels = current_trace().labels or {}
                return lambda: self._label_from(labels)
            index, x = next(arriving)
            if role in PARAMETER_ROLES:
                return _FedSlot(self, role, x, index)
            return (lambda: x.astype(FLOAT32)) if role == LABEL_ROLE else x.astype(FLOAT32)

        return _apply(self.op, self.attributes, [*map(operand, self.entry.roles(self.attributes, len(inputs)))])

    def _label_from(self, labels: Mapping[str, Node]) -> Node:
        if self.label is None or self.label not in labels:
            raise DataError(f'{self.op} "{self.name}" needs the label "{self.label}" for its gradient.')
        label = labels[self.label].astype(FLOAT32)
        with tracing(Trace()):
            for op, attributes, index in self.label_steps:
                label = _apply(op, attributes, [label])[index]
        return label

    def output_layouts(self, inputs: Sequence[Tensor], outputs: Sequence[Node]) -> list[Layout]:
        """MXNet's maps are channels-first, until a transposition or a `layout` says otherwise."""
        if self.op in TRANSPOSITIONS and inputs[0].ndim > 3:
            order = layouts.axis_order(lambda x: _apply(self.op, self.attributes, [x])[0], inputs[0].ndim)
            return [layouts.transposed(inputs[0], order)]
        if self.entry and "layout" in self.entry.attributes:
            return [Layout(not is_channels_last(self.attributes.get("layout")))]
        ranks = {x.ndim for x in inputs}
        return [
            layouts.inherited(inputs, y, keeps_features=False) if y.ndim in ranks else Layout(y.ndim > 3)
            for y in outputs
        ]


def _apply(op: str, attributes: Mapping[str, Any], operands: Sequence[Any]) -> list[Node]:
    """MXNet's results are floats with at least one axis."""
    result = OPERATORS[op].compute(*operands, **attributes)
    return [reshape(y, y.shape or (1,)).astype(FLOAT32) for y in ([result] if isinstance(result, Node) else result)]


@dataclass
class _ShapeWanted(Exception):
    """An operator knows which shape the `Weight` at one of its inputs must have."""

    index: int
    shape: Shape


@dataclass
class _OwnSlot:
    layer: Operator
    role: str

    def __call__(self, shape: Shape, init: Initializer | None = None, order: Sequence[int] | None = None) -> Node:
        first_values = init or initializer_for(self.role)
        return self.layer.param(self.role, shape, first_values, kind=PARAMETER_ROLES[self.role], order=order)

    @property
    def given_shape(self) -> Shape | None:
        return None

    @property
    def frozen(self) -> bool:
        return not self.layer.trainable

    def update(self, value: Node) -> None:
        self.layer.update(self.role, value)


@dataclass
class _FedSlot(_OwnSlot):
    node: Node
    index: int

    def __call__(self, shape: Shape, init: Initializer | None = None, order: Sequence[int] | None = None) -> Node:
        if self.node is SHAPELESS:
            if not all(map(is_known, shape)):
                raise ShapeError(f"needs a known size for its {self.role}, which would be {public(shape)}.")
            raise _ShapeWanted(self.index, shape)
        if self.node.ndim != len(shape) or differing_axes([self.node.shape, shape]):
            raise ShapeError(f"needs a {self.role} of {public(shape)}, but got {public(self.node.shape)}.")
        return transpose(states.latest(self.node).astype(FLOAT32), order or range(len(shape)))

    @property
    def given_shape(self) -> Shape | None:
        return None if self.node is SHAPELESS else self.node.shape

    def update(self, value: Node) -> None:
        states.update(self.node, value)

"""The layers for operators that no built-in layer means exactly."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any, ClassVar, Self

import numpy as np

from nbnn.errors import ShapeError
from nbnn.graph import sizes
from nbnn.graph.dtype import is_float, nearest
from nbnn.graph.movement import View
from nbnn.graph.node import Node
from nbnn.graph.sizes import Number, is_free
from nbnn.layers.imported.entry import Entry, as_tuples
from nbnn.layers.imported.known import as_node, node_of
from nbnn.network.arguments import positive_integer
from nbnn.network.layer import Layer
from nbnn.network.op import Slot
from nbnn.network.parameter_owner import initializer_for
from nbnn.network.tensor import Layout, Tensor
from nbnn.network.trace import current_trace

CONSTANT = "nbnn.constant"
"""In every dialect: the operator that makes a tensor of a constant."""
_CONSTANT = Entry(as_node)
_MOST_OUTPUTS, _LARGEST_EXPONENT, _LARGEST_SIZE = 100_000, 64, 2**1000


class ImportedOperator(Layer):
    """One node of an imported graph. A subclass finds the `entry` in its dialect's table, and has `attributes`."""

    op: str

    may_be_source = True

    def __post_init__(self) -> None:
        self.attributes: Mapping[str, Any]
        vars(self)["family"] = self.entry.family if self.entry else "unknown"

    @property
    def entry(self) -> Entry | None:
        raise NotImplementedError

    @property
    def title(self) -> str:
        return self.op

    @property
    def kind(self) -> str:
        return self.op.strip("_").lower() or "operator"

    @property
    def obstacle(self) -> str | None:
        return None if self.entry else f'The node "{self.name}" has the operator {self.op}, which nbnn does not know.'

    def _configurable(self) -> dict[str, Any]:
        return vars(self.entry.with_defaults(self.attributes)) if self.entry else {}

    def _made_with(self, settings: Mapping[str, Any]) -> Self:
        return super()._made_with({"attributes": {**self.attributes, **settings}})


class TableOperator(ImportedOperator):
    """Calls its entry with `arguments` and `attributes`, and gives the first `outputs` results, or with None all.

    Among those, a `Slot` is one of its inputs, and a dict is one of:
    `{"weight": role, "shape", "kind", "dtype"}`, a parameter of its own; `{"size": formula}`, a number that follows
    from its inputs' shapes; and `{"sizes": formulas, "shape", "dtype"}`, an array of such numbers. A formula is a
    number, `("axis", input, axis)`, or a name in `sizes.FUNCTIONS` and its operands.

    With a `refusal`, which says why, it cannot run.
    """

    arguments: Sequence[Any] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    outputs: int | None = None
    refusal: str | None = None

    table: ClassVar[Mapping[str, Entry]] = {}
    channels_first: ClassVar[bool] = True
    """Whether the dialect's convolutions and poolings give such maps."""

    def __post_init__(self) -> None:
        self.arguments = as_tuples(self.arguments)
        self.attributes = {name: as_tuples(each) for name, each in self.attributes.items()}
        if self.outputs is not None and positive_integer(self, "outputs", self.outputs) > _MOST_OUTPUTS:
            raise ValueError(f"{self.op} cannot have {self.outputs:,} outputs.")
        super().__post_init__()

    @classmethod
    def entry_for(cls, op: str) -> Entry | None:
        return _CONSTANT if op == CONSTANT else cls.table.get(op)

    @property
    def entry(self) -> Entry | None:
        return self.entry_for(self.op) if self.refusal is None else None

    @property
    def kind(self) -> str:
        return super().kind.replace(".", "_")

    @property
    def output_count(self) -> int:
        return self.outputs or 1

    @property
    def obstacle(self) -> str | None:
        return super().obstacle if self.refusal is None else f'The node "{self.name}": {self.op} {self.refusal}'

    def can_trace(self, inputs: Sequence[Tensor]) -> bool:
        return self.entry is not None and super().can_trace(inputs)

    def build(self, *inputs: Node) -> list[Node]:
        if self.entry is None:
            raise ShapeError("is an operator that nbnn does not know.")
        attributes = {name: self._filled(each, inputs) for name, each in self.attributes.items()}
        result = self.entry.apply(self._filled(self.arguments, inputs), attributes)
        results = list(result) if isinstance(result, list | tuple) else [result]
        if len(results) < self.output_count:
            raise ShapeError(f"is asked for {self.outputs} outputs, and nbnn implements {len(results)}.")
        return [as_node(each) for each in results[: self.outputs]]

    def _filled(self, value: Any, inputs: Sequence[Node]) -> Any:
        match value:
            case tuple():
                return tuple(self._filled(each, inputs) for each in value)
            case Slot(index):
                return inputs[index]
            case {"weight": role, "shape": shape, "kind": "learned" | "state" as kind, "dtype": name}:
                dtype = nearest(name)
                start = initializer_for(role) if is_float(dtype) else "zeros"
                node = self.param(role, shape, start, kind=kind, dtype=dtype)
                current_trace().shared[node] = self.own_parameters[role]
                return node
            case {"size": formula}:
                return worked_out(formula, inputs)
            case {"sizes": formulas, "shape": shape, "dtype": name}:
                return node_of([worked_out(each, inputs) for each in formulas], tuple(shape), np.dtype(name))
        return value

    @property
    def _takes_maps(self) -> bool:
        return self.family in ("convolution", "pooling")

    def output_layouts(self, inputs: Sequence[Tensor], outputs: Sequence[Node]) -> list[Layout]:
        """Never with an order of features, since imported weights follow the order that the graph has."""

        def is_channels_first(y: Node) -> bool:
            if self._takes_maps:
                return self.channels_first and y.ndim > 2
            if isinstance(y.primitive, View) and y.ndim > 1 and y.primitive.walks[1].axis > 1:
                # The last axis of a map moves to the front, as in `permute(0, 3, 1, 2)`.
                order = [each.axis for each in y.primitive.walks]
                return self.channels_first and y.ndim > 3 and order == [0, y.ndim - 1, *range(1, y.ndim - 1)]
            return any(x.layout.channels_first and x.ndim == y.ndim for x in inputs)

        return [Layout(is_channels_first(y)) for y in outputs]


def worked_out(formula: Any, inputs: Sequence[Node]) -> Number:
    match formula:
        case ("axis", int(place), int(axis)):
            return inputs[place].shape[axis]
        case (str(name), *parts):
            operands = [worked_out(each, inputs) for each in parts]
            # A file could otherwise ask for a number that takes hours to work out.
            limits = [_LARGEST_SIZE, _LARGEST_EXPONENT if name == "pow" else _LARGEST_SIZE]
            if any(not is_free(each) and abs(each) > limit for each, limit in zip(operands, limits, strict=False)):
                raise ShapeError("works out a size that is far too large.")
            return sizes.FUNCTIONS[name](*operands)
    return formula + 0

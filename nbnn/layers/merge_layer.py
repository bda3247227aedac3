"""Merge: joins several tensors into one."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce, wraps
from typing import Any

from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Node
from nbnn.graph.shapes import Shape, differing_axes, that_differ
from nbnn.network.arguments import integer, one_of
from nbnn.network.declaration import with_checked_arguments
from nbnn.network.inputs import Input, inputs_declared_by
from nbnn.network.layer import Layer
from nbnn.network.layouts import joined
from nbnn.network.rollback import undone_on_error
from nbnn.network.tensor import Layout, Tensor
from nbnn.shapes import from_string

# Keeps the cosine of a zero vector at 0, and its gradient finite.
_LEAST_SQUARED_NORM = 1e-12


def _dot(parts: Sequence[Node]) -> Node:
    return (parts[0] * parts[1]).sum(1, keepdims=True)


def inverse_norm(x: Node) -> Node:
    """Along the last axis, which stays."""
    return ops.rsqrt(ops.maximum(ops.square(x).sum(-1, keepdims=True), _LEAST_SQUARED_NORM))


def _cosine(parts: Sequence[Node]) -> Node:
    return ops.expand_dims(_dot(parts) * inverse_norm(parts[0]) * inverse_norm(parts[1]), 2)


_OF_EQUAL_SHAPES: dict[str, Callable[[Sequence[Node]], Node]] = {
    "sum": lambda parts: reduce(operator.add, parts),
    "mul": lambda parts: reduce(operator.mul, parts),
    "ave": lambda parts: reduce(operator.add, parts) / len(parts),
    "max": lambda parts: reduce(ops.maximum, parts),
    "dot": _dot,
    "cos": _cosine,
}
MODES = ("sum", "mul", "concat", "ave", "cos", "dot", "max")


class _TrialOver(Exception):
    pass


def _with_inputs_as_branches(init: Callable[..., None]) -> Callable[..., None]:
    """`Input` gives a tensor, which among the branches stands for its layer, as it does in a Sequential."""

    @wraps(init)
    def unwrapping(merge: Layer, layers: Any = None, *args: Any, **settings: Any) -> None:
        if isinstance(layers, list | tuple):
            layers = [x.layer if isinstance(x, Tensor) and x.layer.is_input else x for x in layers]
        init(merge, layers, *args, **settings)

    return unwrapping


class Merge(Layer):
    """Joins two or more tensors. Shapes never broadcast.

    sum, mul, ave and max keep the shape. concat joins along `concat_axis`, where the batch is axis 0. dot and cos
    take two tensors of (batch, features), and give (batch, 1) and (batch, 1, 1).

    With `layers`, each input first passes through its own branch. Branches that declare their inputs let a Merge
    start a Sequential; `input_shape` then lists their output shapes, without the batch, and is checked.
    """

    layers: Sequence[Layer] | None = None
    mode: str = "sum"
    concat_axis: int = -1

    family = "merge"

    # Written out, because here `input_shape` and `name` may also be given by position.
    @_with_inputs_as_branches
    @with_checked_arguments
    def __init__(
        self,
        layers: Sequence[Layer] | None = None,
        mode: str = "sum",
        concat_axis: int = -1,
        input_shape: Any = None,
        name: str | None = None,
    ) -> None:
        self.layers, self.mode, self.concat_axis = layers, mode, concat_axis
        self._set_common(name, input_shape=input_shape)
        self.__post_init__()

    def __post_init__(self) -> None:
        self.mode = str(self.mode).lower()
        one_of(self, "mode", self.mode, MODES)
        self.concat_axis = integer(self, "concat_axis", self.concat_axis)
        if self.mode == "concat" and self.concat_axis == 0:
            raise ShapeError("Merge cannot join along axis 0, which is the batch.", axis=0)
        if self.layers is not None:
            if not (isinstance(self.layers, list | tuple) and all(isinstance(each, Layer) for each in self.layers)):
                raise TypeError(
                    f"Merge takes a list of layers as its first argument, but got {self.layers!r}. "
                    'To merge tensors, write Merge(mode="sum")([a, b]).'
                )
            self.layers = list(self.layers)
            if len(self.layers) < 2:
                raise ShapeError(f"Merge needs at least two layers, but got {len(self.layers)}.")
        self._declared_shapes()
        if self.layers and (inputs := self.declared_inputs()):
            # A trial connection runs every check now. The error that ends it leaves the branches as they were.
            with suppress(_TrialOver), undone_on_error(self):
                self(inputs)
                raise _TrialOver

    def _configurable(self) -> dict[str, Any]:
        """Its branches are wiring."""
        return {name: value for name, value in super()._configurable().items() if name != "layers"}

    def declared_inputs(self) -> list[Tensor]:
        if self.layers is None:
            return [Input(shape) for shape in self._declared_shapes()]
        by_branch = [inputs_declared_by(branch) for branch in self.layers]
        if not all(by_branch):
            return []
        # One tower may serve as several branches, and each use needs inputs with names of their own.
        named = [x.layer for each in by_branch for x in each if x.layer.given_name and x.layer not in self.layers]
        uses, seen = Counter(layer.given_name for layer in named), Counter[str | None]()
        for layer in named:
            if uses[name := layer.given_name] > 1:
                seen[name] += 1
                layer.given_name = f"{name}_{seen[name]}"
        return [x for each in by_branch for x in each]

    def _declared_shapes(self) -> list[tuple[int | None, ...]]:
        given = self.input_shape or ()
        if not (isinstance(given, list | tuple) and all(isinstance(shape, Sequence) for shape in given)):
            raise TypeError(f"Merge needs a list of shapes, one for each input, as input_shape, but got {given!r}.")
        return [from_string(shape) if isinstance(shape, str) else tuple(shape) for shape in given]

    def __call__(self, *inputs: Tensor | Sequence[Tensor], **keywords: Any) -> Any:
        if self.layers is None:
            return super().__call__(*inputs, **keywords)
        training = keywords.pop("training", None)
        pending = list(self.inputs_for(inputs, **keywords))
        counts = [len(inputs_declared_by(branch)) or 1 for branch in self.layers]
        if sum(counts) != len(pending):
            raise ShapeError(f"Merge has branches for {sum(counts)} inputs, but got {len(pending)}.")
        shares = [[pending.pop(0) for _ in range(count)] for count in counts]
        with undone_on_error(self):
            pairs = zip(self.layers, shares, strict=True)
            parts = [share if branch.is_input else branch(share, training=training) for branch, share in pairs]
            return super().__call__(*parts)

    def connect(self, inputs: Sequence[Tensor]) -> None:
        if self.input_shape is not None and self._declared_shapes() != [x.shape[1:] for x in inputs]:
            raise ShapeError(f"was given input_shape={self.input_shape}, which is not the list of what arrives.")

    def build(self, *parts: Node) -> Node:
        self._check([x.shape for x in parts])
        if self.mode == "concat":
            return ops.concatenate(parts, self.concat_axis)
        if self.mode in ("dot", "cos") and parts[0].ndim == 1:
            parts = tuple(ops.expand_dims(x, 1) for x in parts)
        return _OF_EQUAL_SHAPES[self.mode]([x.astype(FLOAT32) for x in parts])

    def _check(self, shapes: Sequence[Shape]) -> None:
        mode, rank = f'(mode="{self.mode}")', len(shapes[0])
        if len(shapes) < 2:
            raise ShapeError(f"{mode} needs at least two inputs, but got {len(shapes)}.")
        if any(len(shape) != rank for shape in shapes):
            sizes = [(shape[0], math.prod(shape[1:])) for shape in shapes]
            fit_when_flat = self.concat_axis in (1, -1) if self.mode == "concat" else not differing_axes(sizes)
            remedy = "\nAdd a Flatten or a Reshape." if fit_when_flat else ""
            raise ShapeError(f"{mode} needs inputs with the same number of axes.{remedy}")
        if self.mode in ("dot", "cos") and (len(shapes) != 2 or rank not in (1, 2)):
            raise ShapeError(f"{mode} needs exactly two inputs of (batch, features).")
        differing = differing_axes(shapes)
        joinable = differing[0] if len(differing) == 1 else None
        if self.mode != "concat":
            if differing:
                other = f', or use mode="concat" with concat_axis={joinable}' if joinable else ""
                problem = f"{mode} needs equal shapes, but {that_differ(differing)}."
                raise ShapeError(f"{problem}\nMake the shapes equal{other}.", axis=differing)
        elif not 0 < abs(self.concat_axis) < rank:
            raise ShapeError(
                f"{mode} cannot use concat_axis={self.concat_axis}: the axes after the batch are 1 to {rank - 1}."
            )
        elif wrong := [axis for axis in differing if axis != self.concat_axis % rank]:
            problem = f"{mode} joins along axis {self.concat_axis % rank}, but {that_differ(wrong)}."
            remedy = f"concat_axis={joinable} would work." if joinable else "All other axes must be equal."
            raise ShapeError(f"{problem}\n{remedy}", axis=wrong)

    def output_layouts(self, inputs: Sequence[Tensor], outputs: Sequence[Node]) -> list[Layout]:
        return [joined(inputs, outputs[0])] if self.mode == "concat" else super().output_layouts(inputs, outputs)


def merge(tensors: Sequence[Tensor], mode: str = "sum", concat_axis: int = -1, name: str | None = None) -> Tensor:
    """Merge tensors in one call."""
    if any(isinstance(each, Tensor) for each in (mode, concat_axis, name)):
        raise TypeError("Give the tensors to merge as one list: [a, b].")
    merged: Tensor = Merge(mode=mode, concat_axis=concat_axis, name=name)(tensors)
    return merged

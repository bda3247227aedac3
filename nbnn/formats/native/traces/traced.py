"""Layers and functions that play traces back, in place of code that is not there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nbnn.errors import ShapeError
from nbnn.formats.native.traces.steps import OpsTrace, replay
from nbnn.graph.node import Node
from nbnn.graph.shapes import PublicShape, is_known, public
from nbnn.network.declaration import LayerType
from nbnn.network.layer import Layer
from nbnn.network.tensor import Layout, Tensor
from nbnn.network.trace import current_trace

Signature = tuple[tuple[PublicShape, str], ...]


class Mode(NamedTuple):
    training: bool
    trainable: bool


MODES = {
    "inference": Mode(training=False, trainable=True),
    "training": Mode(training=True, trainable=True),
    "frozen inference": Mode(training=False, trainable=False),
    "frozen training": Mode(training=True, trainable=False),
}


@dataclass
class Case:
    """What a layer does with inputs of one signature."""

    signature: Signature
    traces: dict[Mode, OpsTrace]
    layouts: list[Layout] | None = None
    """Of its outputs, where they do not follow the usual rule."""


def signature_of(inputs: Sequence[Node]) -> Signature:
    return tuple((tuple(size if is_known(size) else None for size in x.shape), x.dtype.name) for x in inputs)


def _case_for(cases: Sequence[Case], inputs: Sequence[Node]) -> Case:
    exact, given = signature_of(inputs), tuple((public(x.shape), x.dtype.name) for x in inputs)
    # Where several fit, the one with the fewest free sizes was made for these inputs.
    fitting = [case for case in cases if _fits(given, case.signature)]
    if not fitting:
        known = " or ".join(_described(case.signature) for case in cases)
        raise ShapeError(f"was saved for {known}, and its code is not here to say what it does with others.")
    return min(fitting, key=lambda case: (case.signature != exact, case.signature != given, _free_axes(case)))


def _free_axes(case: Case) -> int:
    return sum(shape.count(None) for shape, _ in case.signature)


def _fits(given: Signature, saved: Signature) -> bool:
    """Integers do for floats, which a product of integers was in files of version 1."""
    if [len(shape) for shape, _ in given] != [len(shape) for shape, _ in saved]:
        return False
    if any(a != b and (a, b) != ("int32", "float32") for (_, a), (_, b) in zip(given, saved, strict=True)):
        return False
    pairs = (
        pair for (mine, _), (theirs, _) in zip(given, saved, strict=True) for pair in zip(mine, theirs, strict=True)
    )
    return all(None in pair or pair[0] == pair[1] for pair in pairs)


def _described(signature: Signature) -> str:
    return " and ".join(f"{shape} {dtype}" for shape, dtype in signature)


@dataclass(eq=False, repr=False)
class TracedFunction:
    """A function of one tensor, such as an activation."""

    __name__: str
    cases: list[Case] = field(default_factory=list)

    def __call__(self, x: Node) -> Node:
        trace = _case_for(self.cases, [x]).traces[Mode(current_trace().training, trainable=True)]
        result: Node = replay(trace, [x])[0]
        return result

    def __repr__(self) -> str:
        return self.__name__


class TracedLayer(Layer):
    """`declared` has the arguments of `param` by role. `shown` are the settings of the original, for display only."""

    may_be_source = True

    def __init__(self, cases: list[Case], declared: Mapping[str, dict[str, Any]], shown: dict[str, Any]) -> None:
        self._cases, self._declared, self._shown = cases, declared, shown

    @classmethod
    def posing_as(cls, class_name: str, kind: str, family: str) -> Any:
        """A subclass that is named, listed and drawn as the original class was."""
        return LayerType(class_name, (cls,), {"prefix": kind, "family": family, "__module__": cls.__module__})

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self._shown)

    def build(self, *inputs: Node) -> list[Node]:
        for role, arguments in self._declared.items():
            # Not by `self.param`, which a recording of this layer would take for a use.
            if role not in self.own_parameters:
                Layer.param(self, role, **arguments)
        case = _case_for(self._cases, inputs)
        typed = [
            x if x.dtype == dtype else x.astype(dtype) for x, (_, dtype) in zip(inputs, case.signature, strict=True)
        ]
        return replay(case.traces[Mode(self.training, self.trainable)], typed, self)

    def output_layouts(self, inputs: Sequence[Tensor], outputs: Sequence[Node]) -> list[Layout]:
        return _case_for(self._cases, [x.node for x in inputs]).layouts or super().output_layouts(inputs, outputs)

    def __repr__(self) -> str:
        shown = (f"{key}={value!r}" for key, value in {**self._shown, "name": self.name}.items())
        return f"{type(self).__name__}({', '.join(shown)})"

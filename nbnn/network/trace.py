"""The circumstances under which layers are turned into primitives."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from nbnn.graph.build_context import build_context, building
from nbnn.graph.dtype import INT32
from nbnn.graph.node import Node, full
from nbnn.graph.random import fold_in
from nbnn.graph.shapes import Shape
from nbnn.network.padding import PaddingTracker
from nbnn.network.parameter import Parameter
from nbnn.network.tensor import Call
from nbnn.process.locks import new_lock

T = TypeVar("T", bound="Trace")

STRUCTURE = new_lock()
"""Held while an edit is made or tried out, and by whoever traces layers in the background."""


class ClassLabels(NamedTuple):
    """What a loss head takes for class numbers, unless it has the shape of the head's `scores`."""

    label: Callable[[], Node]
    scores: Shape
    classes: int
    ignored: int | None


@dataclass
class Trace:
    training: bool = False
    key: Node = field(default_factory=lambda: full((), 0, INT32))
    """The int32 scalar that all random numbers of one step derive from."""
    updates: dict[Parameter, Node] = field(default_factory=dict)
    """The new values that layers have given their state."""
    losses: list[Node] = field(default_factory=list)
    """What layers have added to the loss: a scalar, or one value for each row."""
    penalties: dict[Node, Node] = field(default_factory=dict)
    """Those among the losses that are of a parameter, by the node that stood for it."""
    labels: Mapping[str, Node] | None = None
    """When given, MXNet's loss heads send back their built-in gradients. Otherwise they are plain activations."""
    class_labels: list[ClassLabels] = field(default_factory=list)
    shared: dict[Node, Parameter] = field(default_factory=dict)
    """The parameter behind each node that a `Weight` layer has given, for the layers that update it."""
    batch_share: float = 1.0
    """The rows at hand, as a share of a full batch. A short last batch counts for that much in running statistics."""
    results: list[tuple[Call, Sequence[Node]]] | None = None
    """When given, models list each call of a layer here, with its outputs."""
    masks: dict[Node, Node] = field(default_factory=dict)
    """For each padded output of (rows, steps, ...), a boolean (rows, steps) that is true at the real steps."""
    padding: PaddingTracker = field(default_factory=PaddingTracker)
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """Those of the call at hand that are no tensors."""
    arrivals: dict[object, list[Node]] = field(default_factory=dict)
    """The layers that are listed here note the inputs of each of their calls."""
    _draws: int = 0

    def outputs_of(self, call: Call, inputs: Sequence[Node]) -> list[Node]:
        """Networks trace each of their calls through this."""
        outputs: list[Node] = call.layer.trace_call(call.inputs, inputs)
        return outputs

    def next_key(self) -> Node:
        self._draws += 1
        return fold_in(self.key, self._draws)


class TrainingTrial(Trace):
    """Notes whether anything asked for the mode. If nothing did, inference has the same graph."""

    mode_mattered = False

    @property
    def training(self) -> bool:
        self.mode_mattered = True
        return True

    @training.setter
    def training(self, _: bool) -> None:
        """It is always for training."""


@contextmanager
def tracing(trace: T) -> Iterator[T]:
    with building(trace=trace):
        yield trace


@contextmanager
def called_with(arguments: Mapping[str, Any]) -> Iterator[None]:
    """Around one call of a layer. `training` and `mix_padding` hold for the layers inside it too."""
    trace = current_trace()
    changes: dict[str, Any] = {"arguments": arguments}
    if arguments.get("training") is not None:
        changes["training"] = bool(arguments["training"])
        if not trace.training:
            changes["updates"] = dict(trace.updates)  # A prediction changes no state.
    outer = {name: getattr(trace, name) for name in changes}
    vars(trace).update(changes)
    try:
        with building(padding="mixed") if arguments.get("mix_padding") else nullcontext():
            yield
    finally:
        vars(trace).update(outer)


def is_tracing() -> bool:
    return build_context().trace is not None


def current_trace() -> Trace:
    trace: Trace | None = build_context().trace
    if trace is None:
        raise RuntimeError("A layer can use self.param, self.update and self.training only inside its build method.")
    return trace

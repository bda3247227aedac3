"""Refuses the methods of Keras and PyTorch that a subclass would write in vain."""

from collections.abc import Iterator
from functools import lru_cache
from inspect import signature, unwrap
from types import FunctionType
from typing import Any

from nbnn.bytecode import variables_read_by
from nbnn.capture import is_nbnns
from nbnn.errors import FormatError, LayerError
from nbnn.network.layer_capture import inherited_names

_IN_A_LAYER = (
    "Write build(self, x), which makes its parameters with self.param and returns its output. It takes the place of "
    "Keras's build and call, and of PyTorch's forward. In a subclass of a built-in layer, super().build(x) gives that "
    "layer's output."
)
IN_A_MODEL = (
    "A model is the layers between its tensors. Put that code in the build(self, x) of a nbnn.Layer, which may hold "
    "other layers, and make the model with nbnn.Model(x, YourLayer()(x))."
)
_A_LOSS = "Give fit a function as its loss=, or call self.add_loss(value) in a layer's build."
_A_STEP = (
    "Write it as a function in nbnn.ops, and give that to fit(x, y, train_step=...): see docs/own-steps.md. "
    "For a loss alone, give fit a function as its loss=."
)
_COMPUTING = ("call", "forward", "__call__")
_WAYS = {
    "train_step": _A_STEP,
    "training_step": _A_STEP,
    "test_step": f"Give evaluate functions as its metrics=. {_A_LOSS}",
    "validation_step": f"Give fit functions as its metrics=. {_A_LOSS}",
    "predict_step": "Add the last steps as layers, or apply them to what predict returns.",
    "compute_loss": _A_LOSS,
    "compute_metrics": "Give fit functions as its metrics=.",
    "compute_mask": "In build, return self.with_mask(y, mask).",
}
FOREIGN_METHODS = frozenset({*_COMPUTING, *_WAYS})


@lru_cache(maxsize=256)
def refuse_overrides(kind: Any) -> None:
    """For a class of which a layer is being made."""
    for name, member in _own_members(kind):
        if name in FOREIGN_METHODS:
            refuse_unless_used(kind, name, member)
    if callable(build := getattr(kind, "build", None)) and "input_shape" in signature(build).parameters:
        raise LayerError(f"{kind.__name__}.build takes a tensor, and no input_shape.\n{_IN_A_LAYER}")


def refuse_unless_used(kind: Any, name: str, member: Any) -> None:
    """A method of such a name may be a helper that the class's other methods call."""
    if not callable(member) or hasattr(member, "all_layers"):
        return
    is_helper = not kind.is_model and name != "__call__" and name in _reached_from_build(kind)
    if not is_helper:
        way = _WAYS.get(name, IN_A_MODEL if kind.is_model else _IN_A_LAYER)
        raise LayerError(f"{kind.__name__} has a method {name} of its own, which nbnn would not use.\n{way}")


def has_own_build(layer: Any) -> bool:
    """Whether it is a model that computes more than its wiring says."""
    return bool(layer.is_model) and not is_nbnns(type(layer).build)


def refuse_own_builds(model: Any) -> None:
    """For a file or a packed model, which is made from the wiring."""
    for each in filter(has_own_build, model.all_layers()):
        raise FormatError(f"{each.title} has a build of its own, which only Python can run.\n{IN_A_MODEL}")


def _own_members(kind: Any) -> Iterator[tuple[str, Any]]:
    for each in kind.__mro__[:-1]:
        yield from () if is_nbnns(each) else vars(each).items()


def _reached_from_build(kind: Any) -> set[str]:
    functions = [(name, getattr(member, "__func__", member)) for name, member in _own_members(kind)]
    codes = [(name, unwrap(each).__code__) for name, each in functions if isinstance(each, FunctionType)]
    reached = set(inherited_names(kind))
    while more := {x for name, code in codes if name in reached for x in variables_read_by(code).names} - reached:
        reached |= more
    return reached

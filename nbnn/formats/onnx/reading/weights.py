"""Tells which initializers are weights, since nothing in the file marks them."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nbnn.formats.importing.source import Ref, Step, Stored
from nbnn.graph.node import Array
from nbnn.layers.imported.entry import must_be_known
from nbnn.layers.onnx.table import OPERATORS
from nbnn.network.parameter import Unshared

_LEARNED = ("weight", "recurrent_weight", "peepholes", "bias", "gamma", "beta", "slope")
_STATES = ("mean", "variance")
_FIXED = ("initial_h", "initial_c", "min", "max", "value", "values", "scale", "grid")
_WITHOUT_WEIGHTS: tuple[str, ...] = (
    "Equal",
    "Greater",
    "GreaterOrEqual",
    "Less",
    "LessOrEqual",
    "Pow",
    "RotaryEmbedding",
)
_WITHOUT_WEIGHTS += ("QLinearConv", "QLinearMatMul")
# By operator, the places of the operands that ONNX's own function needs before data arrives.
_SIZES = {"AffineGrid": 1, "BlackmanWindow": 0, "CenterCropPad": 1, "HammingWindow": 0, "HannWindow": 0}


def _operands(step: Step) -> Iterator[tuple[Hashable, str, bool]]:
    """The key and the role of each, and whether it must be known."""
    entry = OPERATORS.get(step.op)
    for place, operand in enumerate(step.arguments):
        if isinstance(operand, Ref):
            parameter = entry and entry.parameter_at(place)
            is_size = _SIZES.get(step.op) == place or bool(parameter and must_be_known(parameter))
            role = "weight" if step.op in ("MatMul", "Gemm") else parameter.name if parameter else ""
            yield operand.key, "value" if step.op in _WITHOUT_WEIGHTS else role, is_size


def needed_early(steps: Sequence[Step]) -> set[Hashable]:
    """The keys of all that shapes and settings are worked out from. `steps` are in order."""
    needed: set[Hashable] = set()
    for step in reversed(steps):
        passes_on = not needed.isdisjoint(step.written) and step.op not in ("EyeLike", "Shape", "Size")
        needed.update(key for key, _, is_size in _operands(step) if is_size or passes_on)
    return needed


def weights_and_constants(initializers: Mapping[str, Array], steps: Sequence[Step]) -> dict[str, Any]:
    early, roles = needed_early(steps), defaultdict[Hashable, set[str]](set)
    for step in reversed(steps):
        for key, role, _ in _operands(step):
            roles[key] |= roles[step.outputs[0]] if step.op == "Identity" else {role}

    def value(name: str, array: Array) -> Any:
        if array.dtype.kind != "f" or not array.size or name in early or roles[name] <= set(_FIXED):
            return array
        if roles[name] <= set(_STATES):
            return Stored(name, array.view(Unshared), "state")
        if roles[name].isdisjoint(_LEARNED) and (array.size == 1 or _is_mask(array)):
            return array
        return Stored(name, array.view(Unshared))

    return {name: value(name, array) for name, array in initializers.items()}


def _is_mask(array: Array) -> bool:
    """It has zeros beside ones, in two axes or more, or else beside a number that a softmax takes for never."""
    low, high = array.min(), array.max()
    is_mask = (array.ndim > 1 and (low, high) == (0, 1)) or (low <= -1e4 and high in (0, low))
    return bool(is_mask and np.all((array == low) | (array == high)))

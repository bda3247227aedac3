"""Matches named arrays against the parameters of a network."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbnn.errors import DataError, ShapeError
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Array
from nbnn.graph.shapes import Shape
from nbnn.memory import require_room
from nbnn.network.parameter import Unshared
from nbnn.network.torch_tensors import detached

_MOST_LISTED = 12


def match_arrays(shapes: Mapping[str, Shape | None], given: Mapping[str, ArrayLike], partial: bool) -> dict[str, Array]:
    """The arrays to set, or an error that lists all that is missing, unused or of another shape."""
    if not isinstance(given, Mapping):
        raise TypeError(
            f"Parameters are set from a dict by name, like that of get_params, not a {type(given).__name__}."
        )
    arrays = {name: _as_array(given[name]) for name in shapes if name in given}
    for name, array in arrays.items():
        if array.dtype.kind not in "fiub":
            raise DataError(f'The values for "{name}" are of type {array.dtype}, not numbers.')
    problems = {
        "of another shape": [
            f"{name} is {array.shape}, and the model needs {shapes[name]}"
            for name, array in arrays.items()
            if not shape_fits(array.shape, shapes[name])
        ],
        "missing": [] if partial else [name for name in shapes if name not in given],
        "unused": [] if partial and arrays else [str(name) for name in given if name not in shapes],
    }
    if lines := [f"  {kind}: {listed(names)}" for kind, names in problems.items() if names]:
        if arrays and not problems["of another shape"]:
            lines.append("To set only those that match, pass partial=True.")
        raise ShapeError("\n".join(["The parameters do not fit the model, which is unchanged.", *lines]))
    copied = (array for array in arrays.values() if not isinstance(array, Unshared))
    require_room(sum(math.prod(array.shape) * FLOAT32.itemsize for array in copied), "the new values of the parameters")
    return {name: array.toarray() if hasattr(array, "toarray") else array for name, array in arrays.items()}


def shape_fits(given: Shape, wanted: Shape | None) -> bool:
    return wanted in (None, given) and 0 not in given


def _as_array(given: Any) -> Any:
    """A sparse array stays sparse until its shape is known to fit."""
    given = detached(given)
    return given if hasattr(given, "toarray") or isinstance(given, Unshared) else np.asarray(given)


def listed(names: list[str]) -> str:
    rest = len(names) - _MOST_LISTED
    return "; ".join(names[:_MOST_LISTED]) + (f"; and {rest} more" if rest > 0 else "")

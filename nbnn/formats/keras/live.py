"""Reads a Keras model in memory, through the config that its file would have."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from nbnn.errors import FormatError
from nbnn.formats.keras.config import is_keras
from nbnn.formats.keras.equivalents import Refused
from nbnn.formats.keras.versions import LATEST, Version
from nbnn.graph.node import Array

# A later one is tried as the last that nbnn knows, since what it does with masks is then compared.
VERSION = min(Version.of(keras.__version__), LATEST)
# Of the largest output. Keras may compute in 16 bits.
_TOLERANCE = 0.03


@dataclass(frozen=True)
class Live:
    layer: Any
    """None for an op."""

    @property
    def identity(self) -> int | None:
        return None if self.layer is None else id(self.layer)

    def member(self, name: str, numbered: str) -> "Live":
        return Live(next((each for each in self.layer.layers if each.name == name), None))

    def wrapped(self) -> "Live":
        return Live(self.layer.layer)

    def arrays(self) -> list[Array]:
        if self.layer.trainable and not all(each.trainable for each in self.layer._trainable_variables):
            raise Refused("has only some of its weights frozen, and nbnn freezes whole layers.")
        return [keras.ops.convert_to_numpy(each) for each in self.layer.weights]

    def vocabulary(self) -> dict[str, Any]:
        lookup = getattr(self.layer, "_lookup_layer", self.layer)
        weights = {"idf_weights": np.array(lookup.idf_weights_const)} if lookup.output_mode == "tf_idf" else {}
        return {"vocabulary": lookup.get_vocabulary(), **weights}


def config_of(model: Any) -> dict[str, Any]:
    if not isinstance(model, keras.Model):
        raise TypeError(
            f"from_keras takes a model of Keras 3, but got {type(model).__name__}. For a file, use nbnn.load."
        )
    entry = {"class_name": type(model).__name__, "module": type(model).__module__, "config": {}}
    if not is_keras(entry["module"]):
        return entry
    try:
        with warnings.catch_warnings(action="ignore"):  # That a Lambda is unsafe to load.
            return entry | {"config": keras.saving.serialize_keras_object(model.get_config())}
    except Exception as error:
        own = ", ".join(f'{type(each).__name__} "{each.name}"' for each in _with_code(model))
        reason = f"nbnn runs no code of a model's, which these layers have: {own}." if own else str(error)
        raise FormatError(f"Keras cannot describe it. {reason}") from error


def _with_code(model: Any) -> Iterator[Any]:
    for layer in model.layers:
        if isinstance(layer, keras.layers.Lambda) or not is_keras(type(layer).__module__):
            yield layer
        elif isinstance(layer, keras.Model):
            yield from _with_code(layer)


def predicts_otherwise(model: Any, inputs: list[Array], outputs: Any) -> bool:
    """What Keras draws at random is passed over, and so is its NaN for a row of nothing but padding."""
    ours = outputs if isinstance(outputs, list) else [outputs]
    for y, expected, again in zip(ours, _prediction(model, inputs), _prediction(model, inputs), strict=True):
        judged = np.isfinite(expected) & (expected == again)
        if (abs(y - expected)[judged] > _TOLERANCE * abs(expected[judged]).max(initial=1e-3)).any():
            return True
    return False


def _prediction(model: Any, inputs: list[Array]) -> list[Array]:
    given = keras.tree.pack_sequence_as(model.input, inputs) if len(inputs) > 1 else inputs[0]
    with warnings.catch_warnings(action="ignore"):  # That a layer drops a mask.
        outputs = keras.tree.flatten(model(given, training=False))
        return [np.asarray(keras.ops.convert_to_numpy(y), float) for y in outputs]

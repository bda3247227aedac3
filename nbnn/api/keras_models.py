"""Opens Keras models: one in memory, or a `.keras` file."""

from pathlib import Path
from typing import Any, cast

import numpy as np

from nbnn.api.model import Model
from nbnn.backends import selection
from nbnn.errors import DeviceError, FormatError
from nbnn.formats.faults import blamed_on_file, faults_of
from nbnn.formats.importing.wirer import require_known
from nbnn.formats.keras.importer import network_from_keras
from nbnn.layers import Masking


def from_keras(model: Any, device: str = "auto") -> Model:
    """A Sequential or functional model of Keras 3, with copies of its weights. `get_weights` gives them back."""
    # Keras is there, since its model is.
    from nbnn.formats.keras import live

    selection.check_name(device)
    subject = f'The Keras model "{getattr(model, "name", "")}"'
    with faults_of(f"{subject} cannot be imported"):
        imported = cast(Model, network_from_keras(live.config_of(model), live.Live(model), live.VERSION, Model))
    require_known(imported, subject)
    imported.device = device
    # What becomes of a mask has changed from one version of Keras to the next.
    if any(isinstance(each, Masking) or getattr(each, "mask_zero", False) for each in imported.all_layers()):
        inputs = _padded_inputs(model)
        if live.predicts_otherwise(model, inputs, imported.predict(inputs)):
            raise FormatError(
                f"{subject} cannot be imported: padded rows would give other results than in this version of Keras. "
                f"nbnn took it to treat masks as {live.VERSION} does."
            )
    return imported


def _padded_inputs(model: Any) -> list[Any]:
    """Zeros and ones suit ids and features alike. One row is padded at its end, and one at its start."""
    random, arrays = np.random.default_rng(0), []
    for x in model.inputs:
        array = random.random([3, *(size or 32 for size in x.shape[1:])]) < 0.8
        if array.ndim > 1 and (steps := array.shape[1] // 3):
            array[1, -steps:] = array[2, :steps] = False
        texts = np.where(array, "some words", "word").astype(object)
        arrays.append(texts if x.dtype == "string" else array.astype(x.dtype))
    return arrays


def is_keras_file(start: bytes) -> bool:
    if start.startswith(b"\x89HDF"):
        raise FormatError(
            "it is an HDF5 file, as Keras writes for weights and once wrote for models. "
            "Load it in Keras 3, and give that model to nbnn.from_keras."
        )
    # A ZIP starts with the name of its first member.
    return start.startswith(b"PK\x03\x04") and start[30:].startswith(
        (b"metadata.json", b"config.json", b"model.weights", b"assets/")
    )


def from_keras_file(path: Path, params: Any, input_shapes: Any, device: str) -> Model:
    """One with layers that cannot be imported draws, and lists them when it is run."""
    if params is not None or input_shapes:
        raise FormatError("a .keras file has its own weights and shapes, so it takes no params or input_shapes.")
    try:
        from nbnn.formats.keras.archive import opened
    except ImportError as error:
        raise ImportError('Opening a .keras file needs h5py: pip install "nbnn[keras]".') from error

    with blamed_on_file(sparing=(DeviceError,)), opened(path) as archive:
        model = cast(Model, network_from_keras(*archive, Model))
    model.device = device
    return model

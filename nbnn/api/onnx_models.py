"""Opens ONNX files as models."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nbnn.api.model import Model
from nbnn.formats.native.nbnn_file import is_safetensors
from nbnn.network.late_shapes import checked_shapes

_FIRST_FIELD = b"\x08"


def is_onnx_file(start: bytes) -> bool:
    """The format has no mark, but writers start with the field of its version."""
    return start.startswith(_FIRST_FIELD) and not is_safetensors(start)


def from_onnx_file(path: Path, params: Any, input_shapes: Any, device: str) -> Model:
    # The onnx package is an extra.
    from nbnn.formats.onnx.reading.importer import network_from_onnx

    values = dict(params) if isinstance(params, Mapping) else {}
    network = network_from_onnx(path, checked_shapes(input_shapes), values)
    model = Model(network.inputs, network.outputs, device=device)
    if values:
        model.set_params(values)
    elif not (params is None or isinstance(params, Mapping)):
        model.load_params(params)
    return model

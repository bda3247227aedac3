"""Opens models: from a `.nbnn` file, a JSON config or an MXNet symbol file."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nbnn.api.model import Model
from nbnn.formats.atomic import FilePath
from nbnn.formats.params import read_params


def load(
    path: FilePath,
    params: FilePath | Mapping[str, Any] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    device: str = "auto",
) -> Model:
    """Open a `.nbnn` file, a JSON config or an MXNet symbol file."""
    from nbnn.formats.mxnet import network_from_symbol

    arrays = params if params is None or isinstance(params, Mapping) else read_params(params)
    network = network_from_symbol(json.loads(Path(path).read_bytes()), str(path), arrays, input_shapes)
    return Model(network.inputs, network.outputs, device=device)


def from_config(config: Any) -> Model:
    """The model that a config describes."""
    from nbnn.formats.config import network_from_config

    return network_from_config(config)

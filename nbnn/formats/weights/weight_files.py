"""Named arrays in any file that holds weights: `.params`, `.safetensors` or `.nbnn`. Its contents tell which it is."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats.atomic import FilePath, atomic_write
from nbnn.formats.faults import faults_of
from nbnn.formats.native.nbnn_file import holds_model, is_parameter_key, is_safetensors, read_contents
from nbnn.formats.params import list_params, read_params
from nbnn.formats.weights.safetensors_reader import Safetensors, opened
from nbnn.formats.weights.safetensors_writer import Stored, write_arrays
from nbnn.graph.node import Array
from nbnn.network.parameter import Unshared

_TORCH_SAVE_STARTS = (b"PK\x03\x04", b"\x80\x02\x8a\x0a")


def read_arrays(path: FilePath) -> dict[str, Any] | list[Any]:
    """Under their keys as stored. Only a `.params` file can give a list. Parameters take them without a copy."""
    arrays = _read_safetensors(path) if _is_safetensors(path) else read_params(path)
    if isinstance(arrays, list):
        return arrays
    return {key: each.view(Unshared) if isinstance(each, np.ndarray) else each for key, each in arrays.items()}


def _read_safetensors(path: FilePath) -> dict[str, Any]:
    with opened_safetensors(path) as file:
        if not holds_model(file.metadata):
            return file.read()
        return {key: array for key, array in read_contents(path).arrays.items() if is_parameter_key(key)}


def read_shapes(path: FilePath) -> dict[str, tuple[int, ...]] | list[tuple[int, ...]]:
    """What `read_arrays` would give, with shapes for arrays. It reads no values."""
    if not _is_safetensors(path):
        listed = list_params(path)
        named = {each.name: each.shape or () for each in listed if each.name is not None}
        return named or [each.shape or () for each in listed]
    with opened_safetensors(path) as file:
        wanted = filter(is_parameter_key, file.blocks) if holds_model(file.metadata) else file.blocks
        return {key: file.blocks[key].shape for key in wanted}


def write_safetensors(path: FilePath, arrays: Mapping[str, Array]) -> None:
    with atomic_write(path) as file:
        write_arrays(file, {key: Stored.of(array) for key, array in arrays.items()}, {})


def _is_safetensors(path: FilePath) -> bool:
    if isinstance(path, Mapping):
        raise TypeError("The path of a file is needed, but got a dict. Give that to set_params.")
    with Path(path).expanduser().open("rb") as file:
        start = file.read(9)
    if start.startswith(_TORCH_SAVE_STARTS):
        raise FormatError(
            f"{path} is a zip archive or a pickle, as torch.save writes, and reading it could run code.\n"
            "Use its .safetensors version, or model.set_params(torch.load(path, weights_only=True))."
        )
    return is_safetensors(start)


@contextmanager
def opened_safetensors(path: FilePath) -> Iterator[Safetensors]:
    with faults_of(f"Cannot read {path}"), opened(path) as file:
        yield file

"""Named arrays in any file that holds weights: `.params`, `.safetensors` or `.nbnn`. Its contents tell which it is."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats.atomic import FilePath, atomic_write
from nbnn.formats.nbnn_file import holds_model, is_parameter_key, is_safetensors, read_contents
from nbnn.formats.params import list_params, read_params
from nbnn.graph.node import Array

_TORCH_SAVE_STARTS = (b"PK\x03\x04", b"\x80\x02\x8a\x0a")


def read_arrays(path: FilePath) -> dict[str, Any] | list[Any]:
    """Under their keys as stored. Only a `.params` file can give a list."""
    if not _is_safetensors(path):
        return read_params(path)
    with opened_safetensors(path) as file:
        if holds_model(file.metadata()):
            arrays = read_contents(Path(path).expanduser()).arrays
            return {key: array for key, array in arrays.items() if is_parameter_key(key)}
        keys = file.keys()
        halves = _bfloat16_arrays(path) if any(file.get_slice(key).get_dtype() == "BF16" for key in keys) else {}
        return {key: halves[key] if key in halves else file.get_tensor(key) for key in keys}


def read_shapes(path: FilePath) -> dict[str, tuple[int, ...]] | list[tuple[int, ...]]:
    """What `read_arrays` would give, with shapes for arrays. It reads no values."""
    if not _is_safetensors(path):
        listed = list_params(path)
        named = {each.name: each.shape or () for each in listed if each.name is not None}
        return named or [each.shape or () for each in listed]
    with opened_safetensors(path) as file:
        keys = file.keys()
        wanted = filter(is_parameter_key, keys) if holds_model(file.metadata()) else keys
        return {key: tuple(file.get_slice(key).get_shape()) for key in wanted}


def write_safetensors(path: FilePath, arrays: Mapping[str, Array]) -> None:
    from safetensors.numpy import save

    with atomic_write(path) as file:
        file.write(save(dict(arrays)))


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
def opened_safetensors(path: FilePath) -> Iterator[Any]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(Path(path).expanduser(), "numpy") as file:
            yield file
    # The last three come from NumPy, for a type or a shape that it cannot hold.
    except (FormatError, SafetensorError, TypeError, AttributeError, ValueError) as error:
        raise FormatError(f"Cannot read {path}: {error}") from None


def _bfloat16_arrays(path: FilePath) -> dict[str, Array]:
    """As float32, of which bfloat16 is the upper half. NumPy has no such type."""
    from safetensors import deserialize

    return {
        key: (np.frombuffer(each["data"], "<u2").astype(np.uint32) << 16).view(np.float32).reshape(each["shape"])
        for key, each in deserialize(Path(path).expanduser().read_bytes())  # type: ignore[no-untyped-call]
        if each["dtype"] == "BF16"
    }

"""Named arrays in any file that holds weights: `.params`, `.safetensors` or `.nbnn`. Its contents tell which it is."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats import params
from nbnn.formats.atomic import FilePath, atomic_write
from nbnn.formats.faults import faults_of
from nbnn.formats.native.config.catalogue import ModelKinds
from nbnn.formats.native.config.reader import read_config
from nbnn.formats.native.config.values import CONSTANTS, parse
from nbnn.formats.native.nbnn_file import holds_model, is_parameter_key, is_safetensors, read_contents
from nbnn.formats.weights.data_note import DataNote, note_of
from nbnn.formats.weights.noted_arrays import note_in, with_note
from nbnn.formats.weights.params_layout import FILE_START
from nbnn.formats.weights.safetensors_reader import Safetensors, opened
from nbnn.formats.weights.safetensors_writer import Stored, write_arrays
from nbnn.graph.node import Array
from nbnn.network.chain import Chain
from nbnn.network.network import Network
from nbnn.network.parameter import Unshared

_NOTE_KEY = "nbnn.note"
_SHOWN_OF_TEXT = 40
_TORCH_SAVE_STARTS = (b"PK\x03\x04", b"\x80\x02\x8a\x0a")


def read_arrays(path: FilePath) -> dict[str, Any] | list[Any]:
    """Under their keys as stored. Only a `.params` file can give a list. Parameters take them without a copy."""
    arrays = _read_safetensors(path) if _is_safetensors(path) else params.read_params(path)
    if isinstance(arrays, dict):
        arrays.update({key: each.view(Unshared) for key, each in arrays.items() if isinstance(each, np.ndarray)})
    return arrays


def _read_safetensors(path: FilePath) -> dict[str, Any]:
    with opened_safetensors(path) as file:
        if not holds_model(file.metadata):
            return with_note(file.read(), _note_in_metadata(file))
        config, arrays = read_contents(path)
        weights = {key: array for key, array in arrays.items() if is_parameter_key(key)}
        return with_note(weights, _note_in_graph(config, arrays))


def read_shapes(path: FilePath) -> dict[str, tuple[int, ...]] | list[tuple[int, ...]]:
    """What `read_arrays` would give, with shapes for arrays. It reads no weights."""
    if not _is_safetensors(path):
        return params.read_shapes(path)
    with opened_safetensors(path) as file:
        shapes = {key: block.shape for key, block in file.blocks.items()}
        if not holds_model(file.metadata):
            return with_note(shapes, _note_in_metadata(file))
        constants = file.read(key for key in shapes if key.startswith(CONSTANTS))
        note = _note_in_graph(parse(file.metadata["nbnn.graph"]), constants)
        return with_note({key: shape for key, shape in shapes.items() if is_parameter_key(key)}, note)


def _note_in_metadata(file: Safetensors) -> Any:
    return parse(file.metadata[_NOTE_KEY]) if _NOTE_KEY in file.metadata else None


def _note_in_graph(config: Any, constants: dict[str, Array]) -> DataNote:
    network = read_config(config, ModelKinds(Network, Chain), constants).network
    features = {name: each.parameter.features for name, each in network.named_parameters().items()}
    return replace(note_of(network), features=features)


def write_safetensors(path: FilePath, arrays: Mapping[str, Array]) -> None:
    metadata = {} if (note := note_in(arrays)) is None else {_NOTE_KEY: json.dumps(note)}
    with atomic_write(path) as file:
        write_arrays(file, {key: Stored.of(array) for key, array in arrays.items()}, metadata)


def _is_safetensors(path: FilePath) -> bool:
    if isinstance(path, Mapping):
        raise TypeError("The path of a file is needed, but got a dict. Give that to set_params.")
    return is_safetensors(refuse_other_files(path))


def refuse_other_files(path: FilePath) -> bytes:
    """Say what it is instead, whatever its name. A file of weights, even one that is cut short, gives its start."""
    with Path(path).expanduser().open("rb") as file:
        start = file.read(_SHOWN_OF_TEXT)
    if start.startswith(_TORCH_SAVE_STARTS):
        raise FormatError(
            f"{path} is a zip archive or a pickle, as torch.save writes, and reading it could run code.\n"
            "Use its .safetensors version, or model.set_params(torch.load(path, weights_only=True))."
        )
    if is_safetensors(start) or (start and FILE_START.startswith(start[: len(FILE_START)])):
        return start
    text = " ".join(start.decode(errors="replace").removeprefix("\ufeff").split())
    if not start:
        what = "it is empty"
    elif text.startswith("version https://git-lfs"):
        what = "it is a Git LFS pointer. Fetch the real file with `git lfs pull`"
    elif text.isprintable() and "\ufffd" not in text[:-1]:
        what = f'it holds text that begins "{text}". A download may have saved an error page in its place'
    else:
        what = "it does not begin as a .params, .safetensors or .nbnn file does"
    raise FormatError(f"Cannot read {path} as weights: {what}.")


@contextmanager
def opened_safetensors(path: FilePath) -> Iterator[Safetensors]:
    with faults_of(f"Cannot read {path}"), opened(path) as file:
        yield file

"""The `.nbnn-run` file: safetensors of a run's state and history, whose metadata says how to go on with it."""

import json
from collections.abc import Mapping
from typing import Any

from nbnn.errors import FormatError
from nbnn.formats.atomic import FilePath
from nbnn.formats.native.config.values import parse
from nbnn.formats.native.nbnn_file import Contents, read_checked, write_checked
from nbnn.formats.weights.safetensors_writer import Stored

VERSION = 2
SUFFIX = ".nbnn-run"
_VERSION_KEY, _DOCUMENT_KEY = "nbnn.run.version", "nbnn.run"


def write_run(path: FilePath, document: Mapping[str, Any], arrays: Mapping[str, Stored]) -> None:
    text = json.dumps(document, separators=(",", ":"), allow_nan=False)
    write_checked(path, {_VERSION_KEY: str(VERSION), _DOCUMENT_KEY: text}, text, arrays)


def read_run(path: FilePath) -> Contents:
    return read_checked(path, _VERSION_KEY, _DOCUMENT_KEY, "run", _check_version)


def peek_run(path: FilePath) -> Mapping[str, Any] | None:
    """The document alone, unchecked. None for any other file, one of a later version included."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
        _check_version(parse(metadata[_VERSION_KEY]))
        document = parse(metadata[_DOCUMENT_KEY])
    except (OSError, SafetensorError, KeyError, FormatError):
        return None
    return document if isinstance(document, Mapping) else None


def _check_version(version: Any) -> None:
    if version not in range(1, VERSION + 1):
        raise FormatError(f"it has the format version {version!r}, and this nbnn reads up to {VERSION}. Upgrade nbnn.")

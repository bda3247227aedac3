"""Opens a `.keras` file: a ZIP of a JSON config and an HDF5 file of weights."""

import json
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import h5py
import numpy as np

from nbnn.errors import FormatError
from nbnn.formats import limits
from nbnn.formats.keras.versions import Version
from nbnn.formats.native.config.values import parse
from nbnn.graph.dtype import BFLOAT16
from nbnn.graph.node import Array
from nbnn.memory import require_room

_CONFIG, _METADATA, _WEIGHTS, _VOCABULARY = "config.json", "metadata.json", "model.weights.h5", "vocabulary.txt"
# The parts of layers, in the order of their weights. A file has them by the alphabet.
_PARTS = ("vars", "forward_layer", "backward_layer", "query_dense", "key_dense", "value_dense", "output_dense")
# Weights hardly shrink in a ZIP, but for the zeros of an optimizer that has not run.
_MOST_PACKING, _SMALL = 20, 2**25

Tree = dict[str, Any]


@dataclass(frozen=True)
class Group:
    """Of one layer. It is missing where a shared layer comes again."""

    tree: Tree | None

    @property
    def identity(self) -> int | None:
        return None if self.tree is None else id(self.tree)

    def member(self, name: str, numbered: str) -> "Group":
        return Group((self.tree or {}).get("layers", {}).get(numbered))

    def wrapped(self) -> "Group":
        return Group((self.tree or {}).get("layer"))

    def arrays(self) -> list[Array]:
        return list(_arrays(self.tree or {}))

    def vocabulary(self) -> dict[str, Any]:
        tree = self.tree or {}
        found = {"vocabulary": tree[_VOCABULARY].decode().splitlines()} if _VOCABULARY in tree else {}
        return found | {name: _values(each) for name, each in tree.get("vars", {}).items() if name == "idf_weights"}


def _arrays(tree: Tree) -> Iterator[Array]:
    def place(name: str) -> int:
        return int(name) if name.isdigit() else (*_PARTS, name.lstrip("_")).index(name.lstrip("_"))

    for each in (tree[name] for name in sorted(tree, key=place)):
        yield from _arrays(each) if isinstance(each, dict) else [_values(each)]


def _values(dataset: Any) -> Array:
    # Each of these could read other files, or swell without a limit.
    if dataset.is_virtual or dataset.external or dataset.chunks or dataset.id.get_storage_size() != dataset.nbytes:
        raise FormatError(f"the array {dataset.name} does not lie whole and plain in the file.")
    if dataset.nbytes > dataset.file.id.get_filesize() or dataset.dtype.kind not in "fiubV" or dataset.dtype.hasobject:
        raise FormatError(f"the array {dataset.name} cannot have {dataset.shape} elements of {dataset.dtype}.")
    values = np.asarray(dataset[()])
    return values.view(BFLOAT16) if values.dtype == "V2" else values


class Archive(NamedTuple):
    config: Any
    weights: Group
    version: Version
    """Of the Keras that wrote it."""


@contextmanager
def opened(path: Path) -> Iterator[Archive]:
    with zipfile.ZipFile(path) as archive, TemporaryFile() as weights:
        size, most = sum(each.file_size for each in archive.filelist), _MOST_PACKING * path.stat().st_size + _SMALL
        if size > most:
            raise FormatError(f"it would unpack to {size:,} bytes, and a file of its size may have {most:,}.")
        if missing := {_CONFIG, _METADATA, _WEIGHTS} - set(archive.namelist()):
            raise FormatError(f"it has no {min(missing)}, which a .keras file has.")
        config, metadata = (parse(_text(archive, name)) for name in (_CONFIG, _METADATA))
        json.dumps(config, ensure_ascii=False).encode()  # JSON can spell half of a character.
        if (version := Version.of(metadata["keras_version"])).major < 3:
            raise FormatError("it is from Keras 2. Load it in Keras 3, and give that model to nbnn.from_keras.")
        assets = {name: _text(archive, name) for name in set(archive.namelist()) if name.endswith(_VOCABULARY)}
        # HDF5 seeks, which is slow in a ZIP. In memory, an optimizer's state would take twice the room of the weights.
        with archive.open(_WEIGHTS) as member:
            shutil.copyfileobj(member, weights)
        with h5py.File(weights, "r") as file:
            yield Archive(config, Group(_tree(file, assets)), version)


def _text(archive: zipfile.ZipFile, name: str) -> bytes:
    if (size := archive.getinfo(name).file_size) > limits.JSON_BYTES:
        raise FormatError(f"its {name} may have up to {limits.JSON_BYTES:,} bytes.")
    with archive.open(name) as member:
        return member.read(size + 1)  # With no size, it would unpack any amount at once.


def _tree(file: Any, assets: dict[str, bytes]) -> Tree:
    """Links are not followed, and no object comes twice."""
    root: Tree = {}
    groups = {"": root}

    def note(path: str, item: Any) -> None:
        if len(groups) > limits.ARRAYS:
            raise FormatError(f"it has more than {limits.ARRAYS:,} arrays.")
        parent, _, name = path.rpartition("/")
        groups[parent][name] = groups[path] = item if isinstance(item, h5py.Dataset) else {}

    file.visititems(note)
    arrays = [each for path, each in groups.items() if path.startswith("layers/") and isinstance(each, h5py.Dataset)]
    if (nbytes := sum(each.id.get_storage_size() for each in arrays)) > file.id.get_filesize():
        raise FormatError("it is damaged: its weights claim more bytes than it has.")
    require_room(nbytes, "the weights of a .keras file")
    for name, contents in assets.items():
        groups.get(name.removeprefix("assets/").rpartition("/")[0], {})[_VOCABULARY] = contents
    return root

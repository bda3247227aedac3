"""Tells a source of batches from arrays, and takes a batch apart into inputs, targets and weights."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from nbnn.data import frames
from nbnn.data.arrays import as_given, fitted_shape, without_free_rows
from nbnn.data.row_stores import is_sparse
from nbnn.errors import DataError
from nbnn.graph.gpu_arrays import on_host
from nbnn.graph.shapes import Shape
from nbnn.network.network import Network
from nbnn.network.wiring import Wiring

_INPUT_KEYS = ("x", "input", "inputs", "data", "features", "image", "images")
_TARGET_KEYS = ("y", "label", "labels", "target", "targets")
_WEIGHT_KEYS = ("sample_weight", "weight", "weights")


class Parts(NamedTuple):
    """Each is None, an array, a frame, or a list or dict of those."""

    x: Any
    y: Any = None
    weights: Any = None


class Signature(NamedTuple):
    """What it takes to tell the parts of some data apart. The default is for a layer that adapts by itself."""

    inputs: Sequence[str] = ("x",)
    outputs: Sequence[str] = ()
    first_shape: Shape | None = None
    has_rows: bool = True

    @classmethod
    def of(cls, network: Network) -> "Signature":
        if (found := _SIGNATURES.get(network.wiring)) is None:
            nodes = {name: x.node for name, x in zip(network.input_names, network.inputs, strict=True)}
            first = next((node.shape for node in nodes.values()), None)
            found = cls(list(nodes), network.output_names, first, not without_free_rows(nodes))
            if all(x.has_shape for x in network.inputs):
                _SIGNATURES[network.wiring] = found
        return found

    def framed(self, x: Any) -> Any:
        """A frame for a dict of columns, a record or a list of them, since their names count. Else `x` as it is."""
        if isinstance(x, Mapping) and is_sparse(x):  # SciPy's DOK format is a dict.
            return x.tocsr()  # type: ignore[attr-defined]
        if isinstance(x, Mapping) and len(x) > 1 and not any(name in x for name in (*self.inputs, "data")):
            x = frames.opened(x) if frames.lists_columns(x) else x
        if frames.is_record(x):
            x = [x]
        if not (isinstance(x, list | tuple) and x and frames.named_row(x[0])):
            return x
        if len(self.inputs) > 1 and not frames.is_record(x[0]):
            return x
        # A list of one series may hold the one input, whose rows have names.
        if len(x) == 1 and frames.is_table(x[0]) and self.first_shape and self.first_shape[1:] in ((), (1,)):
            return x
        rows = list(map(frames.named_row, x))
        names = dict.fromkeys(name for row in rows for name in row)
        return frames.opened({name: [row.get(name) for row in rows] for name in names})


_SIGNATURES: WeakKeyDictionary[Wiring, Signature] = WeakKeyDictionary()


def is_source(given: Any, signature: Signature, *, needs_targets: bool = False) -> bool:
    """`needs_targets` says that it would be no use as inputs alone."""
    if isinstance(given, list | tuple):
        return bool(given) and _lists_batches(given, signature, needs_targets)
    if isinstance(given, Mapping | str | bytes | range) or hasattr(given, "shape") or hasattr(given, "__array__"):
        return False
    if frames.is_frame(given):
        return False
    if isinstance(given, Sequence):
        return is_source([given[0]], signature, needs_targets=needs_targets) if len(given) else False
    return callable(given) or isinstance(given, Iterable) or is_indexed(given)


def is_indexed(given: Any) -> bool:
    return hasattr(given, "__len__") and hasattr(given, "__getitem__")


def _lists_batches(given: Sequence[Any], signature: Signature, needs_targets: bool) -> bool:
    """A list may also hold rows, or an array for each input."""
    if (shape := signature.first_shape) is None:
        return frames.is_frame(given[0])
    leaf = given[0]
    while isinstance(leaf, list | tuple | Mapping) and leaf:
        leaf = next(iter(leaf.values() if isinstance(leaf, Mapping) else leaf))
    rank = frames.rank_of(leaf)
    if leaf is not given[0]:
        return bool(rank) and (needs_targets or rank >= len(shape) or frames.is_table(leaf))
    if not rank or len(signature.inputs) > 1 or len(given) == 1:
        return False
    if frames.is_frame(leaf):
        return len(shape) < 3 or fitted_shape(frames.opened(leaf).shape, shape[1:]) is None
    return rank == len(shape) and fitted_shape(np.shape(leaf), shape[1:]) is None


def parts_of_batch(batch: Any, signature: Signature) -> Parts:
    """Copies, since a source may fill the same memory again."""
    if isinstance(batch, Mapping) and not {*_INPUT_KEYS, *_TARGET_KEYS} & batch.keys():
        batch = signature.framed(batch)
    if isinstance(batch, Mapping):
        parts = _by_keys(batch, signature)
    elif not isinstance(batch, list | tuple):
        parts = _by_columns(batch, signature) if frames.is_frame(batch) else Parts(batch)
    else:
        items, inputs, outputs = list(batch), len(signature.inputs), len(signature.outputs)
        if items and inputs > 1 and not _holds_several(items[0]):
            items[:inputs] = [items[:inputs]]
        if outputs > 1 and len(items) > outputs and not _holds_several(items[1]):
            items[1 : 1 + outputs] = [items[1 : 1 + outputs]]
        if not 1 <= len(items) <= 3:
            raise DataError(f"A batch must be x, (x, y) or (x, y, sample_weight), but one has {len(batch)} items.")
        parts = Parts(*items)
    return Parts(*(mapped(_copied, each) for each in parts._replace(x=signature.framed(parts.x))))


def _holds_several(item: Any) -> bool:
    return frames.is_frame(item) or _is_nested(item)


def _is_nested(item: Any) -> bool:
    if isinstance(item, list | tuple):
        return any(frames.rank_of(each) for each in item[:2])
    return isinstance(item, Mapping)


def _by_columns(frame: Any, signature: Signature) -> Parts:
    frame = frames.opened(frames.copied(frame))
    present = frames.names_of(frame)
    if not (names := [name for name in signature.outputs if name in present and name not in signature.inputs]):
        return Parts(frame)
    x = frames.selected(frame, [name for name in present if name not in names], "the inputs")
    return Parts(x, {name: frames.selected(frame, [name], "the targets") for name in names})


def _by_keys(batch: Mapping[Any, Any], signature: Signature) -> Parts:
    left = dict(batch)

    def taken(names: Sequence[str], usual: Sequence[str]) -> Any:
        if named := {name: left.pop(name) for name in names if name in left}:
            return named
        return next((left.pop(key) for key in usual if key in left), None)

    x, y = taken(signature.inputs, _INPUT_KEYS), taken(signature.outputs, _TARGET_KEYS)
    weights = taken((), _WEIGHT_KEYS)
    if x is None and len(left) == 1:
        (x,) = left.values()
    if x is None:
        raise DataError(
            f"A batch has the keys {list(batch)}, but the model's inputs are {signature.inputs} and its outputs "
            f"{signature.outputs}.\nUse those names, or give batches of (x, y)."
        )
    return Parts(x, y, weights)


def _copied(leaf: Any) -> Any:
    if frames.is_table(leaf):
        return frames.copied(leaf)
    try:
        array = on_host(as_given(leaf))
    except ValueError as error:
        raise DataError("The rows of a batch do not all have one shape. Pad them to one length.") from error
    if not array.ndim:
        raise DataError(
            f"A source must give batches, with an axis of rows, but one holds {leaf!r:.40}.\n"
            "Put a data set of single examples into a DataLoader."
        )
    return array.copy()


def mapped(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """The function of the arrays at each place of some parts that are nested alike."""
    if isinstance(first, Mapping):
        return {key: mapped(function, first[key], *(each[key] for each in others)) for key in first}
    if _is_nested(first):
        return [mapped(function, *each) for each in zip(first, *others, strict=True)]
    return None if first is None else function(first, *others)


def leaves_of(parts: Parts) -> list[Any]:
    found: list[Any] = []
    for each in parts:
        mapped(found.append, each)
    return found


def bytes_of(parts: Parts) -> int:
    sizes = (frames.bytes_of(x) if frames.is_table(x) else x.nbytes for x in leaves_of(parts))
    return int(sum(sizes))


def form_of(parts: Parts) -> Any:
    """Equal for batches that can be joined. Frames are not joined."""
    return [mapped(lambda x: object() if frames.is_table(x) else (type(x), x.shape, x.dtype), each) for each in parts]


def _concatenated(*arrays: Any) -> Any:
    return (np.ma if isinstance(arrays[0], np.ma.MaskedArray) else np).concatenate(arrays)


def joined(batches: Sequence[Parts]) -> Parts:
    if len(batches) == 1:
        return batches[0]
    return Parts(*(mapped(_concatenated, *each) for each in zip(*batches, strict=True)))

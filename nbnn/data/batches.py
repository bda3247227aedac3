"""Tells a source of batches from arrays, and takes a batch apart into inputs, targets and weights."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbnn.backends.transfers import on_host
from nbnn.data import frames
from nbnn.data.arrays import fitted_shape
from nbnn.errors import DataError
from nbnn.network.network import Network
from nbnn.network.torch_tensors import detached

_INPUT_KEYS = ("x", "input", "inputs", "data", "features", "image", "images")
_TARGET_KEYS = ("y", "label", "labels", "target", "targets")
_WEIGHT_KEYS = ("sample_weight", "weight", "weights")


class Parts(NamedTuple):
    """Each is None, an array, a frame, or a list or dict of those."""

    x: Any
    y: Any = None
    weights: Any = None


def is_source(given: Any, network: Network, *, needs_targets: bool = False) -> bool:
    """`needs_targets` says that it would be no use as inputs alone."""
    if isinstance(given, list | tuple):
        return bool(given and network.inputs) and _lists_batches(given, network, needs_targets)
    if isinstance(given, Mapping | str | bytes | range) or hasattr(given, "shape") or hasattr(given, "__array__"):
        return False
    if isinstance(given, Sequence):
        return is_source([given[0]], network, needs_targets=needs_targets) if len(given) else False
    return callable(given) or isinstance(given, Iterable) or is_indexed(given)


def is_indexed(given: Any) -> bool:
    return hasattr(given, "__len__") and hasattr(given, "__getitem__")


def _lists_batches(given: Sequence[Any], network: Network, needs_targets: bool) -> bool:
    """A list may also hold rows, or an array for each input."""
    leaf, node = given[0], network.inputs[0].node
    while isinstance(leaf, list | tuple | Mapping) and leaf:
        leaf = next(iter(leaf.values() if isinstance(leaf, Mapping) else leaf))
    rank = getattr(leaf, "ndim", 0)
    if leaf is not given[0]:
        return bool(rank) and (needs_targets or rank >= node.ndim or frames.is_table(leaf))
    if not rank or len(network.inputs) > 1 or len(given) == 1:
        return False
    is_row = fitted_shape(tuple(leaf.shape), node.shape[1:]) is not None
    return not is_row and (rank == node.ndim or frames.is_frame(leaf))


def parts_of_batch(batch: Any, network: Network) -> Parts:
    """Copies, since a source may fill the same memory again."""
    if isinstance(batch, Mapping):
        parts = _by_keys(batch, network)
    elif not isinstance(batch, list | tuple):
        parts = _by_columns(batch, network) if frames.is_frame(batch) else Parts(batch)
    else:
        items, inputs, outputs = list(batch), len(network.inputs), len(network.outputs)
        if items and inputs > 1 and not _holds_several(items[0]):
            items[:inputs] = [items[:inputs]]
        if outputs > 1 and len(items) > outputs and not _holds_several(items[1]):
            items[1 : 1 + outputs] = [items[1 : 1 + outputs]]
        if not 1 <= len(items) <= 3:
            raise DataError(f"A batch must be x, (x, y) or (x, y, sample_weight), but one has {len(batch)} items.")
        parts = Parts(*items)
    return Parts(*(mapped(_copied, each) for each in parts))


def _holds_several(item: Any) -> bool:
    return frames.is_frame(item) or _is_nested(item)


def _is_nested(item: Any) -> bool:
    if isinstance(item, list | tuple):
        return any(getattr(each, "ndim", 0) for each in item[:2])
    return isinstance(item, Mapping)


def _by_columns(frame: Any, network: Network) -> Parts:
    names = [name for name in network.output_names if name in frame.columns and name not in network.input_names]
    return Parts(frame.drop(columns=names), {name: frame[name] for name in names}) if names else Parts(frame)


def _by_keys(batch: Mapping[Any, Any], network: Network) -> Parts:
    left = dict(batch)

    def taken(names: Sequence[str], usual: Sequence[str]) -> Any:
        if named := {name: left.pop(name) for name in names if name in left}:
            return named
        return next((left.pop(key) for key in usual if key in left), None)

    x, y = taken(network.input_names, _INPUT_KEYS), taken(network.output_names, _TARGET_KEYS)
    weights = taken((), _WEIGHT_KEYS)
    if x is None and len(left) == 1:
        (x,) = left.values()
    if x is None:
        raise DataError(
            f"A batch has the keys {list(batch)}, but the model's inputs are {network.input_names} and its outputs "
            f"{network.output_names}.\nUse those names, or give batches of (x, y)."
        )
    return Parts(x, y, weights)


def _copied(leaf: Any) -> Any:
    if frames.is_table(leaf):
        return leaf.copy()
    leaf = detached(leaf)
    try:
        array = np.asarray(on_host(leaf))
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
    sizes = (np.sum(x.memory_usage(deep=True)) if frames.is_table(x) else x.nbytes for x in leaves_of(parts))
    return int(sum(sizes))


def form_of(parts: Parts) -> Any:
    """Equal for batches that can be joined. Frames are not joined."""
    return [mapped(lambda x: object() if frames.is_table(x) else (x.shape, x.dtype), each) for each in parts]


def joined(batches: Sequence[Parts]) -> Parts:
    if len(batches) == 1:
        return batches[0]
    return Parts(*(mapped(lambda *arrays: np.concatenate(arrays), *each) for each in zip(*batches, strict=True)))

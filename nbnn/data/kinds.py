"""Tells the kinds of data apart. A new kind is a subclass of `Dataset` in a file of its own, and a line here."""

from typing import Any

from nbnn.data.batches import Parts, Signature, is_source
from nbnn.data.dataset import Dataset
from nbnn.data.image_folder import ImageFolder
from nbnn.data.in_memory import InMemory
from nbnn.data.lazy_rows import with_sparse_rows
from nbnn.data.on_disk import OnDisk
from nbnn.data.sources import RunLength, Source
from nbnn.data.torch_datasets import in_batches
from nbnn.errors import DataError


def open_dataset(
    given: Parts, signature: Signature, *, has_loss: bool = False, name: str = "source", run: RunLength | None = None
) -> Dataset:
    if isinstance(given.x, ImageFolder):
        given = given.x.parts_with(given)
    x, y, weights = signature.framed(in_batches(given.x)), given.y, given.weights
    if (y is None or not isinstance(x, list | tuple)) and is_source(x, signature, needs_targets=has_loss):
        if y is not None or weights is not None:
            raise ValueError(
                "A source gives batches of (x, y) or (x, y, sample_weight), so leave y and sample_weight out."
            )
        return Source(x, signature, name, run)
    given = Parts(with_sparse_rows(x), with_sparse_rows(y), weights)
    return OnDisk(given, signature) if OnDisk.takes(given, signature) else InMemory(given, signature)


def validation_parts(given: Any, signature: Signature) -> Parts:
    """`validation_data`, as `fit` takes its training data."""
    if not _is_pair(given, signature) and is_source(given, signature, needs_targets=True):
        return Parts(given)
    if not (isinstance(given, list | tuple) and len(given) in (2, 3)):
        raise DataError("validation_data must be a pair: (x, y), or else (x, y, sample_weight) or a source of batches.")
    return Parts(*given)


def _is_pair(given: Any, signature: Signature) -> bool:
    """Whether it is (x, y) or (x, y, weights), and no list of two or three batches."""
    if not (isinstance(given, list | tuple) and len(given) in (2, 3)):
        return False
    if not all(isinstance(each, list | tuple | dict) for each in given):
        return True
    first = given[0]
    if isinstance(first, dict):
        return first.keys() != getattr(given[1], "keys", list)()
    is_batch = len(first) > len(signature.inputs) or any(isinstance(each, list | tuple | dict) for each in first)
    needs_targets = isinstance(first, tuple) and len(first) <= 3
    return not (is_batch and is_source(given, signature, needs_targets=needs_targets))

"""Makes batches of a PyTorch `Dataset`, which gives single examples."""

import sys
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from nbnn.errors import DataError
from nbnn.network.torch_tensors import detached


def in_batches(given: Any, batch_size: int = 32, seed: int | None = None) -> Any:
    """A `DataLoader` for a `Dataset`, which with a seed shuffles it anew for each pass. All else stays as it is."""
    torch = sys.modules.get("torch")
    if (
        not torch
        or not isinstance(given, torch.utils.data.Dataset)
        or isinstance(given, torch.utils.data.IterableDataset)
    ):
        return given
    generator = torch.Generator().manual_seed(seed or 0)
    return torch.utils.data.DataLoader(given, batch_size, seed is not None, collate_fn=_stacked, generator=generator)


def _stacked(examples: Sequence[Any]) -> Any:
    """Unlike PyTorch's, it takes a list of numbers, as a tokenizer gives, for one row."""
    first = examples[0]
    if isinstance(first, Mapping):
        return {key: _stacked([each[key] for each in examples]) for key in first}
    if isinstance(first, tuple) or (isinstance(first, list) and not all(isinstance(x, Real | list) for x in first)):
        return tuple(map(_stacked, zip(*examples, strict=True)))
    try:
        return np.stack([np.asarray(detached(each)) for each in examples])
    except ValueError:
        raise DataError(
            "The examples of the Dataset differ in shape, so they make no batch.\n"
            "Pad them to one length, or pass a DataLoader whose collate_fn pads each batch."
        ) from None

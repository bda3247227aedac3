"""A module's example input, at its own size and at others, and the tensors among its outputs."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
import torch
from torch.utils import _pytree as pytree

from nbnn.errors import DataError

Axis = tuple[int, int]
"""The place of an input, and one of its axes."""
Sizes = Mapping[Axis, int]


@dataclass(frozen=True)
class Example:
    """Its tensors are the model's inputs. Anything else among the arguments stays as it is."""

    tensors: Sequence[torch.Tensor]
    names: Sequence[str]
    _leaves: Sequence[Any]
    _nesting: Any

    @classmethod
    def of(cls, module: torch.nn.Module, given: Any) -> Self:
        if isinstance(given, Mapping):
            args, kwargs = [], {name: _numbers_as_array(each) for name, each in given.items()}
        else:
            given = _numbers_as_array(given)
            args, kwargs = list(given) if isinstance(given, tuple | list) else [given], {}
        paths, nesting = pytree.tree_flatten_with_path(
            ([dict(x) if isinstance(x, Mapping) else x for x in args], kwargs)
        )
        leaves = [_as_tensor(leaf) if isinstance(leaf, torch.Tensor | np.ndarray) else leaf for _, leaf in paths]
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        if not tensors or not all(x.numel() for x in tensors):
            raise DataError(
                "from_torch needs an example of what the module takes: an array or a tensor, a tuple of arguments or a "
                f"dict of keyword arguments, with at least one row. It got {given!r:.80}."
            )
        parameters = inspect.signature(module.forward).parameters.values()
        positional = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        names = [_name(path, positional) for (path, _), x in zip(paths, leaves, strict=True) if torch.is_tensor(x)]
        return cls(tensors, names, leaves, nesting)

    def arguments(self, tensors: Sequence[torch.Tensor]) -> Any:
        """The args and kwargs, with these tensors for its own."""
        pending = iter(tensors)
        return pytree.tree_unflatten([next(pending) if torch.is_tensor(x) else x for x in self._leaves], self._nesting)

    def size(self, axis: Axis) -> int:
        return self.tensors[axis[0]].shape[axis[1]]

    def resized(self, sizes: Sizes) -> Self:
        """With its values over again where an axis grows. Noise keeps floats from being tied, or all zero."""
        tensors, random = list(self.tensors), torch.Generator().manual_seed(0)
        for (place, axis), size in sizes.items():
            tensors[place] = tensors[place].index_select(axis, torch.arange(size) % self.size((place, axis)))
        for place, x in enumerate(tensors):
            if x.is_floating_point() and x.ndim:
                noise = torch.rand(x.shape, generator=random)
                tensors[place] = torch.where(x == x.round(), x, x * (1 - noise / 8)) if x.any() else noise
        return replace(self, tensors=tensors)


def _numbers_as_array(given: Any) -> Any:
    """A tokenizer gives lists of lists, unless it is told otherwise."""
    if (
        isinstance(given, list)
        and given
        and isinstance(given[0], list)
        and isinstance(next(iter(given[0]), None), Real)
    ):
        with suppress(ValueError):
            return np.array(given)
        raise DataError("The rows of the example differ in length. Pad them, as a tokenizer does with padding=True.")
    return given


def _as_tensor(given: Any) -> torch.Tensor:
    x = given.detach().cpu() if torch.is_tensor(given) else torch.from_numpy(np.array(given))
    kind = torch.float32 if x.is_floating_point() else x.dtype if x.dtype in (torch.bool, torch.uint8) else torch.int64
    return x.to(kind, memory_format=torch.contiguous_format, copy=True)


def _name(path: Sequence[Any], positional: Sequence[str]) -> str:
    """An argument's name, or its key in a dict. Those in a tuple are numbered."""
    words: list[str] = []
    for entry in path[1:]:
        if isinstance(entry, pytree.MappingKey):
            words = [str(entry.key)]
        elif words:
            words.append(str(entry).strip("[]."))
        else:
            words = [positional[entry.idx] if entry.idx < len(positional) else f"input{entry.idx + 1}"]
    return "_".join(words)


def tensors_in(result: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], torch.Tensor]]:
    """Each with the keys that lead to it. Anything else, such as a cache of keys and values, is left out."""
    parts: Any = ()
    if isinstance(result, torch.Tensor):
        yield path, result
    elif isinstance(result, Mapping):
        parts = result.items()
    elif is_dataclass(result):
        parts = [(each.name, getattr(result, each.name)) for each in fields(result)]
    elif isinstance(result, tuple | list):
        parts = zip(getattr(result, "_fields", range(len(result))), result, strict=True)
    for key, part in parts:
        yield from tensors_in(part, (*path, str(key)))

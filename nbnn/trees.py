"""Walks through nested lists, tuples and dicts. Anything else is a leaf."""

from collections.abc import Callable, Iterator
from typing import Any


def mapped(change: Callable[[Any], Any], tree: Any) -> Any:
    """The same nesting, with each leaf changed."""
    if isinstance(tree, dict):
        return {key: mapped(change, each) for key, each in tree.items()}
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)(mapped(change, each) for each in tree)
    return change(tree)


def leaves(tree: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each with the keys and indices that lead to it."""
    if isinstance(tree, list | tuple | dict):
        for key, each in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves(each, (*path, key))
    else:
        yield path, tree

"""Matches arrays that are given by name or by position with the names that a network expects."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from nbnn.data import frames
from nbnn.errors import DataError
from nbnn.graph.node import Node, variable
from nbnn.graph.shapes import BATCH, is_known
from nbnn.network.network import Network

Aliases = Mapping[str, str]
"""The name that each other name stands for."""

_NO_ALIASES: Aliases = MappingProxyType({})


class Entries(list[Any]):
    """A list that is known to have one entry for each array, and is never itself an array."""


def is_named(entry: Any) -> bool:
    return (
        isinstance(entry, tuple | list)
        and len(entry) >= 2
        and isinstance(entry[0], str)
        and not isinstance(entry[1], str)
    )


def by_name(given: Any, names: Sequence[str], what: str, aliases: Aliases = _NO_ALIASES) -> dict[str, Any]:
    """From a dict, or a list of values and (name, value) pairs. Names may be left out, but not unknown."""
    entries = list(given.items()) if isinstance(given, Mapping) else list(given)
    found: dict[str, Any] = {}
    for place, entry in enumerate(entries):
        if isinstance(given, Mapping) or is_named(entry):
            name, value = entry[:2]
            name = name if name in names else aliases.get(name, name)
        elif place < len(names):
            name, value = names[place], entry
        else:
            plural = f"{what}es" if what.endswith("s") else f"{what}s"
            raise DataError(f"Got {len(entries)} {plural}, but the expected ones are {list(names)}.")
        if name not in names:
            raise DataError(f"Unknown {what} name {name!r}. The expected ones are {list(names)}.")
        if name in found:
            raise DataError(f"The {what} {name!r} was given twice.")
        found[name] = value
    return found


def arrays_by_name(
    given: Any, names: Sequence[str], what: str, needed: int, aliases: Aliases = _NO_ALIASES
) -> dict[str, Any]:
    """Also from one array. Where at most one is `needed`, nested lists of numbers count as that array."""
    if given is None:
        return {}
    if isinstance(given, list | tuple) and needed <= 1 and not isinstance(given, Entries):
        arrays = [each[1] if is_named(each) else each for each in given]
        given = given if all(each is None or frames.rank_of(each) for each in arrays) else [given]
    found = by_name(given if isinstance(given, Mapping | list | tuple) else [given], names, what, aliases)
    return {name: value for name, value in found.items() if value is not None}


def one_for_each(
    given: Any, names: Sequence[str], what: str, aliases: Aliases = _NO_ALIASES, dropped: Sequence[str] = ()
) -> list[Any]:
    """A value for every name, in their order. With one name, anything but a dict stands for itself."""
    if len(names) == 1 and not isinstance(given, Mapping):
        return [given]
    found = by_name(given if isinstance(given, Mapping | list | tuple) else [given], [*names, *dropped], what, aliases)
    require(found, names, what)
    return [found[name] for name in names]


def input_aliases(network: Network) -> Aliases:
    """MXNet calls the one input of a model "data"."""
    is_unnamed = len(network.inputs) == 1 and network.inputs[0].layer.given_name is None
    return {"data": network.input_names[0]} if is_unnamed else {}


def target_aliases(network: Network) -> Aliases:
    """The label of a loss head stands for the head's output, unless several outputs have it."""
    outputs: dict[str, list[str]] = {}
    for name, y in zip(network.output_names, network.outputs, strict=True):
        for label in y.layer.label_names:
            outputs.setdefault(label, []).append(name)
    return {label: names[0] for label, names in outputs.items() if len(names) == 1}


def needed_inputs(network: Network) -> list[str]:
    """The names of the inputs that its outputs depend on."""
    used = {*network.outputs, *(x for call in network.wiring.calls for x in call.inputs)}
    return [name for name, x in zip(network.input_names, network.inputs, strict=True) if x in used]


def require(found: Mapping[str, Any], needed: Sequence[str], what: str) -> None:
    if missing := [name for name in needed if name not in found]:
        raise DataError(f"The {what} {missing[0]!r} is missing. Needed are {list(needed)}, but got {list(found)}.")


def placeholder(unused: Node, rows: int = 1) -> Node:
    """Stands for an input that no output depends on, and so is never read."""
    return variable([size if is_known(size) else rows if size == BATCH else 1 for size in unused.shape], unused.dtype)

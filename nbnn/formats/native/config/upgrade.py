"""Rewrites the ops in a config of version 1, so that they compute what they did then."""

from collections.abc import Mapping
from typing import Any

from nbnn.graph.dtype import stored_as

# Where an op has its type among its arguments. Each type then stood for the nearest of float32, int32, uint8 and bool.
_TYPE_PLACES = {"cast": 1, "full": 2, "zeros": 1, "ones": 1, "zeros_like": 1, "ones_like": 1, "eye": 1}


def upgraded(value: Any) -> Any:
    """An op between layers and a step of a trace both are objects with "op" and "args"."""
    if isinstance(value, list | tuple):
        return [upgraded(each) for each in value]
    if not isinstance(value, Mapping):
        return value
    entry = {key: upgraded(each) for key, each in value.items()}
    match entry:
        case {"op": "take", "args": list()}:
            entry["kwargs"] = {**entry.get("kwargs", {}), "from_end": False}
        case {"op": "power", "args": list()}:
            _replace(entry, 1, "exponent", lambda each: float(each) if type(each) is int else each)
        case {"op": str(op), "args": list()} if op in _TYPE_PLACES:
            _replace(entry, _TYPE_PLACES[op], "dtype", lambda each: each and stored_as(each).name)
    return entry


def _replace(entry: dict[str, Any], place: int, name: str, change: Any) -> None:
    if place < len(entry["args"]):
        entry["args"][place] = change(entry["args"][place])
    elif name in entry.get("kwargs", {}):
        entry["kwargs"][name] = change(entry["kwargs"][name])

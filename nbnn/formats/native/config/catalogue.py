"""The classes that a config may name. Nothing else is ever looked up by a name from a file."""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cache
from typing import NamedTuple

from nbnn import layers
from nbnn.errors import FormatError
from nbnn.network import regularizers
from nbnn.network.chain import Chain
from nbnn.network.inputs import InputLayer
from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.op import Op

VERSION = 2

Keys = Mapping[Layer, Mapping[str, str]]
"""By layer and role, the key of each parameter's array in a `.nbnn` file."""


class ModelKinds(NamedTuple):
    """The classes that users hold, which formats do not import."""

    model: type[Network]
    sequential: type[Chain]


@cache
def _makers() -> dict[str, Callable[..., Layer]]:
    exported = {name: getattr(layers, name) for name in layers.__all__ if name[0].isupper() and name != "Layer"}
    return {**exported, "Input": InputLayer, "Op": Op}


@cache
def _stored_names() -> dict[type, str]:
    return {each: each.__name__ for each in _makers().values() if isinstance(each, type)} | {InputLayer: "Input"}


@cache
def _by_lower_case() -> dict[str, str]:
    return {name.lower(): name for name in _makers()}


def maker_of(class_name: str) -> Callable[..., Layer]:
    """In any letter case."""
    by_name = _by_lower_case()
    if class_name.lower() not in by_name:
        close = difflib.get_close_matches(class_name.lower(), by_name, n=1)
        hint = f'Did you mean "{by_name[close[0]]}"?' if close else f"The classes are: {', '.join(_makers())}."
        raise FormatError(f'there is no layer class "{class_name:.80}". {hint}')
    return _makers()[by_name[class_name.lower()]]


def built_in_class(layer: Layer) -> tuple[str, type[Layer]] | None:
    """The stored name and the class that does all of its work, unless code of the user's does some."""
    own: set[str] = {name for name, value in vars(layer).items() if callable(value)}
    if any(name.endswith("_regularizer") and not regularizers.describe(vars(layer)[name]) for name in own):
        return None
    for each in type(layer).__mro__:
        if each in _stored_names():
            harmless = {"prefix", "family", "_init_is_written", *(setting.name for setting in fields(each))}
            replaced = {name for name in own - harmless if hasattr(each, name) and not name.startswith("__")}
            return None if replaced else (_stored_names()[each], each)
        own |= set(vars(each))
    return None

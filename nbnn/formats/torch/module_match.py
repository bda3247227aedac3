"""Finds the layer for each module of a PyTorch state dict, by its name."""

import re
from collections.abc import Collection, Iterable, Mapping
from itertools import takewhile

from nbnn.formats.torch.state_dict import COUNTER, TORCH_ROLES
from nbnn.formats.weights.layer_positions import Position, layer_positions
from nbnn.formats.weights.name_match import Shapes
from nbnn.network.network import Network

_RECURRENT = re.compile(r"((?:weight|bias)_(?:ih|hh)_l)([0-9]+)(_reverse|)")

Modules = Mapping[str, Mapping[str, str]]
"""By the path of a module, the stored name for each of its roles."""


def is_counter(name: str) -> bool:
    return name.endswith(f".{COUNTER}")


def may_be_from_torch(names: Iterable[str]) -> bool:
    """Gluon writes dotted paths too, but calls a norm's parameters gamma and beta."""
    roles = {name.rpartition(".")[2] for name in names if "." in name or _RECURRENT.fullmatch(name)}
    return bool(roles) and roles.isdisjoint(("gamma", "beta"))


def is_module_path(name: str, role: str) -> bool:
    """Whether PyTorch or Gluon would call an array with this role so. nbnn's own names end in `_weight` and so on."""
    last = name.rpartition(".")[2]
    spellings = [last, *(mine for mine, theirs in TORCH_ROLES.items() if theirs == last)]
    return any(f"_{role}".endswith(f"_{each}") for each in spellings) or bool(_RECURRENT.fullmatch(last))


def has_torch_norms(names: Collection[str]) -> bool:
    return may_be_from_torch(names) and any(name.endswith(".running_mean") for name in names)


def match_torch_names(network: Network, stored: Shapes, chosen: Collection[str] = ()) -> dict[str, str]:
    """The network's name for each stored one. For those that the user has `chosen`, automatic names count too."""
    positions = [
        position
        for position in layer_positions(network)
        if not all(name in stored for name in position.parameters.values())
    ]
    modules = _modules(stored, {role for position in positions for role in position.parameters})
    picked = {path for path, roles in modules.items() if any(name in chosen for name in roles.values())}
    # All of the file's names may start with those of wrappers, such as "module".
    starts = zip(*(_words(path)[:-1] for path in modules), strict=False) if len(modules) > 1 else ()
    shared = len(list(takewhile(lambda words: len(set(words)) == 1, starts)))
    found = max((_by_name(positions, modules, picked, skipped) for skipped in range(shared + 1)), key=len)
    return {
        theirs: mine
        for path, position in found.items()
        for role, mine in position.parameters.items()
        if (theirs := modules[path].get(role) or modules[path].get(TORCH_ROLES.get(role, role)))
    }


def _modules(stored: Collection[str], known_roles: set[str]) -> Modules:
    """A child whose parameters nbnn keeps in the layer itself, as attention's `out_proj`, is no module of its own.

    Each layer of a recurrent module that has several, or no name, is one: `rnn.0` and `rnn.1`.
    """
    modules: dict[str, dict[str, str]] = {}
    for name in stored:
        path, _, role = name.rpartition(".")
        if (level := _RECURRENT.fullmatch(role)) and (not path or f"{path}.weight_ih_l1" in stored):
            path, role = f"{path}.{level[2]}".lstrip("."), f"{level[1]}0{level[3]}"
        parent, _, child = path.rpartition(".")
        if parent and f"{child}_{role}" in known_roles:
            path, role = parent, f"{child}_{role}"
        if path:
            modules.setdefault(path, {})[role] = name
    return modules


def _words(*names: str) -> tuple[str, ...]:
    return tuple(word for name in names for word in re.split(r"[._/]", name))


def _known_holders(position: Position, vocabulary: set[str]) -> list[str]:
    """A nested model whose name the file has never heard of, such as "base", is only a wrapper."""
    return [name for name in position.holders if vocabulary.issuperset(_words(name))]


def _by_name(positions: list[Position], modules: Modules, picked: set[str], skipped: int) -> dict[str, Position]:
    """`layer1.0.conv1` is `layer1_0_conv1`, and `conv1` in a model `0` in a model `layer1`."""
    vocabulary = set(_words(*modules))
    paths: dict[tuple[str, ...], list[str]] = {}
    for path in modules:
        paths.setdefault(_words(path)[skipped:], []).append(path)
    found = {position.name: position for position in positions if position.name in picked}
    named = [position for position in positions if position.layer.given_name]
    in_full = {
        position: _words(*_known_holders(position, vocabulary), position.layer.given_name or "") for position in named
    }
    # A layer that is not nested has the first claim on its name.
    outermost = {position: _words(position.name) for position in named if _words(position.name) == in_full[position]}
    for spellings in (outermost, in_full):
        claims: dict[tuple[str, ...], list[Position]] = {}
        for position, words in spellings.items():
            claims.setdefault(words, []).append(position)
        for words, (position, *rivals) in claims.items():
            if not rivals and len(paths.get(words, ())) == 1 and position not in found.values():
                found.setdefault(paths[words][0], position)
    return found

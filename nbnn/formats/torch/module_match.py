"""Finds the layer for each module of a PyTorch state dict: by its name, or else by its shapes and its place."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from nbnn.formats.weights.layer_positions import Position, layer_positions
from nbnn.formats.weights.name_match import Shapes
from nbnn.network.network import Network

_TORCH_ROLES = {"gamma": "weight", "beta": "bias", "moving_mean": "running_mean", "moving_var": "running_var"}
_COUNTED = re.compile(r"(.*?)([0-9]+)")
_RECURRENT = re.compile(r"((?:weight|bias)_(?:ih|hh)_l)([0-9]+)(_reverse|)")

Modules = Mapping[str, Mapping[str, str]]
"""By the path of a module, the stored name for each of its roles."""
Choices = dict[str, set[Position]]
"""By the path of a module, the layers that it may be."""


class TorchMatch(NamedTuple):
    names: dict[str, str]
    """The network's name for each stored one."""
    ambiguous: list[str]
    """The layers that have the shapes of some module, where nothing tells which is which."""


def is_counter(name: str) -> bool:
    return name.endswith(".num_batches_tracked")


def may_be_from_torch(names: Iterable[str]) -> bool:
    """Gluon writes dotted paths too, but calls a norm's parameters gamma and beta."""
    roles = {name.rpartition(".")[2] for name in names if "." in name or _RECURRENT.fullmatch(name)}
    return bool(roles) and roles.isdisjoint(("gamma", "beta"))


def is_module_path(name: str, role: str) -> bool:
    """Whether PyTorch or Gluon would call an array with this role so. nbnn's own names end in `_weight` and so on."""
    last = name.rpartition(".")[2]
    spellings = [last, *(mine for mine, theirs in _TORCH_ROLES.items() if theirs == last)]
    return any(f"_{role}".endswith(f"_{each}") for each in spellings) or bool(_RECURRENT.fullmatch(last))


def has_torch_norms(names: Collection[str]) -> bool:
    return may_be_from_torch(names) and any(name.endswith(".running_mean") for name in names)


def match_torch_names(network: Network, stored: Shapes, chosen: Collection[str] = ()) -> TorchMatch:
    """`chosen` are the stored names that the user has picked, for which a layer's automatic name counts too."""
    positions = [
        position
        for position in layer_positions(network)
        if not all(name in stored for name in position.parameters.values())
    ]
    modules = _modules(stored, {role for position in positions for role in position.parameters})
    picked = {path for path, roles in modules.items() if any(name in chosen for name in roles.values())}
    found = _by_name(positions, modules, picked)
    choices = _alike(positions, found, modules, network.parameter_shapes(), stored, picked)
    doubtful = _narrow(choices, found, modules) if choices else set()
    if not doubtful:
        found |= {path: position for path, (position,) in choices.items()}
    names = {
        theirs: mine
        for path, position in found.items()
        for role, mine in position.parameters.items()
        if (theirs := modules[path].get(role) or modules[path].get(_TORCH_ROLES.get(role, role)))
    }
    return TorchMatch(names, [position.name for position in positions if position in doubtful])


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


def _by_name(positions: list[Position], modules: Modules, picked: set[str]) -> dict[str, Position]:
    """`layer1.0.conv1` is `layer1_0_conv1`, and `conv1` in a model `0` in a model `layer1`."""
    vocabulary = set(_words(*modules))
    paths: dict[tuple[str, ...], list[str]] = {}
    for path in modules:
        paths.setdefault(_words(path), []).append(path)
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


def _look(roles: Mapping[str, str], shapes: Shapes) -> frozenset[object]:
    """Without the bias, so that one too many or too few is reported as just that."""
    spelt = {_TORCH_ROLES.get(role, role): shapes[name] for role, name in roles.items()}
    return frozenset(item for item in spelt.items() if item[0] != "bias")


def _alike(
    positions: list[Position],
    found: dict[str, Position],
    modules: Modules,
    wanted: Shapes,
    stored: Shapes,
    picked: set[str],
) -> Choices:
    """For each module that is left, the layers that have its shapes, and no name that speaks against it."""
    vocabulary, words = set(_words(*modules)), {path: _words(path) for path in modules}
    has_norms = has_torch_norms(stored)

    def ends_in_name(path: str, position: Position) -> bool:
        own = _words(position.layer.given_name) if position.layer.given_name else ()
        return words[path][len(words[path]) - len(own) :] == own

    def is_inside_holders(path: str, position: Position) -> bool:
        rest = iter(words[path])
        return all(word in rest for word in _words(*_known_holders(position, vocabulary)))

    def is_in_block(path: str, position: Position) -> bool:
        """`layer2.0.shortcut` may be `layer2.0.downsample.0`, but no head is taken for another."""
        first, *rest = _words(*_known_holders(position, vocabulary), position.name)
        return has_norms and bool(rest and position.later) and path.startswith(f"{first}.")

    # Among names that are the file's, one that is not says that the layer is new, as `new_fc` does.
    named = [position for position in positions if position.layer.given_name]
    has_own_names = has_norms and not any(
        ends_in_name(path, position) for position in named for path in modules.keys() - picked
    )
    by_look: dict[object, list[Position]] = {}
    for position in set(positions) - set(found.values()):
        by_look.setdefault(_look(position.parameters, wanted), []).append(position)
    choices = {
        path: {
            position
            for position in by_look.get(_look(roles, stored), ())
            if (has_own_names or ends_in_name(path, position) or is_in_block(path, position))
            and is_inside_holders(path, position)
        }
        for path, roles in modules.items()
        if path not in found
    }
    return {path: each for path, each in choices.items() if each}


def _narrow(choices: Choices, found: Mapping[str, Position], modules: Modules) -> set[Position]:
    """Strike out the choices that the numbers in the paths rule out. Gives the layers that remain in doubt.

    The order of the stored names is no evidence: safetensors files sort them.
    """
    everyone: set[Position] = set().union(*choices.values())
    if len(everyone) == len(choices) == sum(map(len, choices.values())):
        return set()
    every = choices | {path: {position} for path, position in found.items()}
    ties = _ties(every, modules)
    left = None
    while left != (left := sum(map(len, choices.values()))):
        for path, own in every.items():
            for relation, others in ties[path].items():
                allowed: set[Position] = set().union(*(getattr(position, relation) for position in own))
                for other in others & choices.keys():
                    choices[other] &= allowed
            if len(own) == 1:
                for other in choices.keys() - {path}:
                    choices[other] -= own
    if not all(choices.values()):
        return everyone
    return {position for each in choices.values() if len(each) > 1 for position in each}


def _ties(paths: Collection[str], modules: Modules) -> dict[str, dict[str, set[str]]]:
    """For each path, those that must be among its layer's `earlier`, `later` and `neighbours`.

    All of `layer1` comes before `layer2`, and `0` before `1`. The norm `bn2` is next to `conv2`, on either side.
    """
    ties: dict[str, dict[str, set[str]]] = {
        path: {"earlier": set(), "later": set(), "neighbours": set()} for path in paths
    }
    series: dict[tuple[str, ...], list[tuple[int, str]]] = {}
    namesakes: dict[tuple[str, ...], list[str]] = {}
    for path in paths:
        parts = path.split(".")
        for depth, part in enumerate(parts):
            if counted := _COUNTED.fullmatch(part):
                series.setdefault((*parts[:depth], counted[1]), []).append((int(counted[2]), path))
                if depth == len(parts) - 1:
                    namesakes.setdefault((*parts[:depth], counted[2]), []).append(path)
    for members in series.values():
        for number, path in members:
            ties[path]["earlier"].update(other for theirs, other in members if theirs < number)
            ties[path]["later"].update(other for theirs, other in members if theirs > number)
    for pair in namesakes.values():
        if sorted("running_mean" in modules[path] for path in pair) == [False, True]:
            for path, other in (pair, pair[::-1]):
                ties[path]["neighbours"].add(other)
    return ties

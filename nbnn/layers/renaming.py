"""Finds the parameter that each array of a file is meant for, where their names differ."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from nbnn.graph.shapes import Shape

Shapes = Mapping[str, Shape | None]

_TWO_WORD_ROLES = ("moving_mean", "moving_var")


def match_names(wanted: Shapes, stored: Shapes) -> dict[str, str]:
    """The model's name for each stored name that is not the model's, where only one fits."""
    matches: dict[str, str] = {}
    # Only the first rule that finds anything counts, so that a head renamed to `new_fc` does not get `fc`'s weights.
    for rule in (_by_spelling, _by_ending, _by_block_prefix, _by_place) if wanted and stored else ():
        if matches := rule(wanted, stored):
            break
    return {theirs: mine for theirs, mine in matches.items() if mine not in stored and theirs not in wanted}


def _spelling(name: str) -> str:
    return name.replace(".", "_").replace("running_mean", "moving_mean").replace("running_var", "moving_var")


def _grouped(names: Iterable[str], key: Callable[[str], Hashable]) -> dict[Any, list[str]]:
    groups: dict[Hashable, list[str]] = {}
    for name in names:
        groups.setdefault(key(name), []).append(name)
    return groups


def _unique_pairs(mine: dict[Any, list[str]], theirs: dict[Any, list[str]]) -> dict[str, str]:
    return {names[0]: mine[key][0] for key, names in theirs.items() if len(names) == len(mine.get(key, ())) == 1}


def _by_spelling(wanted: Shapes, stored: Shapes) -> dict[str, str]:
    """`conv1.weight` is `conv1_weight`."""
    return _unique_pairs(_grouped(wanted, _spelling), _grouped(stored, _spelling))


def _by_ending(wanted: Shapes, stored: Shapes) -> dict[str, str]:
    """One side has a prefix in front of all its names, as in `net0_conv1_weight`."""
    for longer, shorter in ((stored, wanted), (wanted, stored)):
        for prefix in _common_prefixes(longer):
            if pairs := _unique_pairs(_grouped(shorter, _spelling), _without(prefix, longer)):
                return pairs if longer is stored else {theirs: mine for mine, theirs in pairs.items()}
    return {}


def _by_block_prefix(wanted: Shapes, stored: Shapes) -> dict[str, str]:
    """Gluon numbers each instance of a block, so that `net0_` becomes `net1_`. All names must then agree."""
    for my_prefix in _common_prefixes(wanted):
        for their_prefix in _common_prefixes(stored):
            pairs = _unique_pairs(_without(my_prefix, wanted), _without(their_prefix, stored))
            if len(pairs) == len(wanted) == len(stored) and len(_layers(wanted)) > 1:
                return pairs
    return {}


def _common_prefixes(names: Iterable[str]) -> list[str]:
    first, *others = map(_spelling, names)
    prefixes = (first[: end + 1] for end, letter in enumerate(first) if letter == "_")
    return [prefix for prefix in prefixes if all(name.startswith(prefix) for name in others)]


def _without(prefix: str, names: Iterable[str]) -> dict[Any, list[str]]:
    return _grouped(names, lambda name: _spelling(name).removeprefix(prefix))


def _role(name: str) -> str:
    spelt = _spelling(name)
    return next((role for role in _TWO_WORD_ROLES if spelt.endswith(role)), spelt.rpartition("_")[2])


def _layers(shapes: Shapes) -> dict[str, list[str]]:
    """Names by the layer that they belong to, each sorted by role."""
    groups = _grouped(shapes, lambda name: _spelling(name).removesuffix(_role(name)))
    return {layer: sorted(names, key=_role) for layer, names in groups.items()}


def _by_place(wanted: Shapes, stored: Shapes) -> dict[str, str]:
    """A dotted path such as `features.3.weight` shares nothing with a symbol's names, so roles and shapes must tell.

    They do if all layers agree in order and the paths are numbered, or else if no two layers are alike.
    """
    if not all("." in name for name in stored) or len(wanted) != len(stored):
        return {}
    mine, theirs = _layers(wanted), _layers(stored)
    my_looks, their_looks = (
        [tuple((_role(name), shapes[name]) for name in names) for names in layers.values()]
        for layers, shapes in ((mine, wanted), (theirs, stored))
    )
    repeated = [path for path, look in zip(theirs, their_looks, strict=True) if their_looks.count(look) > 1]
    if my_looks == their_looks and all(path.rstrip("_")[-1:].isdigit() for path in repeated):
        partners = list(mine.values())
    elif not repeated and set(my_looks) == set(their_looks):
        partners = [list(mine.values())[my_looks.index(look)] for look in their_looks]
    else:
        return {}
    return {
        a: b
        for names, partner in zip(theirs.values(), partners, strict=True)
        for a, b in zip(names, partner, strict=True)
    }

"""Finds the parameter that each array of a file is meant for, where their names differ."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from itertools import groupby
from typing import Any

from nbnn.formats.weights.order_match import Evidence, in_order_of_paths
from nbnn.graph.shapes import Shape

Shapes = Mapping[str, Shape | None]

_TWO_WORD_ROLES = ("moving_mean", "moving_var")


def match_names(wanted: Shapes, stored: Shapes, evidence: Evidence, *, by_spelling_only: bool) -> dict[str, str]:
    """The model's name for each stored name that is not the model's, where only one fits."""
    guesses = () if by_spelling_only else (_by_ending, _by_block_prefix, partial(_by_place, evidence=evidence))
    matches: dict[str, str] = {}
    # Only the first rule that finds anything counts, so that a head renamed to `new_fc` does not get `fc`'s weights.
    for rule in (_by_spelling, *guesses) if wanted and stored else ():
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
    """One side has a prefix in front of all its names, as in `net0_conv1_weight`.

    One layer is too few to tell: `teacher_fc` is not `fc`.
    """
    for longer, shorter in ((stored, wanted), (wanted, stored)):
        for prefix in _common_prefixes(longer):
            pairs = _unique_pairs(_grouped(shorter, _spelling), _without(prefix, longer))
            if len(_layers(pairs)) > 1:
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


def _layer(name: str) -> str:
    """A path keeps its dots."""
    is_path = _role(name) == _spelling(name.rpartition(".")[2])
    return name.rpartition(".")[0] if is_path else _spelling(name).removesuffix(_role(name))


def _layers(names: Iterable[str]) -> dict[str, list[str]]:
    """Names by the layer that they belong to, each sorted by role."""
    return {layer: sorted(own, key=_role) for layer, own in _grouped(names, _layer).items()}


def _by_looks(layers: Mapping[str, list[str]], shapes: Shapes) -> dict[Any, list[str]]:
    return _grouped(layers, lambda layer: tuple((_role(name), shapes[name]) for name in layers[layer]))


def _by_place(wanted: Shapes, stored: Shapes, evidence: Evidence) -> dict[str, str]:
    """A dotted path such as `features.3.weight` shares nothing with a symbol's names, so roles and shapes must tell.

    Layers that are alike in those are told apart by their order, or not at all.
    """
    if not all("." in name for name in stored) or len(wanted) != len(stored):
        return {}
    mine, theirs = _layers(wanted), _layers(stored)
    my_looks = _by_looks(mine, wanted)
    # Old Pythons wrote the names in no order, which shows in layers that are not in one piece.
    has_order = len(list(groupby(stored, _layer))) == len(theirs)
    matches: dict[str, str] = {}
    for look, paths in _by_looks(theirs, stored).items():
        layers = my_looks.get(look, [])
        if len(layers) != len(paths) or (len(paths) > 1 and not has_order):
            return {}
        if (partners := in_order_of_paths(layers, paths, evidence)) is None:
            return {}
        for path, layer in zip(paths, partners, strict=True):
            matches |= zip(theirs[path], mine[layer], strict=True)
    return matches

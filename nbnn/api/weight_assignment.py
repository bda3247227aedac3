"""Decides which parameter each array of a file or a dict is for, and sets them."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from nbnn.api.clones import clone_network
from nbnn.errors import DataError, NbnnError, ShapeError
from nbnn.formats.mxnet.checkpoint import bare_names, renames_for
from nbnn.formats.torch.doubtful_settings import doubtful_settings
from nbnn.formats.torch.module_match import has_torch_norms, is_counter, match_torch_names, may_be_from_torch
from nbnn.formats.weights.data_note import DataNote, refuse_to_strand, restore_names, settings_to_restore
from nbnn.formats.weights.feature_orders import Reordering, reorderings
from nbnn.formats.weights.layer_positions import lineup
from nbnn.formats.weights.noted_arrays import note_in
from nbnn.graph.shapes import Shape
from nbnn.network.array_match import listed, match_arrays, shape_fits
from nbnn.network.edits import edit
from nbnn.network.edits.propagation import holders_of
from nbnn.network.layer import Layer
from nbnn.network.network import Network

Names = Mapping[str, str | None] | Callable[[str], str | None] | None
"""Other names for stored arrays, or for the layers that they belong to. None leaves one out."""

Settings = Mapping[Layer, Mapping[str, Any]]

_PAIRING = 'Name the layers as PyTorch does, or pair them with names={"their.layer": "my_layer"}.'

_log = logging.getLogger("nbnn")


@dataclass(frozen=True, repr=False)
class Preview:
    """How a file's arrays would meet a model's parameters. Each name is in one of the first six fields."""

    matched: list[str]
    renamed: dict[str, str]
    """The model's name for each of the file's."""
    missing: list[str]
    unused: list[str]
    other_shape: dict[str, tuple[Shape, Shape | None]]
    """By the model's name: the shape in the file, and the one that the model needs."""
    ignored: list[str] = field(default_factory=list)
    """PyTorch's counts of batches, and what `names` leaves out."""
    new_head: list[str] = field(default_factory=list)
    """Those of `other_shape` that belong to a last layer with another number of outputs."""
    ambiguous: list[str] = field(default_factory=list)
    """The layers that some of the unused arrays would fit, where nothing tells which is which."""
    warnings: list[str] = field(default_factory=list)
    """About settings that PyTorch's weights were probably not trained with."""
    restored: list[str] = field(default_factory=list)
    """The layers that would take the file's vocabulary or categories in place of their own."""
    obstacle: str | None = None
    """Why the arrays would mean something else in this model, though they may fit."""

    @property
    def fits(self) -> bool:
        """Whether `load_params` would take the file without `partial=True`."""
        return not (self.missing or self.unused or self.other_shape or self.obstacle)

    @property
    def fits_in_part(self) -> bool:
        """Whether it would with `partial=True`."""
        misfits = self.ambiguous or self.obstacle or self.other_shape.keys() - self.new_head
        return bool(self.matched or self.renamed) and not misfits

    def groups(self) -> dict[str, list[str]]:
        """The fields that are not empty, in words."""
        groups = {
            "matched": self.matched,
            "renamed": [f"{theirs} → {mine}" for theirs, mine in self.renamed.items()],
            "missing": self.missing,
            "unused": self.unused,
            "other shape": [f"{name} is {has}, not {needs}" for name, (has, needs) in self.other_shape.items()],
            "ignored": self.ignored,
            "ambiguous": self.ambiguous,
            "warnings": self.warnings,
            "restored": self.restored,
            "obstacle": [self.obstacle] if self.obstacle else [],
        }
        return {label: names for label, names in groups.items() if names}

    def __repr__(self) -> str:
        verdict = "The file fits the model." if self.fits else "The file does not fit the model."
        return "\n".join([verdict, *(f"  {label}: {listed(names)}" for label, names in self.groups().items())])


class _Plan(NamedTuple):
    preview: Preview
    targets: dict[str, str]
    """The name under which to set each array that is not ignored."""
    shapes: dict[str, Shape | None]
    """Of the network's parameters, once it has the `settings`."""
    settings: Settings
    reorderings: dict[str, Reordering]


def preview_shapes(network: Network, stored: Mapping[str, Shape], names: Names) -> Preview:
    return _plan(network, stored, names, DataNote.decoded(note_in(stored)), from_file=True).preview


def set_arrays(
    network: Network, arrays: Mapping[str, Any], partial: bool, names: Names, *, from_file: bool = False
) -> Settings:
    """Set the parameters from arrays whose names may be another library's, or change nothing.

    Gives the settings that it has replaced by those of the arrays' note.
    """
    shapes, note = {name: tuple(np.shape(array)) for name, array in arrays.items()}, DataNote.decoded(note_in(arrays))
    plan = _plan(network, shapes, names, note, from_file=from_file)
    preview = plan.preview
    if preview.ambiguous:
        raise ShapeError(
            "Nothing tells which arrays are for some layers, so the model is unchanged.\n"
            f"  layers: {listed(preview.ambiguous)}\n"
            f"  missing: {listed(preview.missing)}\n  unused: {listed(preview.unused)}\n{_PAIRING}"
        )
    kept = preview.new_head if partial else []
    plan = plan._replace(targets={theirs: mine for theirs, mine in plan.targets.items() if mine not in kept})
    try:
        replaced = _carry_out(network, plan, arrays, note, partial)
    except ShapeError as error:
        if preview.obstacle:
            raise
        if preview.new_head and preview.fits_in_part:
            error.args = (f"{error}\nTo load all but the head, pass partial=True.",)
        elif preview.missing and preview.unused and may_be_from_torch(arrays):
            error.args = (f"{error}\n{_PAIRING}",)
        raise
    if preview.renamed and not has_torch_norms(arrays):
        _log.warning("Matched by other names: %s", listed([f"{old} -> {new}" for old, new in preview.renamed.items()]))
    if kept or (preview.renamed and preview.missing and preview.unused):
        _log.warning("Not loaded: %s", listed(preview.missing + kept))
    for warning in preview.warnings:
        _log.warning("%s", warning)
    return replaced


def set_dict(network: Network, params: Mapping[str, Any], partial: bool, names: Names) -> None:
    """Names that are not PyTorch's are the user's own, so one that only resembles a parameter's is not matched."""
    if not (isinstance(params, Mapping) and all(isinstance(name, str) for name in params)):
        Network.set_params(network, params, partial=partial)
        return
    params = bare_names(params, "The dict")
    if names is not None or may_be_from_torch(params.keys() - network.parameter_shapes().keys()):
        set_arrays(network, params, partial, names)
    else:
        set_paired(network, params, {name: name for name in params}, partial)


def set_paired(
    network: Network,
    arrays: Mapping[str, Any],
    targets: dict[str, str],
    partial: bool,
    *,
    from_file: bool = False,
    is_bound: bool = False,
) -> None:
    """`targets` has the network's name for each array to set. One that `is_bound` to a Module cannot be edited."""
    note = DataNote.decoded(note_in(arrays))
    plan = _with_note(network, lambda _: (Preview([], {}, [], [], {}), targets), note, from_file)
    if is_bound and plan.settings:
        raise DataError(
            f"The weights were trained with other categories than these layers have: {listed(plan.preview.restored)}.\n"
            "Load them into the model, which takes the categories too, and then make the Module."
        )
    _carry_out(network, plan, arrays, note, partial)


def _carry_out(network: Network, plan: _Plan, arrays: Mapping[str, Any], note: DataNote, partial: bool) -> Settings:
    if plan.preview.obstacle:
        raise ShapeError(plan.preview.obstacle)
    checked = match_arrays(plan.shapes, {mine: arrays[theirs] for theirs, mine in plan.targets.items()}, partial)
    checked |= {name: reorder(checked[name]) for name, reorder in plan.reorderings.items() if name in checked}
    replaced = {layer: {name: getattr(layer, name) for name in each} for layer, each in plan.settings.items()}
    configure_unlisted(plan.settings)
    Network.set_params(network, checked, partial=partial)
    restore_names(network, note, {theirs: mine for theirs, mine in plan.targets.items() if mine in checked})
    return replaced


def configure_unlisted(settings: Settings) -> None:
    """It is part of a load, and no edit for `undo` to take back alone."""
    if settings:
        edits = {model: model._edits for model in holders_of(settings)}
        edit.configure(settings)
        for model, earlier in edits.items():
            model._edits = earlier


def _plan(network: Network, stored: Mapping[str, Shape], names: Names, note: DataNote, *, from_file: bool) -> _Plan:
    return _with_note(network, lambda each: _matched(each, stored, names), note, from_file)


def _with_note(
    network: Network, match: Callable[[Network], tuple[Preview, dict[str, str]]], note: DataNote, from_file: bool
) -> _Plan:
    """Another vocabulary may change shapes, so the arrays are matched with a copy that has it."""
    preview, targets = match(network)
    settings: Settings = {}
    twin, reordered = network, {}
    try:
        if settings := settings_to_restore(network, note, targets):
            twin, names = _with_settings(network, settings), network.wiring.names
            preview, targets = match(twin)
            preview = replace(preview, restored=[names[layer] for layer in settings])
            refuse_to_strand(network, settings, set(targets.values()) - set(preview.new_head))
        loaded = {theirs: mine for theirs, mine in targets.items() if mine not in preview.other_shape}
        reordered = reorderings(twin, loaded, note, targets.values() if from_file else None)
    except (ShapeError, DataError) as error:
        preview = replace(preview, obstacle=str(error))
    return _Plan(preview, targets, twin.parameter_shapes(), settings, reordered)


def _with_settings(network: Network, settings: Settings) -> Network:
    twin, names = clone_network(network, {}), network.wiring.names
    try:
        edit.configure({twin[names[layer]]: each for layer, each in settings.items()})
    except (TypeError, ValueError, NbnnError) as error:
        problem = str(error).partition("\n")[0]
        raise DataError(
            f"The weights were trained with other settings of {listed([names[layer] for layer in settings])}, which "
            f"the model cannot take: {problem}\nBuild it as it was trained, or open the .nbnn file of the whole model."
        ) from None
    return twin


def _matched(network: Network, stored: Mapping[str, Shape], names: Names) -> tuple[Preview, dict[str, str]]:
    """The preview, and the name under which to set each array that is not ignored."""
    wanted = network.parameter_shapes()
    respelt = _respelt([name for name in stored if not is_counter(name) or name in wanted], names)
    shapes = {new: stored[old] for old, new in respelt.items()}
    chosen = [new for old, new in respelt.items() if new != old]
    renames, ambiguous = _renames(network, shapes, chosen)
    targets = {old: renames.get(new, new) for old, new in respelt.items()}
    sources = {mine: theirs for theirs, mine in targets.items()}
    found = {mine: sources[mine] for mine in wanted if mine in sources}
    fitting = {mine: theirs for mine, theirs in found.items() if shape_fits(stored[theirs], wanted[mine])}
    other_shape = {mine: (stored[theirs], wanted[mine]) for mine, theirs in found.items() if mine not in fitting}
    from_torch = [mine for mine, theirs in fitting.items() if mine != theirs] if may_be_from_torch(stored) else []
    preview = Preview(
        matched=[mine for mine, theirs in fitting.items() if mine == theirs],
        renamed={theirs: mine for mine, theirs in fitting.items() if mine != theirs},
        missing=[mine for mine in wanted if mine not in found],
        unused=[theirs for mine, theirs in sources.items() if mine not in wanted],
        other_shape=other_shape,
        ignored=[name for name in stored if name not in respelt],
        new_head=_new_head(network, other_shape, fitting) if other_shape and fitting else [],
        ambiguous=ambiguous,
        warnings=doubtful_settings(network, from_torch) if from_torch else [],
    )
    return preview, targets


def _renames(network: Network, stored: Mapping[str, Shape], chosen: list[str]) -> tuple[dict[str, str], list[str]]:
    """The network's name for each stored one that differs, and the layers that are in doubt."""
    wanted, has_norms = network.parameter_shapes(), has_torch_norms(stored)
    general = renames_for(network, stored)
    if not may_be_from_torch(stored) or wanted.keys() <= {general.get(name, name) for name in stored}:
        return general, []
    found, ambiguous = match_torch_names(network, stored, chosen)
    renames = {theirs: mine for theirs, mine in found.items() if mine not in stored and theirs not in wanted}
    # The general rules still serve for what is not a plain module, and for automatic names that are PyTorch's too.
    taken = set(renames.values())
    renames = {theirs: mine for theirs, mine in general.items() if mine not in taken} | renames
    # Without norms the file may be Gluon's, of which a partial load takes the names that agree.
    return renames, ambiguous if has_norms or not renames else []


def _new_head(
    network: Network, other_shape: Mapping[str, tuple[Shape, Shape | None]], fit: Collection[str]
) -> list[str]:
    resized = {name for name, (has, needs) in other_shape.items() if needs and has and has[1:] == needs[1:]}
    heads = (spot.parameters.values() for spot in lineup(network) if not spot.later)
    return [name for own in heads if not any(name in fit for name in own) for name in own if name in resized]


def _respelt(stored: list[str], names: Names) -> dict[str, str]:
    """What the user calls each stored name, without those that are left out."""
    if names is None:
        return {name: name for name in stored}
    if isinstance(names, Mapping):
        starts = {start for name in stored for start in _starts(name)}
        if strays := [str(key) for key in names if key not in starts and not is_counter(str(key))]:
            raise ValueError(
                f"The keys of names must be stored arrays or their layers, but these are not: {listed(strays)}.\n"
                f"The arrays are: {listed(stored)}."
            )
    elif not callable(names):
        raise TypeError(f"names must be a dict or a function, but got a {type(names).__name__}.")
    respelt = {old: new for old in stored if (new := _new_name(old, names)) is not None}
    if twice := [name for name, count in Counter(respelt.values()).items() if count > 1]:
        raise ValueError(f'names gives several arrays the name "{twice[0]}".')
    return respelt


def _starts(name: str) -> list[str]:
    """The name itself, and then ever shorter paths that lead to it."""
    separator = "." if "." in name else "_"
    return [name, *(name[:end] for end in reversed(range(len(name))) if name[end] == separator)]


def _new_name(old: str, names: Mapping[str, str | None] | Callable[[str], str | None]) -> str | None:
    if isinstance(names, Mapping):
        start = next((each for each in _starts(old) if each in names), None)
        new, rest = (old, "") if start is None else (names[start], old[len(start) :])
    else:
        new, rest = names(old), ""
    if not isinstance(new, str | None):
        raise TypeError(f'names must give a name or None, but gave {new!r} for "{old}".')
    return None if new is None else new + rest if new else rest[1:]

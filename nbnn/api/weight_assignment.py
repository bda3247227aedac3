"""Sets parameters from the arrays of a file or a dict, with the categories and names that those were trained on."""

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nbnn.errors import DataError, NbnnError, ShapeError
from nbnn.formats.mxnet.checkpoint import bare_names, is_checkpoint
from nbnn.formats.torch.module_match import has_torch_norms, may_be_from_torch
from nbnn.formats.weights.array_orders import Origin, Reordering, reorderings
from nbnn.formats.weights.data_note import DataNote, refuse_to_strand, restore_names, settings_to_restore
from nbnn.formats.weights.noted_arrays import note_in
from nbnn.formats.weights.preview import Names as Names
from nbnn.formats.weights.preview import Preview, preview_of
from nbnn.graph.shapes import Shape
from nbnn.layers.table.lookups import Lookup
from nbnn.network.array_match import listed, match_arrays
from nbnn.network.copies import clone_network
from nbnn.network.edits import edit
from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.torch_tensors import is_from_torch

Settings = Mapping[Layer, Mapping[str, Any]]

_PAIRING = (
    "Import the module with nbnn.from_torch, name the layers as PyTorch does, or pair them with "
    'names={"their.layer": "my_layer"}.'
)

_log = logging.getLogger("nbnn")


class _Plan(NamedTuple):
    preview: Preview
    targets: dict[str, str]
    """The name under which to set each array that is not ignored."""
    shapes: dict[str, Shape | None]
    """Of the network's parameters, once it has the `settings`."""
    settings: Settings
    reorderings: dict[str, Reordering]


def preview_shapes(network: Network, stored: Mapping[str, Shape], names: Names) -> Preview:
    return _plan(network, stored, names, DataNote.decoded(note_in(stored)), Origin(is_file=True)).preview


def set_arrays(
    network: Network, arrays: Mapping[str, Any], partial: bool, names: Names, *, from_file: bool = False
) -> None:
    """Set the parameters from arrays whose names may be another library's, or change nothing."""
    shapes, note = {name: tuple(np.shape(array)) for name, array in arrays.items()}, DataNote.decoded(note_in(arrays))
    plan = _plan(network, shapes, names, note, _origin(arrays, from_file))
    preview = plan.preview
    kept = preview.passed_over if partial else []
    plan = plan._replace(targets={theirs: mine for theirs, mine in plan.targets.items() if mine not in kept})
    try:
        _carry_out(network, plan, arrays, note, partial)
    except ShapeError as error:
        if preview.obstacle:
            raise
        if preview.passed_over and preview.fits_in_part:
            what = "those that match" if preview.resized else "all but the head"
            error.args = (f"{error}\nTo load {what}, pass partial=True.",)
        elif preview.missing and preview.unused and may_be_from_torch(arrays):
            error.args = (f"{error}\n{_PAIRING}",)
        raise
    if preview.renamed and not has_torch_norms(arrays):
        _log.warning("Matched by other names: %s", listed([f"{old} -> {new}" for old, new in preview.renamed.items()]))
    if kept or (preview.renamed and preview.missing and preview.unused):
        _log.warning("Not loaded: %s", listed(preview.missing + kept))
    for warning in preview.warnings:
        _log.warning("%s", warning)


def set_dict(network: Network, params: Mapping[str, Any], partial: bool, names: Names) -> None:
    """Names that are not PyTorch's are the user's own, so one that only resembles a parameter's is not matched."""
    if not (isinstance(params, Mapping) and all(isinstance(name, str) for name in params)):
        Network.set_params(network, params, partial=partial)
        return
    from_file, params = is_checkpoint(params), bare_names(params, "The dict")
    if names is not None or may_be_from_torch(params.keys() - network.parameter_shapes().keys()):
        set_arrays(network, params, partial, names, from_file=from_file)
    else:
        set_paired(network, params, {name: name for name in params}, partial, from_file=from_file)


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
    plan = _with_note(network, lambda _: (Preview([], {}, [], [], {}), targets), note, _origin(arrays, from_file))
    if is_bound and plan.settings:
        raise DataError(
            f"The weights were trained with other categories than these layers have: {listed(plan.preview.restored)}.\n"
            "Load them into the model, which takes the categories too, and then make the Module."
        )
    _carry_out(network, plan, arrays, note, partial)


def _origin(arrays: Mapping[str, Any], from_file: bool) -> Origin:
    return Origin(from_file, [name for name, each in arrays.items() if is_from_torch(each)])


def _carry_out(network: Network, plan: _Plan, arrays: Mapping[str, Any], note: DataNote, partial: bool) -> None:
    if plan.preview.obstacle:
        raise ShapeError(plan.preview.obstacle)
    checked = match_arrays(plan.shapes, {mine: arrays[theirs] for theirs, mine in plan.targets.items()}, partial)
    checked |= {name: reorder(checked[name]) for name, reorder in plan.reorderings.items() if name in checked}
    configure_unlisted(plan.settings)
    Network.set_params(network, checked, partial=partial)
    restore_names(network, note, {theirs: mine for theirs, mine in plan.targets.items() if mine in checked})


def configure_unlisted(settings: Settings) -> None:
    """It is part of a load, and no edit for `undo` to take back alone."""
    if settings:
        with edit.unlisted(settings), ExitStack() as stack:
            for lookup in (each for each in settings if isinstance(each, Lookup)):
                stack.enter_context(lookup.learning())
            edit.configure(settings)


def _plan(network: Network, stored: Mapping[str, Shape], names: Names, note: DataNote, origin: Origin) -> _Plan:
    return _with_note(network, lambda each: preview_of(each, stored, names), note, origin)


def _with_note(
    network: Network, match: Callable[[Network], tuple[Preview, dict[str, str]]], note: DataNote, origin: Origin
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
            refuse_to_strand(network, settings, set(targets.values()) - set(preview.passed_over))
        loaded = {theirs: mine for theirs, mine in targets.items() if mine not in preview.other_shape}
        reordered = reorderings(twin, loaded, note, origin)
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

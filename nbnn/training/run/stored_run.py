"""Turns a run into the document and the arrays of its file, and back. docs/formats.md describes them."""

from collections.abc import Mapping
from dataclasses import fields
from itertools import starmap
from typing import Any

import numpy as np

from nbnn.errors import FormatError
from nbnn.formats.weights.safetensors_writer import Stored
from nbnn.graph.dtype import FLOAT32
from nbnn.graph.node import Array
from nbnn.network.parameter import Parameter
from nbnn.training.optimizers import optimizers, schedules
from nbnn.training.optimizers.mxnet_settings import with_mxnet_defaults
from nbnn.training.run import callbacks, first_version_history
from nbnn.training.run.changes import Change, ChangeLog, checked_plan
from nbnn.training.run.prepared_run import Past
from nbnn.training.run.record import Measurements, Record
from nbnn.training.run.run_code import public_name
from nbnn.training.settings import MOST_STEPS, checked_count
from nbnn.training.slots import Slot
from nbnn.training.step.checkpoints import Checkpoint
from nbnn.training.step.recipe import Recipe
from nbnn.training.step.timetable import TRAINING, VALIDATION, Pass, Timetable

Document = dict[str, Any]

CODE = {"class": None}
"""Stands for a function, or an object of a class of the user's. Those are code, which a file never holds."""

_HISTORY_TYPES = {"rows": FLOAT32, "earlier_losses": FLOAT32, "earlier_epochs": np.dtype(np.float64)}
_MODULES = {"optimizers": optimizers, "schedules": schedules, "callbacks": callbacks}


class NeedsCode(Exception):
    """The value cannot be made from the file alone."""


def encoded(value: Any) -> Any:
    """An argument of `fit`, as JSON data."""
    if name := public_name(value):
        return {"class": name, "settings": {each.name: encoded(getattr(value, each.name)) for each in fields(value)}}
    if isinstance(value, Mapping):
        return {"by_name": {key: encoded(each) for key, each in value.items()}}
    if isinstance(value, list | tuple):
        return [encoded(each) for each in value]
    value = value.item() if isinstance(value, np.generic) else value
    return value if value is None or isinstance(value, str | int | float) else CODE


def decoded(value: Any) -> Any:
    if isinstance(value, list):
        return [decoded(each) for each in value]
    if not isinstance(value, Mapping):
        return value
    if "by_name" in value:
        return {key: decoded(each) for key, each in value["by_name"].items()}
    if value["class"] is None:
        raise NeedsCode
    module, _, name = value["class"].partition(".")
    if module not in _MODULES or name not in _MODULES[module].__all__:
        raise FormatError(f"it names the class {value['class']!r}, which this nbnn does not have.")
    settings = {key: decoded(each) for key, each in value["settings"].items()}
    # Files of version 1 do not say whose formulas an optimizer has: they were MXNet's.
    return getattr(_MODULES[module], name)(**with_mxnet_defaults(settings) if module == "optimizers" else settings)


class StateKeys:
    """The names that a network's weights and a step's slots have in the file."""

    def __init__(self, named: Mapping[str, Parameter], recipe: Recipe) -> None:
        keys = {parameter: key for key, parameter in named.items()}
        self._weights = {f"weights/{key}": Slot("weights", parameter) for parameter, key in keys.items()}
        self._slots = {
            f"slots/{slot.name}" if slot.parameter is None else f"{slot.name}/{keys[slot.parameter]}": slot
            for slot in recipe.step.slots
        }
        self._parameters = list(keys)

    def arrays_of(self, checkpoint: Checkpoint, prefix: str) -> dict[str, Stored]:
        """Each is fetched only when it is written, since the checkpoint may lie on disk."""

        def stored(parameter: Parameter | None, arrays: Any, place: Parameter | int) -> Stored:
            if parameter is None:
                return Stored.of(arrays[place])
            return Stored(parameter.shape, parameter.dtype, lambda: parameter.to_public(arrays[place], may_share=True))

        values, slots = checkpoint.values, checkpoint.slots or ()
        places: list[tuple[Any, Parameter | int]] = [(values, each) for each in self._parameters]
        places += [(slots, place) for place in range(len(slots))]
        listed = zip((self._weights | self._slots).items(), places, strict=False)
        return {prefix + key: stored(slot.parameter, *place) for (key, slot), place in listed}

    def checkpoint_from(self, described: Document, arrays: Mapping[str, Array], prefix: str) -> Checkpoint:
        def read(key: str, slot: Slot) -> Array:
            array, wanted = arrays.get(prefix + key), slot.parameter or slot
            if array is None or (array.shape, array.dtype) != (wanted.shape, wanted.dtype):
                raise FormatError(f'it has no "{prefix}{key}" of the shape {wanted.shape}, which the model needs.')
            return array if slot.parameter is None else slot.parameter.from_public(array)

        values = dict(zip(self._parameters, starmap(read, self._weights.items()), strict=True))
        slots = list(starmap(read, self._slots.items())) if described["has_optimizer_state"] else None
        return Checkpoint(checked_count("step", described["step"], least=0), values, slots, bool(described["is_jump"]))


def write_past(past: Past, keys: StateKeys) -> tuple[Document, dict[str, Stored]]:
    record, log, timetable = past.record, past.log, past.record.timetable
    contents = record.contents()._asdict()
    arrays = {
        f"history/{name}": Stored.of(np.frombuffer(contents[name], dtype)) for name, dtype in _HISTORY_TYPES.items()
    }
    for place, checkpoint in enumerate(past.checkpoints):
        arrays |= keys.arrays_of(checkpoint, f"checkpoint{place}/")
    document = {
        "measures": record.names,
        "total_steps": timetable.steps,
        "shift": timetable.shift,
        "validation_batch_size": timetable.validation.size,
        "first_step": past.first_step,
        "epochs_called_back": past.epochs_called_back,
        "hyperparameters": dict(log.first),
        "plan": [(step, settings) for step, settings in log.plan.items() if settings],
        "inherited_changes": log.inherited,
        "changes": log.made,
        "checkpoints": [
            {"step": each.step, "is_jump": each.is_jump, "has_optimizer_state": each.slots is not None}
            for each in past.checkpoints
        ],
    }
    if timetable.is_streamed:
        document["source"] = [timetable.training.batches, timetable.is_counted, timetable.wanted_epochs]
    return document, arrays


def is_first_version(document: Mapping[str, Any]) -> bool:
    return "first_rate" in document


def read_past(document: Document, arrays: Mapping[str, Array], recipe: Recipe, keys: StateKeys) -> Past:
    if document["measures"] != recipe.step.measures.names:
        raise FormatError(f"it measured {document['measures']}, but these arguments give {recipe.step.measures.names}.")
    size = checked_count("validation_batch_size", document["validation_batch_size"])
    usual = recipe.timetable(None, None)
    passes = (usual.training, Pass(VALIDATION, usual.validation.rows, size))
    timetable = Timetable(*passes, checked_count("total_steps", document["total_steps"]), int(document["shift"]))
    if usual.is_streamed:
        batches, is_counted, wanted = document["source"]
        training, wanted = (
            Pass(TRAINING, checked_count("source", batches), 1),
            wanted and checked_count("epochs", wanted),
        )
        timetable = Timetable(training, passes[1], timetable.steps, 0, True, bool(is_counted), wanted)
    history = {name: arrays[f"history/{name}"] for name in _HISTORY_TYPES}
    if is_first_version(document):
        start = len(history["earlier_epochs"]) // (1 + 2 * len(recipe.step.measures.names)) * timetable.period
        history["rows"] = first_version_history.rearranged(history["rows"], recipe, timetable, start)
    contents = Measurements(**{name: each.tobytes() for name, each in history.items()})
    record, described = Record(recipe.step.measures, timetable, contents), enumerate(document["checkpoints"])
    checkpoints = [keys.checkpoint_from(each, arrays, f"checkpoint{place}/") for place, each in described]
    if record.step != checkpoints[-1].step or record.position > timetable.end:
        raise FormatError(f"its state is that of step {checkpoints[-1].step:,}, but its history is not.")
    first_step = checked_count("first_step", document["first_step"], least=0)
    inherited, made = ([Change(*each) for each in document[key]] for key in ("inherited_changes", "changes"))
    stored = {"learning_rate": document["first_rate"]} if is_first_version(document) else document["hyperparameters"]
    first = {name: float(stored[name]) for name in recipe.step.hyperparameters}
    for change in (*inherited, *made):
        change.settings.update({name: float(change.settings[name]) for name in change.settings.keys() & first})
    plan = {step: checked_plan({step: each}, first, first_step, MOST_STEPS)[step] for step, each in document["plan"]}
    if document.get("state") == "stopped":
        plan.get(record.step, {}).pop("stop", None)  # It has been done, and would end the resumed run at once.
    log = ChangeLog(first, plan, inherited, made).until(record.step)
    return Past(record, log, checkpoints, first_step, int(document["epochs_called_back"]))

"""Several runs side by side: what differs between them, and which went on from which."""

import hashlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from nbnn.api.run import Run
from nbnn.api.text_tables import as_text
from nbnn.data.dataset import Checksum, Dataset
from nbnn.display import Displayable
from nbnn.training.optimizers.updates import FOLLOW_SCHEDULE

_MOST_KINDS_LISTED = 8
_TROUBLES = {
    "diverged": "diverged",
    "blown_up": "blown up",
    "no_better": "no better than a guess",
    "stalled": "not learning",
    "overfitted": "overfitted",
}


class Comparison(Displayable):
    """It never waits: all that it tells is as of now."""

    def __init__(self, runs: tuple[Run, ...]) -> None:
        self.runs = runs

    @property
    def differences(self) -> dict[str, list[Any]]:
        """For each setting that is not the same in all runs, its value in each. None is for one that lacks it."""
        settings = [_settings_of(run) | data for run, data in zip(self.runs, self._data, strict=True)]
        # Layer by layer only between models of one structure, or one added layer would make all the rest differ.
        if len({each["model"] for each in settings}) == 1:
            settings = [each | _layer_settings_of(run) for each, run in zip(settings, self.runs, strict=True)]
        names = dict.fromkeys(name for each in settings for name in each)
        table = {name: [each.get(name) for each in settings] for name in names}
        return {name: values for name, values in table.items() if any(value != values[0] for value in values)}

    @cached_property
    def _data(self) -> list[dict[str, str | None]]:
        runs = [(run._loop.recipe, run._controller.lineage) for run in self.runs]
        training = _described([(recipe.training, lineage.data) for recipe, lineage in runs])
        validation = _described([(recipe.validation, lineage.validation_data) for recipe, lineage in runs])
        return [
            {"data": data, "validation_data": held_out} for data, held_out in zip(training, validation, strict=True)
        ]

    @property
    def offsets(self) -> list[int]:
        """For each run, the step at which its curve starts: after those of the runs that it continued."""
        return [run._controller.lineage.offset for run in self.runs]

    @property
    def continues(self) -> list[Run | None]:
        """For each run, the one whose final weights it started from, if something still refers to that."""
        accounts = (run._controller.lineage.continued for run in self.runs)
        return [None if each is None else cast(Run | None, each.run()) for each in accounts]

    @property
    def names(self) -> list[str]:
        """Those of the runs, numbered where several are alike."""
        given = [run.name for run in self.runs]
        numbered = (f"{name} ({given[:place].count(name) + 1})" for place, name in enumerate(given))
        return [name if given.count(name) == 1 else other for name, other in zip(given, numbered, strict=True)]

    @property
    def results(self) -> dict[str, list[Any]]:
        """For each run, its state and step, and the measures of the last epoch that led to its weights."""
        rows: dict[str, list[Any]] = {"state": list(map(_state_of, self.runs)), "step": [r.step for r in self.runs]}
        if any(restored := [run.weights_step if run.weights_step != run.step else None for run in self.runs]):
            rows["weights of step"] = restored
        latest = [
            (run._loop.record if step is None else run._loop.record.until(step)).latest()
            for run, step in zip(self.runs, restored, strict=True)
        ]
        return rows | {name: [each.get(name) for each in latest] for each in latest for name in each}

    def _in_words(self) -> dict[str, list[str | None]]:
        """The differences, as people read them. The defaults of optimizers go without saying."""
        optimizers = [run.optimizer for run in self.runs if is_dataclass(run.optimizer)]
        chosen = {x.name for each in optimizers for x in fields(each) if getattr(each, x.name) != x.default}
        usual = {x.name for each in optimizers for x in fields(each)} - chosen - {"learning_rate"}
        return {
            "later rates" if name == "rate_changes" else name: [_worded(each, name) for each in values]
            for name, values in self.differences.items()
            if name not in usual
        }

    def __repr__(self) -> str:
        rows: dict[str, list[Any]] = {"": self.names, **self.results}
        names = dict(zip(self.runs, self.names, strict=True))
        if any(continued := self.continues):
            rows["continues"] = [each and names.get(each, each.name) for each in continued]
        return as_text([[name, *values] for name, values in (rows | self._in_words()).items()])


def compare(*runs: Run) -> Comparison:
    """Overlay the curves of runs, with a table of what differs between them."""
    listed = tuple(runs[0]) if len(runs) == 1 and isinstance(runs[0], list | tuple) else runs
    if not listed or not all(isinstance(run, Run) for run in listed):
        raise TypeError(f"compare takes one or more runs, as fit returns them, but got {runs!r}.")
    return Comparison(listed)


def _state_of(run: Run) -> str:
    if (verdict := run.verdict()) is None or verdict.kind not in _TROUBLES:
        return run.state
    return f"{run.state}, {_TROUBLES[verdict.kind]}"


def _worded(value: Any, name: str = "") -> str | None:
    if value is None:
        return None
    if isinstance(value, float) and float(f"{value:g}") == value:
        return f"{value:g}"
    if name == "rate_changes":
        return "; ".join(f"{rate:g} from step {step:,}" for step, rate in value.items())
    if isinstance(value, Mapping):
        return "; ".join(f"{key}: {_worded(each)}" for key, each in value.items())
    return ", ".join(str(_worded(each)) for each in value) if isinstance(value, tuple) else str(value)


def _settings_of(run: Run) -> dict[str, Any]:
    recipe, lineage, log = run._loop.recipe, run._controller.lineage, run._loop.log
    kinds = [kind for kind, _ in lineage.layers.values() if kind not in ("Input", "InputLayer")]
    named = run.optimizer if isinstance(run.optimizer, dict) else {"": run.optimizer} if run.optimizer else {}
    optimizer = {
        f"{name}.{setting}".lstrip("."): plain(value)
        for name, each in named.items()
        for setting, value in [("optimizer", type(each)), *((x.name, getattr(each, x.name)) for x in fields(each))]
    }
    optimizer |= {name: value for name, value in log.first.items() if value != FOLLOW_SCHEDULE}
    steered = [each for each in log.made if "learning_rate" in each.settings]
    return {
        "model": ", ".join(kinds) if len(kinds) <= _MOST_KINDS_LISTED else f"{len(kinds)} layers, {_tag(kinds)}",
        "parameters": sum(parameter.node.size for parameter in run._controller.used if parameter.kind != "private"),
        **{name: plain(each) for name, each in recipe.step.arguments.items() if name not in ("metrics", "optimizer")},
        **optimizer,
        "rate_changes": {each.step: each.settings["learning_rate"] for each in steered} or None,
        "batch_size": recipe.batch_size,
        "steps": run.total_steps,
        "forked_at": lineage.forked_at,
        "seed": recipe.seed,
        "model_seed": recipe.objective.network.seed,
        "validation_split": recipe.split and recipe.split.share,
        "shuffle": None if recipe.shuffle else False,
        "precision": recipe.precision,
        "early_stopping": plain(run.early_stopping),
        "device": run._loop.placement.name,
    }


def _described(sets: list[tuple[Dataset, Checksum | None]]) -> list[str | None]:
    """Data on disk is read whole only where a sample cannot tell two apart."""

    def tag(data: Dataset, checksum: Checksum) -> str:
        has_twin = any(other.arrays is not data.arrays for other, its_own in sets if its_own == checksum)
        return data.fingerprint() if has_twin and not checksum.is_whole else checksum.value

    return [each and f"{len(data.arrays[0]):,} rows, {tag(data, each)[:6]}" for data, each in sets]


def _layer_settings_of(run: Run) -> dict[str, Any]:
    layers = run._controller.lineage.layers.items()
    return {f"{name}.{key}": plain(value) for name, (_, settings) in layers for key, value in settings.items()}


def plain(value: Any) -> Any:
    """Numbers and text, which compare by what they say."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return tuple(map(plain, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.item() if not value.ndim else f"array {value.shape}, {_tag(value.tobytes())}"
    return getattr(value, "__name__", None) or repr(value)


def _tag(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:6]

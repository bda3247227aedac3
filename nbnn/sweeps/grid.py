"""Turns a grid into the settings of each trial, and tells whose argument each setting is."""

import difflib
import inspect
import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from nbnn.api.model import Model
from nbnn.training.optimizers import optimizers

Settings = dict[str, Any]

MOST_TRIALS = 100_000
_THE_SWEEPS_OWN = ("x", "y", "validation_split", "validation_data", "shuffle", "name", "client")


def settings_in(grid: Any, most: int | None, seed: int) -> list[Settings]:
    """Every combination, with the last key changing fastest; or else `most` of them, drawn without repeats."""
    draws = random.Random(seed)
    if isinstance(grid, list | tuple) and all(isinstance(each, Mapping) for each in grid):
        _require_any(grid)
        return [dict(grid[place]) for place in _places(len(grid), most, draws)]
    if not isinstance(grid, Mapping):
        raise TypeError(
            f'A grid is a dict of lists, such as {{"units": [16, 64]}}, or a list of dicts, but got {grid!r}.'
        )
    _require_any(grid)
    distributions = {key: values for key, values in grid.items() if hasattr(values, "rvs")}
    lists = {key: _listed(key, values) for key, values in grid.items() if key not in distributions}
    count = math.prod(map(len, lists.values()))
    if not distributions:
        return [_combination(lists, place) for place in _places(count, most, draws)]
    if most is None:
        raise ValueError(f'"{next(iter(distributions))}" is a distribution. Say how often to draw, with max_trials=.')
    generator, trials = np.random.default_rng(seed), []
    for _ in range(most):
        drawn = {key: np.asarray(each.rvs(random_state=generator)).tolist() for key, each in distributions.items()}
        trials.append(dict.fromkeys(grid) | _combination(lists, draws.randrange(count)) | drawn)
    return trials


def _require_any(grid: Any) -> None:
    if not grid:
        raise ValueError('The grid is empty. Give settings to try, such as {"learning_rate": [0.01, 0.001]}.')


def _listed(key: str, values: Any) -> Sequence[Any]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, list | tuple | range):
        raise TypeError(f'The grid needs a list of values for "{key}", even of one, but has {values!r}.')
    if not values:
        raise ValueError(f'The grid has no values for "{key}", so it is empty.')
    return values


def _places(count: int, most: int | None, draws: random.Random) -> Sequence[int]:
    if min(count, most or count) > MOST_TRIALS:
        raise ValueError(f"The grid has {count:,} combinations. Draw {MOST_TRIALS:,} at most, with max_trials=.")
    if most is None or most >= count:
        return range(count)
    # random.sample takes no range beyond a machine word.
    drawn: set[int] = set()
    while len(drawn) < most:
        drawn.add(draws.randrange(count))
    return sorted(drawn)


def _combination(lists: Mapping[str, Sequence[Any]], place: int) -> Settings:
    chosen = dict.fromkeys(lists)
    for key in reversed(chosen):
        place, index = divmod(place, len(lists[key]))
        chosen[key] = lists[key][index]
    return chosen


class Arguments(NamedTuple):
    """Those of one trial."""

    build: Settings
    fit: Settings
    optimizer: Settings

    def of_fit(self, model: Model) -> Settings:
        if not self.optimizer:
            return dict(self.fit)
        optimizer = optimizers.get(self.fit.get("optimizer", model._compiled[0]))
        if unknown := self.optimizer.keys() - {each.name for each in fields(optimizer)}:
            raise TypeError(f'The model was compiled with {type(optimizer).__name__}, which has no "{min(unknown)}".')
        return self.fit | {"optimizer": optimizer._with(**self.optimizer)}


def routed(build: Callable[..., Any], trials: Sequence[Settings], common: Settings) -> list[Arguments]:
    """A key goes to `build` if that names it, else to `fit` or its optimizer, else into the `**` of `build`."""
    signature = inspect.signature(build)
    of_build = _keywords(signature)
    of_fit = [name for name in _keywords(inspect.signature(Model.fit)) if name != "self"]
    takes_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())

    def route(settings: Settings) -> Arguments:
        to_build = {key: value for key, value in settings.items() if key in of_build}
        rest = common | {key: value for key, value in settings.items() if key not in of_build}
        arguments = Arguments(to_build, {key: value for key, value in rest.items() if key in of_fit}, {})
        of_optimizer = _optimizer_settings(arguments.fit)
        for key, value in rest.items():
            if key in _THE_SWEEPS_OWN and key in settings:
                raise ValueError(f'"{key}" is the same for all trials. Give it to sweep, and not in the grid.')
            if key in of_fit:
                continue
            if key in of_optimizer:
                arguments.optimizer[key] = value
            elif key in settings and takes_any:
                to_build[key] = value
            else:
                raise TypeError(_unknown(key, of_build, of_fit, of_optimizer))
        try:
            signature.bind(**to_build)
        except TypeError as error:
            raise TypeError(f"build cannot be called with the settings {settings}: {error}.") from None
        return arguments

    return [route(settings) for settings in trials]


def require_one_loss(trials: Sequence[Settings]) -> None:
    for key in ("loss", "loss_weights"):
        if any(each.get(key) != trials[0].get(key) for each in trials):
            raise ValueError(
                f'The trials differ in "{key}", so their losses cannot be compared.\n'
                'Rank them by a metric, such as metrics=["mae"], monitor="val_mae".'
            )


def _keywords(signature: inspect.Signature) -> list[str]:
    parameters = signature.parameters.values()
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]


def _optimizer_settings(arguments: Settings) -> list[str]:
    """Of several optimizers, none is the one that a setting would go to."""
    optimizer = arguments.get("optimizer", "adam")
    return [] if isinstance(optimizer, dict) else [each.name for each in fields(optimizers.get(optimizer))]


def _unknown(key: Any, of_build: list[str], of_fit: list[str], of_optimizer: list[str]) -> str:
    if key in of_build:
        return f'"{key}" is an argument of build, so it belongs in the grid, as {{"{key}": [...]}}.'
    takers: dict[str, Iterable[str]] = {
        "build": of_build,
        "fit": (name for name in of_fit if name not in _THE_SWEEPS_OWN),
        "the optimizer": of_optimizer,
    }
    near = difflib.get_close_matches("learning_rate" if key == "lr" else str(key), of_build + of_fit + of_optimizer, 1)
    hint = f' Did you mean "{near[0]}"?' if near else ""
    lines = [f"  {taker} takes: {', '.join(names) or 'nothing'}" for taker, names in takers.items()]
    return "\n".join([f'Neither build nor fit nor the optimizer takes "{key}".{hint}', *lines])

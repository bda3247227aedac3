"""What `fit` leaves on a model beside its weights, as files hold it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from nbnn.formats.native.config.values import checked

if TYPE_CHECKING:
    from nbnn.api.model import Model


class Measures(NamedTuple):
    """These arguments of `fit`, which `evaluate` and `predict_classes` fall back on."""

    loss: Any = None
    metrics: Any = None
    loss_weights: Any = None


def stored(model: Model) -> dict[str, Any]:
    """A loss or metric that is a function is code, and is left out."""
    left = {"class_names": model.class_names, "columns": model.columns}
    fitted: dict[str, Any] = {key: each for key, each in left.items() if each}
    loss, metrics, loss_weights = model._measures
    if loss is not None and _without_functions(loss) == _listed(loss):
        fitted |= {"loss": loss, "metrics": _without_functions(metrics)}
        fitted |= {"loss_weights": loss_weights} if loss_weights else {}
    return fitted


def restore(model: Model, fitted: Mapping[str, Any]) -> None:
    model.class_names, model.columns = (
        {owner: _texts(names, what) for owner, names in fitted.get(key, {}).items()}
        for key, what in (("class_names", "a class name"), ("columns", "a column name"))
    )
    model._measures = Measures(*(_listed(fitted.get(name)) for name in Measures._fields))


def _listed(choice: Any, keep: Callable[[Any], bool] = lambda _: True) -> Any:
    """A loss or metrics, as `fit` takes them, with lists for tuples and only the items to keep."""
    if isinstance(choice, Mapping):
        return {output: _listed(each, keep) for output, each in choice.items()}
    if isinstance(choice, list | tuple):
        return list(filter(keep, choice))
    return choice if keep(choice) else []


def _texts(stored: Any, what: str) -> list[str]:
    return [checked(each, str, what) for each in checked(stored, tuple, f"what holds {what}")]


def _without_functions(choice: Any) -> Any:
    return _listed(choice, lambda each: not callable(each))

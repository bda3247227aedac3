"""The arguments of a model's last `fit`, in a config."""

from collections.abc import Callable, Mapping
from typing import Any

from nbnn.network.measures import Measures


def write_measures(measures: Measures) -> dict[str, Any]:
    """A function is code, and is left out. Without their loss, the other arguments mean nothing."""
    if measures.loss is None or _without_functions(measures.loss) != _listed(measures.loss):
        return {}
    given = {name: each for name, each in measures._asdict().items() if each is not None}
    return given | {"metrics": _without_functions(measures.metrics)}


def read_measures(fitted: Mapping[str, Any]) -> Measures:
    return Measures(*(_listed(fitted.get(name)) for name in Measures._fields))


def _listed(choice: Any, keep: Callable[[Any], bool] = lambda _: True) -> Any:
    """A loss or metrics, as `fit` takes them, with lists for tuples and only the items to keep."""
    if isinstance(choice, Mapping):
        return {output: _listed(each, keep) for output, each in choice.items()}
    if isinstance(choice, list | tuple):
        return list(filter(keep, choice))
    return choice if keep(choice) else []


def _without_functions(choice: Any) -> Any:
    return _listed(choice, lambda each: not callable(each))

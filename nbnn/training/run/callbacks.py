"""What `fit` takes as `callbacks` besides functions, `nbnn.callbacks`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from nbnn.training.run.loggers import MLflow, TensorBoard
from nbnn.training.settings import checked_count, checked_number

__all__ = ["EarlyStopping", "MLflow", "TensorBoard"]

Mode = Literal["auto", "min", "max"]


@dataclass(frozen=True)
class EarlyStopping:
    """Stops a run once `monitor` has not improved by more than `min_delta` for `patience` epochs.

    With `restore_best_weights`, the model gets the weights of the best epoch then, or when the run finishes.
    """

    monitor: str = "val_loss"
    min_delta: float = 0.0
    patience: int = 0
    mode: Mode = "auto"
    restore_best_weights: bool = False

    def __post_init__(self) -> None:
        checked_number("min_delta", self.min_delta)
        checked_count("patience", self.patience, least=0)


class Callbacks(NamedTuple):
    functions: tuple[Callable[[Any], object], ...] = ()
    early_stopping: EarlyStopping | None = None


def checked_callbacks(given: Any) -> Callbacks:
    listed = [given] if callable(given) or isinstance(given, EarlyStopping) else list(given or ())
    rules = [each for each in listed if isinstance(each, EarlyStopping)]
    functions = tuple(each for each in listed if not isinstance(each, EarlyStopping))
    if not all(map(callable, functions)):
        raise TypeError(f"callbacks must be functions that take the run, or EarlyStopping, but got {given!r}.")
    if rules[1:]:
        raise ValueError("A run can have one EarlyStopping. For further conditions, call run.stop() in a function.")
    return Callbacks(functions, rules[0] if rules else None)

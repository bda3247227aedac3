"""What `fit` takes as `callbacks` besides functions, `nbnn.callbacks`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from nbnn.training.run.loggers import MLflow, TensorBoard
from nbnn.training.settings import checked_count, checked_number

__all__ = ["EarlyStopping", "MLflow", "ReduceLROnPlateau", "TensorBoard"]

Mode = Literal["auto", "min", "max"]


@dataclass(frozen=True)
class EarlyStopping:
    """Stops a run once `monitor` has not improved by more than `min_delta` for `patience` epochs.

    With `restore_best_weights`, the model gets the weights of the best epoch then, or when the run finishes.
    It prints nothing, whatever `verbose` is.
    """

    monitor: str = "val_loss"
    min_delta: float = 0.0
    patience: int = 0
    mode: Mode = "auto"
    restore_best_weights: bool = False
    verbose: int = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        checked_number("min_delta", self.min_delta)
        checked_count("patience", self.patience, least=0)


@dataclass(frozen=True)
class ReduceLROnPlateau:
    """Multiplies the learning rate by `factor` once `monitor` has not improved by `min_delta` for `patience` epochs.

    It then waits for `cooldown` epochs more. Each change is in `run.changes` and on the curves, whatever `verbose` is.
    """

    monitor: str = "val_loss"
    factor: float = 0.1
    patience: int = 10
    verbose: int = 0
    mode: Mode = "auto"
    min_delta: float = 1e-4
    cooldown: int = 0
    min_lr: float = 0.0

    def __post_init__(self) -> None:
        checked_number("factor", self.factor, below=1)
        for name in ("min_delta", "min_lr"):
            checked_number(name, getattr(self, name))
        for name in ("patience", "cooldown"):
            checked_count(name, getattr(self, name), least=0)


Rule = EarlyStopping | ReduceLROnPlateau


class Callbacks(NamedTuple):
    functions: tuple[Callable[[Any], object], ...] = ()
    early_stopping: EarlyStopping | None = None
    plateau: ReduceLROnPlateau | None = None


def checked_callbacks(given: Any) -> Callbacks:
    listed = [given] if callable(given) or isinstance(given, Rule) else list(given or ())
    functions = tuple(each for each in listed if not isinstance(each, Rule))
    if not all(map(callable, functions)):
        raise TypeError(f"callbacks must be functions that take the run, or of nbnn.callbacks, but got {given!r}.")

    def only(kind: type) -> Any:
        if (rules := [each for each in listed if isinstance(each, kind)])[1:]:
            raise ValueError(f"A run can have one {kind.__name__}. For further conditions, steer it in a function.")
        return rules[0] if rules else None

    return Callbacks(functions, only(EarlyStopping), only(ReduceLROnPlateau))

"""The errors that nbnn raises."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from types import TracebackType
from typing import NamedTuple

_NOT_THE_USERS = ("nbnn", "IPython", "contextlib")


class Fix(NamedTuple):
    """A way out of a ShapeError, which shape inference has checked."""

    description: str
    code: str
    variables: Mapping[str, object]
    """The tensors, layers and models that the code names."""


class NbnnError(Exception):
    """The base of every nbnn error."""


class ShapeError(NbnnError, ValueError):
    """Shapes do not fit together. The fields let a view mark the spot without parsing the text."""

    def __init__(self, message: str, *, axis: int | Sequence[int] | None = None) -> None:
        super().__init__(message)
        self.axes = list(axis) if isinstance(axis, Sequence) else [] if axis is None else [axis]
        self.axis = self.axes[0] if self.axes else None
        self.layer: object | None = None
        self.inputs: tuple[object, ...] = ()
        self.shapes: tuple[tuple[int | None, ...], ...] = ()
        """What arrived at the layer. After a refused edit its `inputs` have their old shapes again."""
        self.find_fixes: Callable[[], list[Fix]] = list

    @cached_property
    def fixes(self) -> list[Fix]:
        """Looked for when first asked, since each is tried out."""
        return self.find_fixes()

    def _render_traceback_(self) -> list[str]:
        """For IPython. The mistake is in the user's line, and nbnn's own frames would only push that out of sight."""
        entries, entry = [], self.__traceback__
        while entry is not None:
            entries.append(entry)
            entry = entry.tb_next
        users = None
        for each in reversed(entries):
            if str(each.tb_frame.f_globals.get("__name__")).partition(".")[0] not in _NOT_THE_USERS:
                users = TracebackType(users, each.tb_frame, each.tb_lasti, each.tb_lineno)
        formatter = sys.modules["IPython"].get_ipython().InteractiveTB
        return list(formatter.structured_traceback(type(self), type(self)(str(self)), users, tb_offset=0))


class LayerError(NbnnError, AttributeError, TypeError):
    """A layer is written, or changed, in a way that would have no effect or only a partial one."""


class DataError(NbnnError, ValueError):
    """Inputs, targets or labels cannot be used as they are."""


class FormatError(NbnnError, ValueError):
    """A file is damaged, is of another kind, or does not fit the model."""


class DeviceError(NbnnError, RuntimeError):
    """The device that was asked for is missing, broken or out of memory."""


class TrainingError(NbnnError, RuntimeError):
    """A run failed, or was asked for something that it cannot do in its present state."""


class WorkerError(TrainingError):
    """A cluster cannot train: a worker has died or hangs, the client is closed, or the workers cannot exchange sums."""


class DivergenceError(TrainingError):
    """The loss or the weights of a run stopped being finite."""

    def __init__(self, problem: str, advice: str) -> None:
        super().__init__(f"{problem}. {advice}")
        self.problem = problem

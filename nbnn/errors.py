"""The errors that nbnn raises."""


class NbnnError(Exception):
    """The base of every nbnn error."""


class ShapeError(NbnnError, ValueError):
    """Shapes do not fit together. The fields let a view mark the spot without parsing the text."""

    def __init__(self, message: str, *, axis: int | None = None) -> None:
        super().__init__(message)
        self.axis = axis
        self.layer: object | None = None
        self.inputs: tuple[object, ...] = ()


class DataError(NbnnError, ValueError):
    """Inputs, targets or labels cannot be used as they are."""


class FormatError(NbnnError, ValueError):
    """A file is damaged, is of another kind, or does not fit the model."""


class DeviceError(NbnnError, RuntimeError):
    """The device that was asked for is missing, broken or out of memory."""


class TrainingError(NbnnError, RuntimeError):
    """A run failed, or was asked for something that it cannot do in its present state."""

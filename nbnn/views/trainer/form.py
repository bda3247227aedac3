"""The form itself, apart from its widget: from what was typed to a call of `fit`."""

from inspect import signature
from typing import Any, cast

import numpy as np

from nbnn.api.model import Model
from nbnn.api.run import Run
from nbnn.data import frames
from nbnn.display import Displayable
from nbnn.events import Signal
from nbnn.formats.native.python_source import Speller, Unspellable
from nbnn.network.layer import one_or_list
from nbnn.network.tensor import Tensor
from nbnn.training.objective import losses
from nbnn.training.objective.objective import output_facts
from nbnn.training.optimizers import optimizers
from nbnn.views.messages import FormChoices, FormFields
from nbnn.views.parsing import parsed, typed_count, typed_rate
from nbnn.views.run.still import run_still
from nbnn.views.still import Still
from nbnn.views.wording import variable_name

_NOT_PASSED_ON = ("self", "x", "y", "steps")


class TrainerForm(Displayable):
    """What `model.trainer(x, y)` returns. After Start, `run` is the latest run and `code` the call that began it."""

    def __init__(self, model: Model, x: Any, y: Any) -> None:
        self.model, self._x, self._y = model, x, y
        self.run: Run | None = None
        self.code = ""
        self._others: dict[str, Any] = {}
        self.started = Signal()
        rates = {name: cast(float, kind().learning_rate) for name, kind in optimizers.BY_NAME.items()}
        likely = _likely_losses(model, y)
        is_unclear = (
            all(each.has_shape for each in (*model.inputs, *model.outputs)) and None in output_facts(model).holds_logits
        )
        offered = list(dict.fromkeys([*(losses.BY_NAME if is_unclear else losses.NAMES), likely]))
        self.choices = FormChoices(title=f"Train {model.name}", losses=offered, optimizers=rates)
        self.fields = FormFields(
            loss=likely,
            optimizer="adam",
            learning_rate=str(rates["adam"]),
            batch_size="32",
            epochs="10",
            validation_split="0.1",
        )

    def pass_on(self, arguments: dict[str, Any]) -> None:
        """Further arguments of `fit`, for which the form has no field."""
        allowed = [name for name in signature(Model.fit).parameters if name not in (*self.fields, *_NOT_PASSED_ON)]
        if wrong := [name for name in arguments if name not in allowed]:
            raise TypeError(f"trainer cannot pass {wrong[0]!r} on to fit. It takes: {', '.join(allowed)}.")
        self._others = arguments
        if arguments.get("validation_data") is not None:
            self.fields["validation_split"] = "0"

    def start(self, fields: FormFields) -> Run:
        rate = typed_rate(fields["learning_rate"])
        optimizer = type(optimizers.get(fields["optimizer"]))(rate)
        numbers: dict[str, Any] = {
            "batch_size": typed_count(fields["batch_size"], "The batch size"),
            "epochs": typed_count(fields["epochs"], "Epochs"),
            "validation_split": parsed(
                fields["validation_split"] or "0", float, "The validation share must be a number"
            ),
        }
        loss = one_or_list(fields["loss"].split(", "))
        self.run = self.model.fit(self._x, self._y, loss=loss, optimizer=optimizer, **numbers, **self._others)
        arguments = [
            _data_code(self._x, "x"),
            _data_code(self._y, "y"),
            f"loss={Speller().value(loss)}",
            f"optimizer=nbnn.optimizers.{type(optimizer).__name__}({rate})",
            *(f"{name}={value}" for name, value in numbers.items()),
            *(f"{name}={_argument_code(value, name)}" for name, value in self._others.items()),
        ]
        self.fields, self.code = fields, f"run = {variable_name(self.model, 'model')}.fit({', '.join(arguments)})"
        self.started.emit()
        return self.run

    def still(self) -> Still:
        return Still(repr(self)) if self.run is None else run_still(self.run)

    def __repr__(self) -> str:
        return f'<Form that trains "{self.model.name}". It needs a live notebook; elsewhere, call fit.>'


def _data_code(data: Any, default: str) -> str:
    """The list or dict of a model with several inputs or outputs is often written in the call, and has no name."""
    parts = data.values() if isinstance(data, dict) else data if isinstance(data, list | tuple) else ()
    if variable_name(data, "") or not parts or not all(variable_name(each, "") for each in parts):
        return variable_name(data, default)
    names = {id(each): variable_name(each, "") for each in parts}
    return Speller(lambda value: names.get(id(value))).value(data)


def _argument_code(value: Any, name: str) -> str:
    """Data and functions go by the names of their variables."""

    def named(each: Any) -> str | None:
        return (
            variable_name(each, name)
            if callable(each) or isinstance(each, np.ndarray) or frames.is_table(each)
            else None
        )

    try:
        return Speller(named).value(value)
    except Unspellable:
        return variable_name(value, name)


def _likely_losses(model: Model, y: Any) -> str:
    """One name, or one for each output where they differ."""
    outputs = model.outputs
    if isinstance(y, dict) or (outputs[1:] and frames.is_frame(y)):
        y = [y.get(model.wiring.names[output.layer]) for output in outputs]
    elif len(outputs) == 1:
        y = [y]
    if not isinstance(y, list | tuple) or len(y) != len(outputs) or not outputs:
        return "mse"
    names = list(map(_likely_loss, outputs, y))
    return ", ".join(names if len(set(names)) > 1 else names[:1])


def _likely_loss(output: Tensor, y: Any) -> str:
    """Only the form's first choice. `fit` checks whether the loss suits the targets."""
    if not hasattr(y, "__len__"):
        return "mse"
    try:
        sample = np.asarray(y[:1000])
    except (TypeError, ValueError, KeyError):
        return "mse"
    shape = output.shape
    width = shape[-1] if len(shape) > 1 else 1
    is_text = sample.dtype.kind in "USO"
    is_binary = not is_text and np.isin(sample, (0, 1)).all()
    if width == 1:
        return "binary_cross_entropy" if is_text or is_binary else "mse"
    if sample.ndim < len(shape) or sample.shape[-1] == 1:
        return "cross_entropy"
    if is_binary:
        return "cross_entropy" if (sample.sum(axis=-1) == 1).all() else "binary_cross_entropy"
    return "mse"

"""The form itself, apart from its widget: from what was typed to a call of `fit`."""

from collections.abc import Callable
from contextlib import suppress
from inspect import signature
from typing import Any, cast

from nbnn.api.likely_losses import likely_losses
from nbnn.api.model import Model
from nbnn.api.rate_search import RateSearch
from nbnn.api.run import Run
from nbnn.display import Displayable
from nbnn.events import Signal
from nbnn.formats.native.python_source import Speller, Unspellable
from nbnn.graph.node import Array
from nbnn.network.layer import one_or_list
from nbnn.offers.code import UNKNOWN, offered
from nbnn.offers.expressions import as_written, written_arguments
from nbnn.offers.names import is_literal
from nbnn.training.objective import losses
from nbnn.training.objective.objective import output_facts
from nbnn.training.optimizers import optimizers
from nbnn.training.run.states import ACTIVE
from nbnn.views.comparison.family import family_still
from nbnn.views.messages import FormChoices, FormFields
from nbnn.views.parsing import parsed, typed_count, typed_rate
from nbnn.views.still import Still
from nbnn.views.trainer.starting_weights import StartingWeights

_NOT_PASSED_ON = ("self", "x", "y", "steps")
_MOST_SPELLED_OUT = 10
_NUMBERS: dict[str, Callable[[str], float]] = {
    "learning_rate": typed_rate,
    "batch_size": lambda text: typed_count(text, "The batch size"),
    "epochs": lambda text: typed_count(text, "Epochs"),
    "validation_split": lambda text: parsed(text or "0", float, "The validation share must be a number"),
}


class TrainerForm(Displayable):
    """What `model.trainer(x, y)` returns. Each Start adds a try to `runs`. `run` is the latest, and `code` its call."""

    def __init__(self, model: Model, x: Any, y: Any) -> None:
        self.model, self.x, self.y = model, x, y
        self.run: Run | None = None
        self.runs: list[Run] = []
        self.code = ""
        self.arguments: dict[str, Any] = {}
        """Further arguments of `fit`, for which the form has no field."""
        self.started = Signal()
        self.weights = StartingWeights(model, self.runs)
        self._judged: Run | None = None
        self._written, self._calls = written_arguments(), list[str]()
        rates = {name: cast(float, kind().learning_rate) for name, kind in optimizers.BY_NAME.items()}
        likely = ", ".join(likely_losses(model, y))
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
            weights="fresh",
        )
        self.notice_weights()

    @property
    def earlier_params(self) -> dict[str, Array]:
        """The weights that the model was given outside the form, before the tries that followed."""
        return self.weights.earlier or self.model.get_params()

    def pass_on(self, arguments: dict[str, Any]) -> None:
        allowed = [name for name in signature(Model.fit).parameters if name not in (*self.fields, *_NOT_PASSED_ON)]
        if wrong := [name for name in arguments if name not in allowed]:
            raise TypeError(f"trainer cannot pass {wrong[0]!r} on to fit. It takes: {', '.join(allowed)}.")
        self.arguments = arguments
        if arguments.get("validation_data") is not None:
            self.fields["validation_split"] = "0"

    def notice_weights(self) -> None:
        """Once a cell has trained or loaded the model, Start goes on from there unless the user chooses again."""
        if self.weights.have_come_from_outside():
            self.fields = self.fields | {"weights": "present"}

    def leave_broken_weights(self) -> bool:
        """Once a try has ended badly, Start no longer goes on from it. Returns whether the choice has changed."""
        if (run := self.run) is None or run is self._judged or run.state in ACTIVE:
            return False
        self._judged, verdict = run, run.verdict()
        if self.fields["weights"] != "present" or not (run.state == "failed" or (verdict and verdict.is_broken)):
            return False
        self.fields = self.fields | {"weights": "earlier" if self.weights.earlier else "fresh"}
        return True

    def start(self, fields: FormFields) -> Run:
        """A try that is still active is stopped, unless the new one goes on from it."""
        arguments, code = self._fit_arguments(fields), self.code_for(fields)
        with self.weights.set_to(fields["weights"]), as_written(self._written):
            self.run = self.model.fit(self.x, self.y, **arguments)
        self.runs.append(self.run)
        self._calls.append(code)
        self.fields, self.code = fields, code
        self.started.emit()
        return self.run

    def find_rate(self, fields: FormFields) -> RateSearch:
        """For the weights that Start would begin from. Whatever is typed as the rate does not matter."""
        arguments = self._fit_arguments(fields | {"learning_rate": "1"})
        return self.weights.copy_with(fields["weights"]).find_learning_rate(self.x, self.y, **arguments)

    def code_for(self, fields: FormFields) -> str:
        """What Start does. A field that holds no number yet is a placeholder."""
        speller, numbers = Speller(), dict(zip(_NUMBERS, _NUMBERS, strict=True))
        for name, parse in _NUMBERS.items():
            with suppress(ValueError):
                numbers[name] = speller.value(parse(fields[name]))  # type: ignore[literal-required]
        optimizer = f"nbnn.optimizers.{type(optimizers.get(fields['optimizer'])).__name__}"
        others = {name: value for name, value in self.arguments.items() if value is not None}
        rows = [
            ["x", *["y"] * (self.y is not None)],
            [f"loss={speller.value(_loss_in(fields))}", f"optimizer={optimizer}({numbers.pop('learning_rate')})"],
            [f"{name}={value}" for name, value in numbers.items()],
            *([f"{name}={_literal(value) or name}"] for name, value in others.items()),
        ]
        call = "run = model.fit(\n" + "".join(f"    {', '.join(row)},\n" for row in rows) + ")"
        values: dict[str, object] = dict.fromkeys(_NUMBERS, UNKNOWN) | {"x": self.x, "y": self.y} | others
        values |= {name: each for name, each in self._written.items() if each.spelled() and name in values}
        lines = [*self.weights.code_for(fields["weights"]), call, "run"]
        return offered("\n".join(lines), model=self.model, form=self, **values)

    def _fit_arguments(self, fields: FormFields) -> dict[str, Any]:
        numbers = {name: parse(fields[name]) for name, parse in _NUMBERS.items()}  # type: ignore[literal-required]
        optimizer = type(optimizers.get(fields["optimizer"]))(numbers.pop("learning_rate"))
        return {"loss": _loss_in(fields), "optimizer": optimizer, **numbers, **self.arguments}

    def still(self) -> Still:
        return self.with_calls(family_still(self.runs) if self.runs else None)

    def with_calls(self, curves: Still | None) -> Still:
        """The code of each try, and of the present settings if they have not been tried."""
        calls = [f"# {run.name}\n{code}" for run, code in zip(self.runs, self._calls, strict=True)]
        if _settings_in(present := self.code_for(self.fields)) != _settings_in(self.code):
            calls.append(f"# The form's settings, not yet started\n{present}")
        return (curves or Still(repr(self))).with_details("\n\n".join(calls))

    def __repr__(self) -> str:
        return f'<Form that trains "{self.model.name}". It needs a live notebook; elsewhere, call fit.>'


def _loss_in(fields: FormFields) -> Any:
    return one_or_list(fields["loss"].split(", "))


def _literal(value: Any) -> str | None:
    """Of a setting that is only names and numbers. Data and functions go by the notebook's names."""
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
    if len(items) <= _MOST_SPELLED_OUT and all(map(is_literal, items)):
        with suppress(Unspellable):
            return Speller().value(value)
    return None


def _settings_in(code: str) -> list[str]:
    """Without the lines that name the run, since another variable may be free by now."""
    return [line for line in code.splitlines()[:-1] if not line.endswith("(")]

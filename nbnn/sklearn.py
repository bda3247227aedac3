"""Models as estimators of scikit-learn, for its pipelines, cross-validation and searches."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Self
from weakref import WeakSet

import cloudpickle  # type: ignore[import-untyped]
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from nbnn import display
from nbnn.api.model import Model
from nbnn.data import frames
from nbnn.data.batches import Signature
from nbnn.data.targets import is_text
from nbnn.graph.node import Array
from nbnn.sweeps.grid import routed

__all__ = ["Classifier", "Regressor"]

_EPOCHS, _PREDICTED_ROWS = 100, 128
_OF_DATA = ("validation_split", "validation_data", "shuffle", "name")
_TRAINED: WeakSet[Model] = WeakSet()


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def __init__(self, build: Callable[..., Model], *, random_state: Any = None, **settings: Any) -> None:
        # scikit-learn allows no public attribute that the constructor does not name.
        self._params = {"build": build, "random_state": random_state, **settings}

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_params", ()):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self._params[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_params", ()):
            self.set_params(**{name: value})
        else:
            super().__setattr__(name, value)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """`build`, `random_state`, and the settings that it was given."""
        return dict(self._params)

    def set_params(self, **params: Any) -> Self:
        """Also those that it was not given at first. `fit` refuses a name that nothing takes."""
        self._params = self._params | params
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Functions go by value, so that a lambda or a notebook's `build` reaches another process."""
        return {**super().__getstate__(), "_params": cloudpickle.dumps(self._params)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_params": cloudpickle.loads(state["_params"])})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        return tags

    def _inputs(self, x: Any, *, reset: bool) -> Any:
        """Frames and texts reach the model as they are, for its own layers to read and check."""
        if frames.is_frame(x):
            if reset:
                validate_data(self, x, skip_check_array=True)
            return x
        if isinstance(x, list | tuple) or hasattr(x, "iloc") or getattr(x, "ndim", 0) == 1:
            first = next(iter(x), None)
            if isinstance(first, str | Mapping):
                return x
        return validate_data(self, x, reset=reset, accept_sparse="csr", allow_nd=True)

    def _targets(self, y: Any) -> Array:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return check_array(y, ensure_2d=False, dtype=None, input_name="y")  # type: ignore[no-any-return]

    def _built(self, x: Any, y: Array, outputs: int, given: dict[str, Any]) -> tuple[Model, dict[str, Any]]:
        """The model, and the arguments for its `fit`."""
        if isinstance(self.build, Model) or not callable(self.build):
            raise TypeError("build must be a function that returns a new model. For a pretrained one, pass its clone.")
        shape = _shape_of(x)
        facts = {"x": x, "X": x, "y": y, "input_shape": shape[1:], "n_features": shape[-1] if shape[1:] else 1}
        facts |= {"n_outputs": outputs} | ({"n_classes": outputs} if hasattr(self, "classes_") else {})
        asked = {name: facts[name] for name in inspect.signature(self.build).parameters if name in facts}
        settings = {name: x for name, x in self._params.items() if name not in ("build", "random_state")} | given
        of_data = {name: settings.pop(name) for name in _OF_DATA if name in settings}
        (arguments,) = routed(self.build, [asked | settings], of_data)
        if not isinstance(model := self.build(**arguments.build), Model):
            raise TypeError(f"build must return a model, but gave {model!r:.80}.")
        if model in _TRAINED:
            raise ValueError(
                "build returned a model that was fitted before, so one fold would see another's rows.\n"
                "Make the model inside build. For a pretrained one, return model.clone()."
            )
        _TRAINED.add(model)
        of_fit, measures = arguments.of_fit(model), model._compiled[1]
        if measures.loss is not None and "loss" not in of_fit:
            of_fit = measures._asdict() | of_fit
        if self.random_state is not None:
            seed = int(check_random_state(self.random_state).randint(2**31))
            model._set_seed(seed)
            of_fit.setdefault("seed", seed)
        return model, of_fit if of_fit.keys() & {"epochs", "steps"} else of_fit | {"epochs": _EPOCHS}

    def _train(self, model: Model, x: Any, y: Array, arguments: dict[str, Any]) -> Self:
        if (weights := arguments.get("sample_weight")) is not None:
            arguments["sample_weight"] = np.asarray(weights)
        with display.unreported():
            run = model.fit(x, y, **arguments)
        try:
            run.wait()
        finally:
            run.stop()  # After an interrupt, nobody has it.
        self.model_, self.history_ = model, run.history
        return self


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Trains a new model from `build` at each `fit`. The settings go to `build`, to `Model.fit` or to its optimizer.

    `build` may also ask for `n_features`, `input_shape`, `n_classes`, `x` and `y`, by those names.
    The model gives a score for each class, or one score for two. By default it trains for 100 epochs.
    """

    def fit(self, X: Any, y: Any, **arguments: Any) -> Self:
        """It waits for the run. `arguments`, such as `sample_weight`, go to `Model.fit`."""
        x, y = self._inputs(X, reset=True), column_or_1d(self._targets(y), warn=True)
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"A classifier needs two classes or more, but y has one class: {y[0]!r}.")
        model, arguments = self._built(x, numbers, len(self.classes_), arguments)
        scores = np.prod([size or 0 for size in model.outputs[0].shape[1:]], dtype=int)
        if model.outputs[1:] or (scores + (scores == 1)) != len(self.classes_):
            raise ValueError(
                f"y has {len(self.classes_)} classes, but the model gives {model.outputs[0].shape}.\n"
                "Give build an argument n_classes, and end the model in Dense(n_classes)."
            )
        arguments.setdefault("loss", "binary_cross_entropy" if scores == 1 else "cross_entropy")
        model.classes = self.classes_ if is_text(self.classes_) else None
        self._train(model, x, numbers, self._with_class_numbers(arguments))
        # Rows of weight 0 count as absent, and a class without rows is never predicted.
        weights = arguments.get("sample_weight")
        self._was_seen = np.bincount(numbers, None if weights is None else np.ravel(weights)) > 0
        return self

    def _with_class_numbers(self, arguments: dict[str, Any]) -> dict[str, Any]:
        numbers = {label: number for number, label in enumerate(self.classes_.tolist())}
        try:
            if isinstance(weights := arguments.get("class_weight"), Mapping):
                arguments["class_weight"] = {numbers[label]: weight for label, weight in weights.items()}
            if arguments.get("pos_label") is not None:
                arguments["pos_label"] = numbers[arguments["pos_label"]]
            if arguments.get("validation_data") is not None:
                x, y, *rest = arguments["validation_data"]
                arguments["validation_data"] = (x, np.array([numbers[each] for each in np.ravel(y).tolist()]), *rest)
        except KeyError as error:
            raise ValueError(f"The label {error} is not among the classes of y: {frames.listed(numbers)}.") from None
        return arguments

    def predict(self, X: Any) -> Array:
        """The likeliest of `classes_` for each row."""
        check_is_fitted(self, "model_")
        if not self._was_seen.all():
            return np.asarray(self.classes_[self.predict_proba(X).argmax(1)])
        found = self.model_.predict_classes(self._inputs(X, reset=False)).ravel()
        return np.asarray(found.astype(self.classes_.dtype) if is_text(self.classes_) else self.classes_[found])

    def predict_proba(self, X: Any) -> Array:
        """A column for each of `classes_`."""
        check_is_fitted(self, "model_")
        found: Array = self.model_.predict_proba(self._inputs(X, reset=False))
        if self._was_seen.all():
            return found
        found = np.maximum(found, np.finfo(found.dtype).tiny) * self._was_seen
        return np.asarray(found / found.sum(1, keepdims=True))


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """As `Classifier`, for one target or several. `build` may ask for `n_outputs`, and the loss is by default "mse"."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, **arguments: Any) -> Self:
        """It waits for the run. `arguments`, such as `sample_weight`, go to `Model.fit`."""
        x, y = self._inputs(X, reset=True), check_array(self._targets(y), ensure_2d=False, input_name="y")
        model, arguments = self._built(x, y, y[0].size, arguments)
        self._target_shape = y.shape[1:]
        return self._train(model, x, y, {"loss": "mse"} | arguments)

    def predict(self, X: Any) -> Array:
        """In the shape that `y` had."""
        check_is_fitted(self, "model_")
        # scikit-learn expects float64, in which the last bit of a row would show the size of its batch.
        found = self.model_.predict(self._inputs(X, reset=False), batch_size=_PREDICTED_ROWS)
        return np.asarray(found, float).reshape(-1, *self._target_shape)


def _shape_of(x: Any) -> tuple[int, ...]:
    x = Signature().framed(x)
    return (len(x),) if isinstance(x, list | tuple) else (frames.opened(x) if frames.is_frame(x) else x).shape

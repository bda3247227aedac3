"""The losses. Each gives a value for every element or row; the objective averages them."""

import ast
import math
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, ClassVar

import numpy as np

from nbnn.backends.reference import evaluate
from nbnn.data import targets
from nbnn.data.arrays import as_numbers, fitted_shape, in_shape
from nbnn.errors import DataError, ShapeError
from nbnn.graph.autodiff import custom_gradient
from nbnn.graph.dtype import FLOAT32, INT32, is_float
from nbnn.graph.elementwise import clip, equal, exp, log, maximum, not_equal, square, where
from nbnn.graph.functions import log1p, sigmoid
from nbnn.graph.gpu_arrays import on_host
from nbnn.graph.indexing import one_hot
from nbnn.graph.movement import reshape
from nbnn.graph.node import Array, Node, variable
from nbnn.graph.reductions import reduce_max
from nbnn.graph.shapes import Shape
from nbnn.network.masks import for_each_step
from nbnn.network.trace import current_trace, is_tracing
from nbnn.training.objective import ctc
from nbnn.training.objective.logits import binary_logits, class_logits
from nbnn.training.objective.target_shapes import Formula as Formula
from nbnn.training.objective.target_shapes import suited_targets
from nbnn.training.settings import checked_count, checked_number

# What data sets and libraries commonly put where there is no label.
_USUALLY_IGNORED = (255, -100, -1)


@dataclass(frozen=True)
class Loss:
    """Compares an output with targets of its own shape."""

    formula: Formula
    _: KW_ONLY
    name: str = ""
    """From which `get` makes it, with its options."""
    ignore_missing: bool = False

    judges_steps: ClassVar[bool] = True
    """Whether it has a value for each step of a sequence."""

    def __post_init__(self) -> None:
        if not isinstance(self.ignore_missing, bool):
            raise ValueError(f"ignore_missing must be True or False, but got {self.ignore_missing!r}.")

    @property
    def ignores(self) -> bool:
        """Whether some targets may not count."""
        return self.ignore_missing

    def counts(self, y_true: Node) -> Node:
        """For each of the targets that `checked` gave."""
        return equal(y_true, y_true) if is_float(y_true.dtype) else y_true >= 0

    def counted_among(self, checked: Array) -> Array:
        """The same, on the host."""
        return evaluate([self.counts(y_true := variable(checked.shape, checked.dtype))], {y_true: on_host(checked)})[0]

    def absent(self, given: Array) -> tuple[Array, float]:
        """Where targets are not to count, and what stands for those once they are checked."""
        return given != given, math.nan

    def checked(self, given: Array, scores: Shape, channels_first: bool, label: str) -> Array:
        """Missing targets come back as NaN, and missing labels as -1."""
        if not self.ignores:
            try:
                return self.checked_targets(given, scores, channels_first, label)
            except DataError as error:
                raise DataError(f"{error}{self._way_to_ignore(given)}") from None
        absent, mark = self.absent(given)
        targets = self.checked_targets(np.where(absent, 0, given), scores, channels_first, label)
        if math.isnan(mark) and not is_float(targets.dtype):
            mark = -1
        return np.where(absent.reshape(targets.shape), mark, targets) if absent.any() else targets

    def _way_to_ignore(self, given: Array) -> str:
        if not (self.name and given.dtype.kind == "f" and np.isnan(given).any()):
            return ""
        return f'\nTo leave missing targets out, use loss="{self.name.partition("(")[0]}(ignore_missing=True)".'

    def scores(self, output: Node, channels_first: bool) -> Node:
        """What `formula` takes as the predictions."""
        return output

    def class_count(self, scores: Shape) -> int | None:
        """How many classes it tells apart, if it classifies. Shapes here leave out the batch."""
        return None

    def checked_targets(self, given: Array, scores: Shape, channels_first: bool, label: str) -> Array:
        return as_numbers(in_shape(given, scores, label), FLOAT32, label)

    def __call__(self, y_true: Node, scores: Node) -> Node:
        return self.formula(y_true.astype(FLOAT32), scores)


class UserLoss(Loss):
    """A function of tensors. Targets of another shape than the output's reach it as they are."""

    def checked_targets(self, given: Array, scores: Shape, channels_first: bool, label: str) -> Array:
        if fitted_shape(given.shape[1:], scores) is not None:
            given = in_shape(given, scores, label)
        return as_numbers(given, FLOAT32, label)

    def __call__(self, y_true: Node, scores: Node) -> Node:
        return for_each_step(self.formula, suited_targets(self.formula, y_true.astype(FLOAT32), scores), scores)


@dataclass(frozen=True)
class Entropy(Loss):
    """Its scores are logits, whatever the output holds."""

    from_logits: bool | None = None
    """What the output holds, if the user has said so."""
    _: KW_ONLY
    label_smoothing: float = 0.0
    ignore_class: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        checked_number("label_smoothing", self.label_smoothing, below=1)
        if self.ignore_class is not None:
            checked_count("ignore_class", self.ignore_class, least=-(2**24))

    @property
    def ignores(self) -> bool:
        return self.ignore_missing or self.ignore_class is not None

    def counts(self, y_true: Node) -> Node:
        if self.ignore_class is None:
            return super().counts(y_true)
        return not_equal(y_true.astype(FLOAT32), self.ignore_class)  # Among bytes, -100 would stand for 156.

    def absent(self, given: Array) -> tuple[Array, float]:
        if self.ignore_class is None:
            return super().absent(given)
        return (given == self.ignore_class) | ((given != given) & self.ignore_missing), self.ignore_class

    def _way_to_ignore(self, given: Array) -> str:
        # Of only two values, such as -1 and 1 or 0 and 255, both are classes.
        values = np.unique(on_host(given)) if given.dtype.kind in "fiu" else ()
        for each in (each for each in _USUALLY_IGNORED if len(values) > 2 and each in values):
            return f'\nIf {each} stands for no label, use loss="{self.name.partition("(")[0]}(ignore_class={each})".'
        return super()._way_to_ignore(given)


class CrossEntropy(Entropy):
    def scores(self, output: Node, channels_first: bool) -> Node:
        return class_logits(output, channels_first, self.from_logits)

    def class_count(self, scores: Shape) -> int:
        return scores[-1]

    def checked_targets(self, given: Array, scores: Shape, channels_first: bool, label: str) -> Array:
        *places, classes = scores
        if fitted_shape(given.shape[1:], tuple(places)) is not None:
            return targets.class_numbers(in_shape(given, tuple(places), label), classes, label)
        if self.ignores:
            raise ShapeError(
                f"To ignore some, the loss needs labels of {(None, *places)} for {label}, not {given.shape}."
            )
        one_hot_rows = np.moveaxis(given, 1, -1) if channels_first and given.ndim > 2 else given
        if fitted_shape(one_hot_rows.shape[1:], scores) is None:
            raise ShapeError(
                f"The model needs labels of the shape {(None, *places)}, or one-hot rows of {classes} classes, "
                f"for {label}, but got {given.shape}."
            )
        return targets.distributions(in_shape(one_hot_rows, scores, label), label)

    def __call__(self, y_true: Node, scores: Node) -> Node:
        if not (share := self.label_smoothing):
            return self.formula(y_true, scores)
        wanted = y_true if is_float(y_true.dtype) else one_hot(y_true, scores.shape[-1])
        return self.formula(wanted * (1 - share) + share / scores.shape[-1], scores)


class BinaryCrossEntropy(Entropy):
    def scores(self, output: Node, channels_first: bool) -> Node:
        return binary_logits(output, self.from_logits)

    def class_count(self, scores: Shape) -> int:
        return 2

    def checked_targets(self, given: Array, scores: Shape, channels_first: bool, label: str) -> Array:
        return targets.probabilities(in_shape(given, scores, label), label)

    def __call__(self, y_true: Node, scores: Node) -> Node:
        share = self.label_smoothing
        return super().__call__(y_true * (1 - share) + share / 2 if share else y_true, scores)


@dataclass(frozen=True, kw_only=True)
class Huber(Loss):
    delta: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not checked_number("delta", self.delta):
            raise ValueError("delta=0 would make the loss 0 everywhere.")

    def __call__(self, y_true: Node, scores: Node) -> Node:
        return huber(y_true.astype(FLOAT32), scores, self.delta)


class CTC(Loss):
    judges_steps = False

    def __post_init__(self) -> None:
        if self.ignore_missing:
            raise ValueError("CTC has no ignore_missing. Pad its labels with 0.")

    def scores(self, output: Node, channels_first: bool) -> Node:
        if output.ndim != 3:
            raise ShapeError("needs scores of (rows, steps, classes) for CTC.")
        logits = reshape(class_logits(output), output.shape)
        mask = current_trace().masks.get(output) if is_tracing() else None
        return logits if mask is None else ctc.with_blank_padding(logits, mask)

    def checked_targets(self, given: Array, scores: Shape, channels_first: bool, label: str) -> Array:
        if given.ndim != 2 or not given.shape[1]:
            raise ShapeError(f"CTC needs labels of (rows, length), padded with 0, for {label}, but got {given.shape}.")
        labels = targets.class_numbers(given, scores[-1], label).astype(INT32, copy=False)
        ctc.check_alignable(labels, scores[0], label)
        return labels


def cross_entropy(y_true: Node, logits: Node) -> Node:
    """For integer labels, or for float distributions along the last axis."""
    labelled = not is_float(y_true.dtype)
    wanted = one_hot(y_true, logits.shape[-1]) if labelled else y_true
    shifted = logits - reduce_max(logits, -1, keepdims=True)
    powers = exp(shifted)
    total = powers.sum(-1, keepdims=True)
    # A class that is masked with -inf must not turn its weight of 0 into a NaN.
    matched = where(wanted > 0, wanted * shifted, 0).sum(-1, keepdims=True)
    mass = 1 if labelled else wanted.sum(-1, keepdims=True)
    value = log(total) - matched if labelled else log(total) * mass - matched
    return custom_gradient(value, {logits: lambda dy: (powers * (mass / total) - wanted) * dy})


def binary_cross_entropy(y_true: Node, logits: Node) -> Node:
    value = maximum(logits, 0) - logits * y_true + log1p(exp(-abs(logits)))
    return custom_gradient(value, {logits: lambda dy: (sigmoid(logits) - y_true) * dy})


def squared_error(y_true: Node, y_pred: Node) -> Node:
    return square(y_pred - y_true)


def absolute_error(y_true: Node, y_pred: Node) -> Node:
    return abs(y_pred - y_true)


def huber(y_true: Node, y_pred: Node, delta: float = 1.0) -> Node:
    """Half the squared error up to an error of `delta`, and linear beyond."""
    error = y_pred - y_true
    slope = clip(error, -delta, delta)
    return custom_gradient(slope * (error - slope * 0.5), {error: lambda dy: dy * slope})


BY_NAME: dict[str, Loss] = {
    each.name: each
    for each in (
        CrossEntropy(cross_entropy, name="cross_entropy"),
        BinaryCrossEntropy(binary_cross_entropy, name="binary_cross_entropy"),
        Loss(squared_error, name="mse"),
        Loss(absolute_error, name="mae"),
        Huber(huber, name="huber"),
    )
}
NAMES = tuple(BY_NAME)
"""Without those that say what an output holds."""
BY_NAME |= {
    f"{name}_from_{held}": replace(loss, from_logits=held == "logits", name=f"{name}_from_{held}")
    for name, loss in BY_NAME.items()
    if isinstance(loss, Entropy)
    for held in ("logits", "probabilities")
}
_IN_KERAS = {
    "categorical_crossentropy": "cross_entropy",
    "sparse_categorical_crossentropy": "cross_entropy",
    "binary_crossentropy": "binary_cross_entropy",
    "mean_squared_error": "mse",
    "mean_absolute_error": "mae",
}
SPELLINGS = BY_NAME | {theirs: BY_NAME[ours] for theirs, ours in _IN_KERAS.items()} | {"ctc": CTC(ctc.ctc, name="ctc")}
_AS_FUNCTIONS = {
    "hinge": "ops.relu(1 - ops.where(y > 0, p, -p))",
    "squared_hinge": "ops.relu(1 - ops.where(y > 0, p, -p)) ** 2",
    "categorical_hinge": "ops.relu(1 + ops.max((1 - y) * p, axis=-1) - ops.sum(y * p, axis=-1))",
    "kl_divergence": "ops.sum(y * ops.log(ops.maximum(y, 1e-7) / ops.maximum(p, 1e-7)), axis=-1)",
    "poisson": "p - y * ops.log(p + 1e-7)",
    "cosine_similarity": "-ops.sum(ops.normalize(y) * ops.normalize(p), axis=-1)",
    "log_cosh": "p - y + ops.softplus(2 * (y - p)) - 0.6931472",
    "mean_absolute_percentage_error": "100 * ops.abs(y - p) / ops.maximum(ops.abs(y), 1e-7)",
    "mean_squared_logarithmic_error": "(ops.log1p(ops.relu(y)) - ops.log1p(ops.relu(p))) ** 2",
}
"""Keras's other losses, of the targets y and the predictions p."""
_SHORT_NAMES = {
    "kld": "kl_divergence",
    "mape": "mean_absolute_percentage_error",
    "msle": "mean_squared_logarithmic_error",
}


def get(loss: Any) -> Loss:
    """From a function, or a name in any letter case, which options may follow: "huber(delta=2)"."""
    if isinstance(loss, type) or getattr(loss, "__module__", None) == "nbnn.training.losses":
        raise TypeError(f"A loss with options must be called. Write {loss.__name__}().")
    if callable(loss):
        return UserLoss(loss)
    name, bracket, rest = loss.partition("(") if isinstance(loss, str) else ("", "", "")
    if formula := _AS_FUNCTIONS.get(_SHORT_NAMES.get(name.lower(), name.lower())):
        raise ValueError(f"nbnn has no name for Keras's {loss!r}. Write loss=lambda y, p: {formula}")
    if (plain := SPELLINGS.get(name.lower())) is None:
        raise ValueError(
            f"There is no loss {loss!r}. Choose from: {', '.join(NAMES)}, ctc; or pass a function of tensors."
        )
    if not bracket:
        return plain
    known = [each.name for each in fields(plain) if each.kw_only and each.name != "name"]
    if (options := _options_in(rest)) is None or options.keys() - known:
        raise ValueError(f"The options of {loss!r} must be given by name, as in Python. It has: {', '.join(known)}.")
    return replace(plain, name=f"{plain.name}({rest}", **options)


def _options_in(text: str) -> dict[Any, Any] | None:
    """From what follows a call's opening bracket. Only literals are read, so nothing is run."""
    try:
        match ast.parse(f"loss({text:.200}", mode="eval").body:
            case ast.Call(ast.Name(), [], keywords):
                return {each.arg: ast.literal_eval(each.value) for each in keywords}
    except (SyntaxError, ValueError, TypeError):
        pass
    return None

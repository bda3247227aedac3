"""Checks class labels, and gives text labels their numbers."""

from collections.abc import Sequence

import numpy as np

from nbnn.data.arrays import as_numbers, refuse_where
from nbnn.errors import DataError
from nbnn.graph.dtype import FLOAT32, INT32
from nbnn.graph.node import Array

# Lets through distributions that were rounded to a few digits, or stored as float16.
_SUM_TOLERANCE = 0.02


def is_text(labels: Array) -> bool:
    return labels.dtype.kind in "UST" or (labels.dtype == object and any(isinstance(x, str) for x in labels.flat))


def class_names_in(labels: Array, label: str) -> list[str]:
    """The distinct texts, sorted. A class's number is its place among them."""
    return sorted(set(_texts(labels, label).ravel().tolist()))


def number_texts(labels: Array, names: Sequence[str], label: str) -> Array:
    texts = _texts(labels, label)
    distinct, places = np.unique(texts, return_inverse=True)
    numbering = {name: number for number, name in enumerate(names)}
    numbers: Array = np.array([numbering.get(text, -1) for text in distinct.tolist()], INT32)[places].reshape(
        texts.shape
    )
    listed = ", ".join([*map(repr, names[:10]), *(["..."] if len(names) > 10 else [])])
    remedy = "To learn other classes, call model.reset() or give it a new head. To rename them, assign model.classes"
    refuse_where(numbers < 0, texts, label, f"which is not among the model's classes: {listed}.\n{remedy}")
    return numbers


def _texts(labels: Array, label: str) -> Array:
    if labels.dtype.kind == "S":
        return np.strings.decode(labels, "utf-8", "replace")
    if labels.dtype.kind == "U":
        return labels
    objects = labels.astype(object)
    is_string = np.vectorize(lambda value: isinstance(value, str), "?")
    refuse_where(~is_string(objects), objects, label, "where the other labels are text")
    return objects.astype(str)


def class_numbers(labels: Array, classes: int, label: str) -> Array:
    """Masks of bytes, with a class for each pixel, stay bytes."""
    numbers = as_numbers(labels, INT32, label)
    if numbers.ndim == 1:
        numbers = numbers.astype(INT32, copy=False)
    problem = f"but the model scores {classes} classes, so labels run from 0 to {classes - 1}"
    if numbers.size and not 0 <= int(numbers.min()) <= int(numbers.max()) < classes:
        if numbers.ndim == 1 and len(np.unique(numbers)) == classes:
            problem += ".\nTo have these labels numbered, and kept in model.classes, pass y.astype(str)"
        refuse_where((numbers < 0) | (numbers >= classes), labels, label, problem)
    return numbers


def probabilities(targets: Array, label: str) -> Array:
    values = as_numbers(targets, FLOAT32, label)
    refuse_where((values < 0) | (values > 1), targets, label, "which is not between 0 and 1")
    return values


def distributions(targets: Array, label: str) -> Array:
    """One-hot or soft labels, along the last axis. They come back as floats, which tells them from class numbers."""
    values = probabilities(targets, label).astype(FLOAT32, copy=False)
    sums = values.sum(-1)
    try:
        refuse_where(abs(sums - 1) > _SUM_TOLERANCE, sums, label, "as the sum of its classes, which must be 1")
    except DataError as error:
        raise DataError(f'{error}\nFor any number of classes in a row, use "binary_cross_entropy".') from None
    return values

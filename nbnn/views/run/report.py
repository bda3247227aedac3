"""A run's report, cut down to what a view can show."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from nbnn.api.report import Example, Report
from nbnn.api.run import Run
from nbnn.graph.node import Array
from nbnn.training.run.verdict import figure
from nbnn.views.run.messages import Classification, Mistake, Regression
from nbnn.views.still import png_in_base64
from nbnn.views.wording import counted, printable

_MOST_CLASSES, _MOST_MISTAKES, _MOST_POINTS = 20, 12, 1500
_SMALLEST_IMAGE, _LARGEST_THUMBNAIL = 5, 128
_MOST_VALUES_SAID = 3
_CHANNELS = (1, 3, 4)


def report_of(run: Run, output: str) -> Classification | Regression:
    report = run.report(output or None)
    if report is None:
        raise ValueError("There are no examples to show: the model gives neither a class nor an estimate for each row.")
    caption = f"On {report.subject}, with the weights of step {report.step:,}."
    if report.confusion is None or report.class_names is None:
        return _regression(report, caption)
    names, confusion = list(map(printable, report.class_names)), report.confusion
    wrong = len(report.rows) - confusion.trace()
    errors = confusion.sum(axis=0) + confusion.sum(axis=1) - 2 * confusion.diagonal()
    shown = np.sort(np.argsort(-errors, kind="stable")[:_MOST_CLASSES])
    if len(shown) < len(names):
        caption += f" The matrix has the {len(shown)} of the {len(names):,} classes that are confused most."
    return Classification(
        kind="classification",
        caption=caption,
        summary=f"{wrong:,} wrong, an accuracy of {1 - wrong / len(report.rows):.4g}",
        classes=[names[place] for place in shown],
        confusion=confusion[np.ix_(shown, shown)].tolist(),
        worst=[_mistake(example, names.__getitem__) for example in report.worst[:_MOST_MISTAKES]],
    )


def _regression(report: Report, caption: str) -> Regression:
    true, predicted = (each[report.real].ravel().astype(float) for each in (report.true, report.predicted))
    places = np.flatnonzero(np.isfinite(predicted))
    if len(places) < len(true):
        caption += f" {counted(len(true) - len(places), 'prediction')} cannot be drawn, being NaN or infinite."
    if len(places) > _MOST_POINTS:
        places = np.random.default_rng(0).choice(places, _MOST_POINTS, replace=False)
        caption += f" A random {_MOST_POINTS:,} of the {len(true):,} values are drawn."
    with np.errstate(all="ignore"):
        errors = predicted - true
        mean, root = np.abs(errors).mean(), np.sqrt(np.square(errors).mean())
    return Regression(
        kind="regression",
        caption=caption,
        summary=f"Mean absolute error {figure(mean)}, root mean square error {figure(root)}",
        true=true[places].tolist(),
        predicted=predicted[places].tolist(),
        worst=[_mistake(example, _numbers) for example in report.worst[:_MOST_MISTAKES]],
    )


def _numbers(values: Array) -> str:
    if values.size > _MOST_VALUES_SAID:
        return f"mean {figure(values.mean())}"
    return ", ".join(map(figure, values.ravel().tolist()))


def _mistake(example: Example, said: Callable[[Any], str]) -> Mistake:
    inputs = example.inputs if isinstance(example.inputs, list) else [example.inputs]
    if (image := picture_in(inputs)) is not None:
        image.thumbnail((_LARGEST_THUMBNAIL, _LARGEST_THUMBNAIL))
    return Mistake(
        row=example.row,
        true=said(example.true),
        predicted=said(example.predicted),
        loss=figure(example.loss, 3),
        image=None if image is None else png_in_base64(image),
    )


def as_pixels(given: Any) -> Array | None:
    """(height, width, channels), if its shape is that of an image in either layout."""
    array: Array = np.asarray(given)
    if array.ndim == 2:
        array = array[..., None]
    elif array.ndim == 3 and array.shape[2] not in _CHANNELS:
        array = np.moveaxis(array, 0, 2)
    is_image = array.ndim == 3 and array.shape[2] in _CHANNELS and min(array.shape[:2]) >= _SMALLEST_IMAGE
    return array[..., :3] if is_image else None


def picture_in(inputs: list[Any]) -> Image.Image | None:
    """Stretched to the full range, since inputs may be scaled or standardised in any way."""
    if (pixels := next((each for each in map(as_pixels, inputs) if each is not None), None)) is None:
        return None
    shifted = pixels.astype(float) - pixels.min()
    levels = np.rint(255 * shifted / (shifted.max() or 1)).astype(np.uint8)
    return Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)

"""What drove a run's prediction for one row, as a view shows it."""

import numpy as np
from PIL import Image

from nbnn.api.explanations.rows import Explanation
from nbnn.api.run import Run
from nbnn.graph.node import Array
from nbnn.training.run.verdict import figure
from nbnn.views.run.messages import Explained, Share
from nbnn.views.run.report import picture_in
from nbnn.views.still import png_in_base64
from nbnn.views.wording import counted, printable

_MOST_SHARES, _SIDE = 10, 224


def explained(run: Run, row: int, output: str) -> Explained:
    found = run.explain(row, output or None)
    label, is_map = printable(str(found.label)), found.activation_map is not None
    answer = f"is taken for {label}, with a probability of {figure(found.prediction, 3)}"
    return Explained(
        kind="explained",
        row=row,
        title=f"Row {row:,} {answer if found.is_probability else f'is estimated at {figure(found.prediction)}'}",
        caption=f"{_legend(found)} With the weights of step {found.step:,}.",
        pictures=_pictures(found.inputs, np.asarray(found.activation_map)) if is_map else [],
        shares=_shares(found),
    )


def _legend(found: Explanation) -> str:
    if found.shares is not None:
        what = "that probability" if found.is_probability else "the estimate"
        base = figure(found.shares.base[0], 3)
        return f"How far each column moved {what} from its mean over a sample of rows, {base}."
    if not np.any(found.activation_map):
        return "No place in the image speaks for it: the class activation map is 0 everywhere."
    return "The class activation map is bright where the image speaks for it."


def _pictures(inputs: list[Array], heat: Array) -> list[str]:
    """The image, and the map over it."""
    from matplotlib import colormaps

    colours = Image.fromarray(colormaps["inferno"](heat, bytes=True)[..., :3])
    size = tuple(max(round(side * _SIDE / max(colours.size)), 1) for side in colours.size)
    colours = colours.resize(size, Image.Resampling.BILINEAR)  # type: ignore[arg-type]
    if (image := picture_in(inputs)) is None:
        return [png_in_base64(colours)]
    is_small = max(image.size) < _SIDE
    image = image.convert("RGB").resize(colours.size, Image.Resampling.NEAREST if is_small else None)
    return [png_in_base64(image), png_in_base64(Image.blend(image.convert("L").convert("RGB"), colours, 0.7))]


def _shares(found: Explanation) -> list[Share]:
    if found.shares is None or found.values is None:
        return []
    shares = np.nan_to_num(found.shares.shares[0])
    order = np.argsort(-abs(shares), kind="stable")
    shown, rest = (order, order[:0]) if len(order) <= _MOST_SHARES + 1 else np.split(order, [_MOST_SHARES])
    rows = [(found.shares.columns[place], found.values[place], shares[place]) for place in shown]
    rows += [(counted(len(rest), "other column"), "", shares[rest].sum())] * bool(len(rest))
    return [
        Share(column=printable(name), value=printable(value), share=float(share), text=f"{share:+.3g}")
        for name, value, share in rows
    ]

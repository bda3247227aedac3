"""Weights and activations as histograms and as tiles. Only these summaries go to the browser."""

import math
from collections.abc import Iterator

import numpy as np
from PIL import Image

from nbnn.graph.node import Array
from nbnn.views.graph.messages import Figure
from nbnn.views.graph.numbers import precise
from nbnn.views.still import png_in_base64

_BINS = 40
_PIECE = 1 << 20
_MOST_TILES = 32
_TILES_IN_ROW = 8
_TILE_SIZE = 32
_GAP = 2
_MOST_CELLS = 256
_NOT_FINITE = (170, 0, 200)
# Blue below zero and vermilion above it, which colour-blind readers tell apart.
_NEGATIVE, _ZERO, _POSITIVE = (0, 90, 160), (240, 240, 240), (200, 70, 0)


def weight_figure(title: str, weight: Array) -> Figure:
    """A kernel (out, in, kh, kw) has a tile for each filter: in colour over three channels, or else of the first."""
    if weight.ndim != 4 or weight.shape[2:] == (1, 1):
        return _figure(title, weight, None)
    filters = weight[:_MOST_TILES]
    return _figure(title, weight, _in_colour(filters) if weight.shape[1] == 3 else signed_colours(filters[:, 0]))


def activation_figure(values: Array, channels_first: bool) -> Figure:
    """A map has a tile for each channel of the first example."""
    if values.ndim != 4 or not values.size:
        return _figure("activations", values, None)
    maps = values[0] if channels_first else np.moveaxis(values[0], -1, 0)
    return _figure("activations", values, signed_colours(maps[:_MOST_TILES]) if maps[0].size > 1 else None)


def heat_map(weight: Array) -> tuple[str | None, str, str]:
    """A PNG in base64 with a row for each index of the first axis, its caption, and the value of full colour."""
    if weight.size < 2:
        return None, "", ""
    matrix = weight.reshape(len(weight) if weight.ndim > 1 else 1, -1)
    down, across = (math.ceil(size / _MOST_CELLS) for size in matrix.shape)
    cells = np.stack([_extremes(matrix[top : top + down], across) for top in range(0, len(matrix), down)])
    is_finite = np.isfinite(cells)
    colours = np.where(is_finite[..., None], signed_colours(cells), _NOT_FINITE)
    caption = f"{len(matrix):,} by {matrix.shape[1]:,} values."
    if down * across > 1:
        caption += f" Each point is the farthest from zero of {down:,} by {across:,}."
    if not is_finite.all():
        caption += " Purple is NaN or infinite."
    limit = float(np.abs(cells[is_finite]).max(initial=0)) or 1
    return png_in_base64(Image.fromarray(colours.astype(np.uint8))), caption, precise(limit, limit)


def _extremes(rows: Array, width: int) -> Array:
    """For each `width` columns. A NaN wins, so that no outlier and no fault is lost."""
    starts = np.arange(0, rows.shape[1], width)
    low = np.minimum.reduceat(rows.min(axis=0), starts).astype(np.float64)
    high = np.maximum.reduceat(rows.max(axis=0), starts).astype(np.float64)
    # In binary weights both are always there, and then the commoner sign wins.
    total = np.add.reduceat(rows.sum(axis=0, dtype=np.float64), starts)
    return np.where((-low > high) | ((-low == high) & (total < 0)), low, high)


def _figure(title: str, values: Array, tiles: Array | None) -> Figure:
    """Every value counts."""
    image, flat = None if tiles is None else _sheet(tiles), values.reshape(-1)
    parts = [(each.size, each.sum(), each.min(), each.max()) for each in _finite_pieces(flat)]
    finite = sum(part[0] for part in parts)
    nans = int(np.isnan(flat).sum()) if finite < flat.size else 0
    faults = [f"{count:,} {kind}" for kind, count in (("NaN", nans), ("infinite", flat.size - finite - nans)) if count]
    if not finite:
        return Figure(title=title, summary=" · ".join(faults) or "no values", counts=[], low="", high="", image=image)
    _, sums, lows, highs = zip(*parts, strict=True)
    mean, low, high = sum(sums) / finite, min(lows), max(highs)
    spare = 0 if low < high else max(1, abs(low))
    counts, squares = np.zeros(_BINS, int), 0.0
    for piece in _finite_pieces(flat):
        # Halved, since the span of float64's extremes is no float64.
        places = (piece / 2 - (low - spare) / 2) / ((high + spare) / 2 - (low - spare) / 2) * _BINS
        counts += np.bincount(np.minimum(places.astype(int), _BINS - 1), minlength=_BINS)
        squares += np.square(piece - mean).sum()
    deviation, span = math.sqrt(squares / finite), high - low
    summary = " · ".join([f"mean {precise(mean, deviation)}", f"std {precise(deviation, deviation)}", *faults])
    ends = precise(low - spare, span), precise(high + spare, span)
    return Figure(title=title, summary=summary, counts=counts.tolist(), low=ends[0], high=ends[1], image=image)


def _finite_pieces(flat: Array) -> Iterator[Array]:
    pieces = (flat[start : start + _PIECE].astype(np.float64) for start in range(0, flat.size, _PIECE))
    return (finite for piece in pieces if (finite := piece[np.isfinite(piece)]).size)


def _within_one(values: Array) -> Array:
    finite = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    scaled: Array = finite / (np.abs(finite).max() or 1)
    return scaled


def _in_colour(filters: Array) -> Array:
    return np.moveaxis(127.5 + 127.5 * _within_one(filters), 1, -1)


def signed_colours(maps: Array) -> Array:
    scaled = _within_one(maps)
    return np.stack([np.interp(scaled, (-1, 0, 1), ramp) for ramp in zip(_NEGATIVE, _ZERO, _POSITIVE, strict=True)], -1)


def _sheet(tiles: Array) -> str:
    """(tiles, height, width, 3) as one PNG in base64."""
    scale = _TILE_SIZE / max(tiles.shape[1:3])
    height, width = (max(1, round(size * scale)) for size in tiles.shape[1:3])
    rows = math.ceil(len(tiles) / _TILES_IN_ROW)
    sheet = Image.new("RGBA", (_TILES_IN_ROW * (_TILE_SIZE + _GAP) - _GAP, rows * (height + _GAP) - _GAP))
    resampling = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.BOX
    for index, tile in enumerate(tiles):
        row, column = divmod(index, _TILES_IN_ROW)
        image = Image.fromarray(tile.astype(np.uint8)).resize((width, height), resampling)
        sheet.paste(image, (column * (_TILE_SIZE + _GAP), row * (height + _GAP)))
    return png_in_base64(sheet)

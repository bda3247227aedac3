"""Weights and activations as histograms and as tiles. Only these summaries go to the browser."""

import math

import numpy as np
from PIL import Image

from nbnn.graph.node import Array
from nbnn.views.graph.messages import Figure
from nbnn.views.graph.numbers import brief
from nbnn.views.still import png_in_base64

_BINS = 40
_MOST_COUNTED = 1_000_000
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
    return _figure(title, weight, _in_colour(filters) if weight.shape[1] == 3 else _signed(filters[:, 0]))


def activation_figure(values: Array, channels_first: bool) -> Figure:
    """A map has a tile for each channel of the first example."""
    if values.ndim != 4 or not values.size:
        return _figure("activations", values, None)
    maps = values[0] if channels_first else np.moveaxis(values[0], -1, 0)
    return _figure("activations", values, _signed(maps[:_MOST_TILES]) if maps[0].size > 1 else None)


def heat_map(weight: Array) -> tuple[str | None, str]:
    """A PNG in base64, with a row for each index of the first axis, and its caption. A large array is sampled."""
    if weight.size < 2:
        return None, ""
    matrix = weight.reshape(len(weight) if weight.ndim > 1 else 1, -1)
    down, across = (math.ceil(size / _MOST_CELLS) for size in matrix.shape)
    cells = matrix[::down, ::across]
    colours = np.where(np.isfinite(cells)[..., None], _signed(cells), _NOT_FINITE)
    sample = f", of which {len(cells)} by {cells.shape[1]} are shown" if down * across > 1 else ""
    return png_in_base64(
        Image.fromarray(colours.astype(np.uint8))
    ), f"{len(matrix):,} by {matrix.shape[1]:,} values{sample}"


def _figure(title: str, values: Array, tiles: Array | None) -> Figure:
    flat = values.reshape(-1)
    counted = flat if flat.size <= _MOST_COUNTED else np.random.default_rng(0).choice(flat, _MOST_COUNTED)
    finite = counted[np.isfinite(counted)].astype(np.float64)
    image = None if tiles is None else _sheet(tiles)
    if not finite.size:
        return Figure(title=title, summary="no finite values", counts=[], low="", high="", image=image)
    low, high = finite.min(), finite.max()
    summary = f"mean {brief(finite.mean())} · std {brief(finite.std())}"
    if finite.size < counted.size:
        summary = f"{1 - finite.size / counted.size:.1%} not finite"
    spare = 0 if low < high else max(1, abs(low))
    counts, _ = np.histogram(finite, _BINS, (low - spare, high + spare))
    ends = brief(low - spare), brief(high + spare)
    return Figure(title=title, summary=summary, counts=counts.tolist(), low=ends[0], high=ends[1], image=image)


def _within_one(values: Array) -> Array:
    finite = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    scaled: Array = finite / (np.abs(finite).max() or 1)
    return scaled


def _in_colour(filters: Array) -> Array:
    return np.moveaxis(127.5 + 127.5 * _within_one(filters), 1, -1)


def _signed(maps: Array) -> Array:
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

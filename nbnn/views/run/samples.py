"""Draws what a run's step shows, now and then."""

import logging
import math
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np
from PIL import Image, ImageDraw

from nbnn.api.run import Run
from nbnn.errors import TrainingError
from nbnn.graph.node import Array
from nbnn.views.run.plotting import BLUE, Picture
from nbnn.views.run.report import as_pixels

_log = logging.getLogger("nbnn")

_SHORTEST_GAP, _SHARE = 0.5, 0.02
_MOST_IMAGES, _COLUMNS, _MOST_POINTS, _MOST_LINES = 32, 8, 2000, 16
_WIDTH, _PLOT_SIZE, _GAP = 520, 260, 2


class SampleWatcher:
    """Sampling may compile, so it has a thread of its own, and takes only a small share of the run's time."""

    def __init__(self, run: Run, changed: Callable[[], None]) -> None:
        self._run, self._changed, self._lock = run, changed, threading.Lock()
        self._due = 0.0 if run._loop.recipe.step.sample_names else math.inf
        self._drawn_at: object = None
        self.pictures: list[Picture] = []

    def poke(self) -> None:
        is_due = self._run.state != "running" or time.monotonic() > self._due
        if is_due and self._is_stale() and not self._lock.locked():
            # No daemon: a thread that is compiling while the interpreter is torn down would crash it.
            with suppress(RuntimeError):  # Python is shutting down.
                threading.Thread(target=self.refresh, name="nbnn sampling", daemon=False).start()

    def refresh(self) -> None:
        with self._lock:
            if not self._is_stale():
                return
            began, is_first, self._drawn_at = time.monotonic(), self._drawn_at is None, self._moment()
            try:
                self.pictures = latest_pictures(self._run) or self.pictures
            except Exception:
                self._due = math.inf
                _log.exception('The samples of the run "%s" cannot be drawn.', self._run.name)
                return
            now = time.monotonic()
            self._due = now + max(0 if is_first else (now - began) / _SHARE, _SHORTEST_GAP)
        self._changed()

    def _moment(self) -> object:
        return self._run.generation, self._run.step, self._run.weights_step

    def _is_stale(self) -> bool:
        return self._due < math.inf and self._run._loop.has_values and self._drawn_at != self._moment()


def latest_pictures(run: Run) -> list[Picture]:
    """None of a run that has not begun, or whose model was edited since."""
    with suppress(TrainingError):
        if run._loop.has_values:
            return pictures_of(samples := run.samples(), samples.step)
    return []


def pictures_of(samples: Mapping[str, Array], step: int) -> list[Picture]:
    """All sets of points get the same axes, so that they can be compared."""
    arrays = {name: np.atleast_1d(each).astype(float) for name, each in samples.items()}
    points = [each[np.isfinite(each).all(1)] for each in arrays.values() if each.shape[1:] == (2,)]
    pictures = []
    for name, values in arrays.items():
        if values.shape[1:] == (2,):
            image, scale = _scatter(values[:_MOST_POINTS], np.concatenate(points))
        elif as_pixels(values[0]) is not None:
            image, scale = _grid(np.array([as_pixels(each) for each in values[:_MOST_IMAGES]]))
        else:
            image, scale = _lines(values.reshape(len(values) if values.ndim > 1 else 1, -1)[:_MOST_LINES])
        broken = "" if np.isfinite(values).all() else ", and some NaN or infinite"
        pictures.append(Picture(f"{name} at step {step:,}: {scale}{broken}", image))
    return pictures


def _stretched(values: Array, among: Array) -> tuple[Array, str]:
    """From 0 to 1, over the range of `among`; and that range in words."""
    finite = among[np.isfinite(among)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    return np.where(np.isfinite(values), (values - low) / (high - low or 1), 0), f"from {low:.3g} to {high:.3g}"


def _grid(images: Array) -> tuple[Image.Image, str]:
    levels, scale = _stretched(images, images)
    columns, (height, width) = min(len(images), _COLUMNS), images.shape[1:3]
    room = _WIDTH / _COLUMNS * (2 if columns <= _COLUMNS // 2 else 1) / max(height, width)
    zoom = int(room) or room
    across, down = (max(round(size * zoom), 1) + _GAP for size in (width, height))
    grid = Image.new("RGBA", (columns * across - _GAP, math.ceil(len(images) / columns) * down - _GAP))
    for place, pixels in enumerate(np.rint(255 * levels).astype(np.uint8)):
        tile = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        tile = tile.resize(
            (across - _GAP, down - _GAP), Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.BOX
        )
        grid.paste(tile, (place % columns * across, place // columns * down))
    return grid, f"values {scale}"


def _scatter(points: Array, among: Array) -> tuple[Image.Image, str]:
    points = points[np.isfinite(points).all(1)]
    (xs, across), (ys, up) = (_stretched(points[:, axis], among[:, axis]) for axis in (0, 1))
    draw = ImageDraw.Draw(image := Image.new("RGBA", (_PLOT_SIZE, _PLOT_SIZE)))
    for x, y in zip(_placed(xs, _PLOT_SIZE), _placed(1 - ys, _PLOT_SIZE), strict=True):
        draw.ellipse((x - 2, y - 2, x + 2, y + 2), BLUE)
    return image, f"x {across}, y {up}"


def _lines(rows: Array) -> tuple[Image.Image, str]:
    rows = rows[:, :: math.ceil(rows.shape[1] / _MOST_POINTS)].repeat(2 if rows.shape[1] == 1 else 1, 1)
    levels, scale = _stretched(rows, rows)
    draw = ImageDraw.Draw(image := Image.new("RGBA", (_WIDTH, _PLOT_SIZE)))
    xs = _placed(np.linspace(0, 1, rows.shape[1]), _WIDTH)
    for row in levels:
        draw.line(list(zip(xs, _placed(1 - row, _PLOT_SIZE), strict=True)), BLUE)
    return image, f"values {scale}"


def _placed(shares: Array, size: int) -> list[float]:
    """With a margin."""
    return list(4 + shares * (size - 9))

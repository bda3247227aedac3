"""A thumbnail for each box, of what it gives for the first example."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
from PIL import Image

from nbnn.graph.node import Array
from nbnn.views.graph.figures import signed_colours
from nbnn.views.graph.inspector import activations_in
from nbnn.views.graph.outline import Outline
from nbnn.views.graph.parts import Part
from nbnn.views.still import png_in_base64

_SIZE = 32
_MOST = 100


def previews_of(boxes: Iterable[Part], outline: Outline, activations: Mapping[str, Array]) -> dict[str, str]:
    found = ((part, each) for part in list(boxes)[:_MOST] for each in activations_in(part, outline, activations)[:1])
    return {part.key: _thumbnail(values, y.layout.channels_first) for part, (y, values) in found if values.size}


def _thumbnail(values: Array, channels_first: bool) -> str:
    """Of a map, the channel that varies most. Steps go down, and features across or in rows."""
    example = np.atleast_1d(values[0] if values.ndim else values).astype(np.float64)
    if example.ndim > 2:
        channels = example if channels_first else np.moveaxis(example, -1, 0)
        chosen = channels[np.nan_to_num(channels).reshape(len(channels), -1).std(1).argmax()]
        example = chosen[(len(chosen) // 2,) * (chosen.ndim > 2)].reshape(-1, chosen.shape[-1])
    elif example.ndim == 1 and len(example) > _SIZE:
        side = math.ceil(math.sqrt(len(example)))
        example = np.pad(example, (0, -len(example) % side)).reshape(-1, side)
    image = Image.fromarray(signed_colours(np.atleast_2d(example)).astype(np.uint8))
    resampling = Image.Resampling.BOX if min(image.size) > _SIZE else Image.Resampling.NEAREST
    return png_in_base64(image.resize((_SIZE, _SIZE), resampling))

"""Layers that a modeller would put before the inputs of a call that failed, to make them fit."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, cast

from nbnn import layers as L
from nbnn.network.layer import Layer
from nbnn.network.tensor import Tensor
from nbnn.network.wiring import Wiring

Adapters = tuple[str, dict[Tensor, Layer]]
"""What they do, with `{}` for the inputs' names, and the layer for each."""


def reshaping(inputs: Sequence[Tensor]) -> Iterator[Adapters]:
    if any(x.ndim > 2 for x in inputs):
        yield "Flatten {} first", {x: L.Flatten() for x in inputs if x.ndim > 2}
    if any(x.ndim == 4 for x in inputs):
        yield "Pool {} globally first", {x: L.GlobalAveragePooling2D() for x in inputs if x.ndim == 4}
    if len(inputs) == 1 and inputs[0].ndim == 3 and None not in (row := inputs[0].shape[1:]):
        yield "Give {} an axis of one channel first", {inputs[0]: L.Reshape((*cast(Sequence[int], row), 1))}


def matching(inputs: Sequence[Tensor], *, may_project: bool) -> Iterator[Adapters]:
    """Bring all inputs to the shape of one. The deepest comes first, so that it is a shortcut that changes."""
    if len(set(inputs)) < 2 or len({x.ndim for x in inputs}) > 1 or inputs[0].ndim < 2:
        return
    for target in sorted(dict.fromkeys(inputs), key=lambda x: -len(Wiring([x.call]).calls)):
        others = [x for x in inputs if (x.shape != target.shape if may_project else _size(x) != _size(target))]
        ways = [dict(_ways(x, target, may_project)) for x in others]
        for description in ways[0] if ways else ():
            if all(description in each for each in ways):
                yield description, {x: each[description] for x, each in zip(others, ways, strict=True)}


def _size(x: Tensor) -> Any:
    return x.shape[2:] if x.layout.channels_first else x.shape[1:-1]


def _ways(x: Tensor, target: Tensor, may_project: bool) -> Iterator[tuple[str, Layer]]:
    width = target.shape[1 if target.layout.channels_first else -1]
    own, wanted = _size(x), _size(target)
    convolution = {3: L.Conv1D, 4: L.Conv2D, 5: L.Conv3D}.get(x.ndim)
    if own == wanted and width:
        is_map = convolution and (x.ndim > 3 or x.layout.channels_first)
        yield f"Project {{}} to {width} channels", convolution(width, 1) if convolution and is_map else L.Dense(width)
    if own == wanted or None in (*own, *wanted) or convolution is None:
        return
    pairs = list(zip(own, wanted, strict=True))
    strides = tuple(round(a / b) or 1 for a, b in pairs)
    if all(math.ceil(a / stride) == b for (a, b), stride in zip(pairs, strides, strict=True)):
        if may_project and width:
            yield f"Project {{}} with a stride of {_one(strides)}", convolution(width, 1, strides=_one(strides))
        pooling = {3: L.AveragePooling1D, 4: L.AveragePooling2D, 5: L.AveragePooling3D}[x.ndim]
        yield f"Pool {{}} by {_one(strides)}", pooling(_one(strides), padding="same")
    elif x.ndim == 4 and all(b % a == 0 for a, b in pairs):
        factors = _one([b // a for a, b in pairs])
        yield f"Enlarge {{}} by {factors}", L.UpSampling2D(factors)
    elif x.ndim == 4:
        margins = tuple((abs(a - b) // 2, abs(a - b) - abs(a - b) // 2) for a, b in pairs)
        size = " by ".join(map(str, wanted))
        if all(a >= b for a, b in pairs):
            yield f"Crop {{}} to {size}", L.Cropping2D(margins)
        elif all(a <= b for a, b in pairs):
            yield f"Pad {{}} to {size}", L.ZeroPadding2D(margins)
        else:
            yield f"Resize {{}} to {size}", L.Resizing(*wanted)


def _one(values: Sequence[int]) -> Any:
    return values[0] if len(set(values)) == 1 else tuple(values)

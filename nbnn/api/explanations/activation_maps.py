"""Grad-CAM (Selvaraju and others, arXiv:1610.02391): a layer's channels, each weighted by its mean gradient."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any

import numpy as np

from nbnn.api.explanations.subject import Subject
from nbnn.data import frames
from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.graph.autodiff import gradients
from nbnn.graph.dtype import FLOAT32, is_float
from nbnn.graph.node import Array, Node, ancestry
from nbnn.network.tensor import Call
from nbnn.network.trace import current_trace
from nbnn.runtime.inference import Inference

_MOST_CHANNELS = 4


@dataclass(frozen=True)
class _CoarseMaps:
    """Takes the inputs, and then the place of a class for each row."""

    subject: Subject
    layer: str | None

    def __call__(self, batch: Sequence[Node]) -> list[Node]:
        results: list[tuple[Call, Sequence[Node]]] = []
        current_trace().results = results
        evidence = self.subject.evidence(batch[:-1])
        features, channels = self._last_map(results, set(ancestry([evidence])))
        (slopes,) = gradients([(evidence, ops.one_hot(batch[-1], evidence.shape[1]))], [features])
        weights = ops.mean(slopes, [axis for axis in (1, 2, 3) if axis != channels], keepdims=True)
        return [ops.relu(ops.sum(weights * features, channels))]

    def _last_map(self, results: Sequence[tuple[Call, Sequence[Node]]], behind: set[Node]) -> tuple[Node, int]:
        """With the axis of its channels."""
        names, maps = self.subject.network.wiring.names, dict[str | None, tuple[Node, int]]()
        # Before the first weights, a map holds pixels and no features.
        for call, nodes in dropwhile(lambda each: not each[0].layer.mixes_features, results):
            for y, node in zip(call.outputs, nodes, strict=True):
                channels = 1 if y.layout.channels_first else 3
                is_map = node.ndim == 4 and sum(size != 1 for size in node.shape[1:4]) > (node.shape[channels] != 1)
                if is_map and node in behind and is_float(node.dtype):
                    maps[names[call.layer]] = maps[None] = (node, channels)
        if not maps:
            raise ShapeError(
                "A class activation map needs a layer that gives a map, as Conv2D does, before the output."
            )
        if self.layer not in maps:
            raise ValueError(f"layer must be one that gives a map: {frames.listed(filter(None, list(maps)[::-1]))}.")
        return maps[self.layer]


def activation_maps(
    subject: Subject, inference: Inference, arrays: Sequence[Array], label: Any, layer: str | None
) -> Array:
    from PIL import Image

    places = subject.chosen(inference.run(subject, arrays)[0], label)
    (coarse,) = inference.run(_CoarseMaps(subject, layer), [*arrays, places])
    height, width = _size_of_images(arrays) or coarse.shape[1:]
    resized = (Image.fromarray(each).resize((width, height), Image.Resampling.BILINEAR) for each in coarse)
    maps = np.array(list(resized), FLOAT32).reshape(-1, height, width)
    return np.asarray(maps / np.maximum(maps.max((1, 2), keepdims=True), np.finfo(FLOAT32).tiny))


def _size_of_images(arrays: Sequence[Array]) -> tuple[int, ...] | None:
    """Of the first input that holds images. Channels are the shortest axis."""
    for shape in (each.shape[1:] for each in arrays if each.ndim in (3, 4)):
        is_first = len(shape) == 3 and shape[2] > _MOST_CHANNELS and shape[0] < shape[2]
        return shape[1:] if is_first and (shape[0] <= _MOST_CHANNELS or shape[1] == shape[2]) else shape[:2]
    return None

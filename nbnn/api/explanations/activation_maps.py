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
from nbnn.layers.image.interpolation import bilinear
from nbnn.network.tensor import Call
from nbnn.network.trace import current_trace
from nbnn.runtime.inference import Inference

_MOST_CHANNELS = 4


@dataclass(frozen=True)
class _Maps:
    """Takes the inputs, and then the place of a class for each row, unless that is to be the likeliest."""

    subject: Subject
    layer: str | None
    size: tuple[int, ...] | None

    def __call__(self, batch: Sequence[Node]) -> list[Node]:
        results: list[tuple[Call, Sequence[Node]]] = []
        current_trace().results = results
        count = len(self.subject.network.inputs)
        evidence = self.subject.evidence(batch[:count])
        places = batch[count] if batch[count:] else ops.argmax(evidence, 1)
        features, channels = self._last_map(results, set(ancestry([evidence])))
        (slopes,) = gradients([(evidence, ops.one_hot(places, evidence.shape[1]))], [features])
        weights = ops.mean(slopes, [axis for axis in (1, 2, 3) if axis != channels], keepdims=True)
        maps = ops.relu(ops.sum(weights * features, channels))
        if self.size is not None:
            maps = bilinear(maps[..., None], self.size)[..., 0]
        return [maps / ops.maximum(maps.max((1, 2), keepdims=True), float(np.finfo(FLOAT32).tiny))]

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
    places = [] if label is None else [subject.chosen(inference.run(subject, arrays)[0], label)]
    return inference.run(_Maps(subject, layer, _size_of_images(arrays)), [*arrays, *places])[0]


def _size_of_images(arrays: Sequence[Array]) -> tuple[int, ...] | None:
    """Of the first input that holds images. Channels are the shortest axis."""
    for shape in (each.shape[1:] for each in arrays if each.ndim in (3, 4)):
        is_first = len(shape) == 3 and shape[2] > _MOST_CHANNELS and shape[0] < shape[2]
        return shape[1:] if is_first and (shape[0] <= _MOST_CHANNELS or shape[1] == shape[2]) else shape[:2]
    return None

"""The same model in PyTorch, at its best eager settings: channels-last memory and fused Adam."""

import operator

import numpy as np
import torch
from torch import nn

import nbnn
from nbnn import layers as L


def _activated(module, layer):
    return nn.Sequential(module, nn.ReLU(inplace=True)) if layer.activation == "relu" else module


def _twin_of(layer, shape):
    match layer:
        case L.Dense():
            return _activated(nn.Linear(shape[-1], layer.units), layer)
        case L.Conv2D():
            padding = (
                layer.kernel_size[0] // 2
                if layer.padding == "same"
                else 0
                if layer.padding == "valid"
                else layer.padding
            )
            module = nn.Conv2d(shape[-1], layer.filters, layer.kernel_size, layer.strides, padding, groups=layer.groups)
            return _activated(module, layer)
        case L.MaxPooling2D():
            return nn.MaxPool2d(layer.pool_size, layer.strides, 0 if layer.padding == "valid" else layer.padding)
        case L.BatchNormalization():
            return (nn.BatchNorm2d if len(shape) == 4 else nn.BatchNorm1d)(shape[-1])
        case L.GlobalAveragePooling2D():
            return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        case L.ReLU():
            return nn.ReLU(inplace=True)
        case L.Dropout():
            return nn.Dropout(layer.rate)
        case L.Flatten():
            # In the order of memory, so that it copies nothing.
            return lambda x: x.permute(0, 2, 3, 1).flatten(1)
        case L.Merge(mode="concat"):
            return lambda *parts: torch.cat(parts, 1)
    return getattr(operator, layer.op)


class Twin(nn.Module):
    def __init__(self, model: nbnn.Model) -> None:
        super().__init__()
        tensors = [*model.inputs, *(call.outputs[0] for call in model.wiring.calls)]
        self.steps = [
            (_twin_of(call.layer, call.inputs[0].shape), [tensors.index(x) for x in call.inputs])
            for call in model.wiring.calls
        ]
        self.parts = nn.ModuleList(step for step, _ in self.steps if isinstance(step, nn.Module))
        self.to(memory_format=torch.channels_last)
        self.optimizer = torch.optim.Adam(self.parameters(), fused=True)

    def forward(self, x):
        values = [x.permute(0, 3, 1, 2) if x.ndim == 4 else x]
        for step, sources in self.steps:
            values.append(step(*[values[source] for source in sources]))
        return values[-1]

    def fit(self, x: np.ndarray, y: np.ndarray, batch: int, steps: int) -> None:
        self.train()
        inputs, labels, order = torch.from_numpy(x), torch.from_numpy(y), torch.randperm(len(x)).split(batch)
        for step in range(steps):
            rows = order[step % len(order)]
            self.optimizer.zero_grad()
            nn.functional.cross_entropy(self(inputs[rows]), labels[rows]).backward()
            self.optimizer.step()

    def predict(self, x: np.ndarray) -> np.ndarray:
        if self.training:
            self.eval()
        with torch.inference_mode():
            return self(torch.from_numpy(x)).numpy()

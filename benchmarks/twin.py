"""The same model in PyTorch, at its best eager settings: channels-last memory and fused Adam."""

import operator
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

import nbnn
from nbnn import layers as L

CORES = torch.get_num_threads()


def on_best_threads(measure: Callable[[], float]) -> Callable[[], float]:
    """`measure`, on the better of one thread and all. Small models are quicker on one."""

    def on(threads: int) -> float:
        torch.set_num_threads(threads)
        return measure()

    best = min({1, CORES}, key=on)
    return lambda: on(best)


def _activated(module, layer):
    activations = {"relu": nn.ReLU(inplace=True), "gelu": nn.GELU(), "tanh": nn.Tanh()}
    return nn.Sequential(module, activations[layer.activation]) if layer.activation in activations else module


class Recurrent(nn.Module):
    def __init__(self, layer, features):
        super().__init__()
        self.inner = (nn.LSTM if isinstance(layer, L.LSTM) else nn.GRU)(features, layer.units, batch_first=True)
        self.steps = slice(None) if layer.return_sequences else -1

    def forward(self, x):
        return self.inner(x)[0][:, self.steps]


class SelfAttention(nn.Module):
    """Quicker than nn.MultiheadAttention: one projection, and the fused kernel."""

    def __init__(self, layer, width):
        super().__init__()
        self.layer, size = layer, layer.num_heads * layer.key_dim
        self.inward, self.outward = nn.Linear(width, 3 * size), nn.Linear(size, width)

    def forward(self, x, _):
        heads = self.inward(x).unflatten(2, (3, self.layer.num_heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*heads, is_causal=self.layer.use_causal_mask)
        return self.outward(mixed.transpose(1, 2).flatten(2))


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
        case L.AveragePooling2D():
            return nn.AvgPool2d(layer.pool_size)
        case L.GlobalAveragePooling1D():
            return lambda x: x.mean(1)
        case L.Embedding():
            return nn.Embedding(layer.input_dim, layer.output_dim)
        case L.LSTM() | L.GRU():
            return Recurrent(layer, shape[-1])
        case L.MultiHeadAttention():
            return SelfAttention(layer, shape[-1])
        case L.LayerNormalization():
            return nn.LayerNorm(shape[-1])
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

    def parameter_count(self) -> int:
        return sum(each.numel() for each in self.parameters())

    def loss(self, x, labels):
        return nn.functional.cross_entropy(self(x), labels)

    def fit(self, x: np.ndarray, y: np.ndarray, batch: int, steps: int) -> None:
        self.train()
        inputs, labels, order = torch.from_numpy(x), torch.from_numpy(y), torch.randperm(len(x)).split(batch)
        for step in range(steps):
            rows = order[step % len(order)]
            self.optimizer.zero_grad()
            self.loss(inputs.index_select(0, rows), labels[rows]).backward()
            self.optimizer.step()

    def predict(self, x: np.ndarray) -> np.ndarray:
        if self.training:
            self.eval()
        with torch.inference_mode():
            return self(torch.from_numpy(x)).numpy()

"""Models of the kind that people bring, as PyTorch modules, each with a batch of made-up data."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from torch import nn
from torch.nn import functional as F

CLASSES = 10


class Block(nn.Module):
    def __init__(self, width, heads, causal):
        super().__init__()
        self.heads, self.causal = heads, causal
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.projections, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.dense = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        parts = self.projections(self.first_norm(x)).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        x = x + self.mix(F.scaled_dot_product_attention(q, k, v, is_causal=self.causal).transpose(1, 2).flatten(2))
        return x + self.dense(self.second_norm(x))


class Transformer(nn.Module):
    def __init__(self, words, width, blocks, heads, causal=False):
        super().__init__()
        self.embedding, self.head = nn.Embedding(words, width), nn.Linear(width, CLASSES)
        self.blocks = nn.Sequential(*(Block(width, heads, causal) for _ in range(blocks)))

    def forward(self, ids):
        return self.head(self.blocks(self.embedding(ids)).mean(1))


def normed_conv(channels, filters, size, stride, groups=1):
    conv = nn.Conv2d(channels, filters, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(filters))


def pooled_head(channels):
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES)]


class Residual(nn.Module):
    def __init__(self, channels, filters):
        super().__init__()
        stride = filters // channels
        self.first, self.second = normed_conv(channels, filters, 3, stride), normed_conv(filters, filters, 3, 1)
        self.skip = nn.Identity() if stride == 1 else normed_conv(channels, filters, 1, stride)

    def forward(self, x):
        return F.relu(self.second(F.relu(self.first(x))) + self.skip(x))


def resnet18():
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [normed_conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    return nn.Sequential(*stem, *map(Residual, widths, widths[1:]), *pooled_head(512))


class Large(NamedTuple):
    module: Callable[[], nn.Module]
    shape: tuple[int, ...]
    """Of one batch."""
    words: int | None = None

    def data(self, batches):
        random, shape = np.random.default_rng(0), (batches * self.shape[0], *self.shape[1:])
        x = random.integers(self.words, size=shape) if self.words else random.standard_normal(shape, np.float32)
        return x, random.integers(CLASSES, size=len(x))


LARGE = {
    "minilm": Large(lambda: Transformer(30_522, 384, 6, 12), (16, 64), 30_522),
    "long-context": Large(lambda: Transformer(256, 128, 2, 4, causal=True), (4, 1024), 256),
    "resnet18": Large(resnet18, (16, 3, 128, 128)),
}

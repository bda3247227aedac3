"""Seeded PyTorch modules of five well-known families, in sizes that nobody has tuned the compiler for."""

import random
from itertools import pairwise

from large_models import CLASSES, LARGE, Block, Large, Transformer, normed_conv, pooled_head
from torch import nn


class Skipped(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class VisionTransformer(nn.Module):
    def __init__(self, patch, width, blocks, heads):
        super().__init__()
        self.patches, self.head = nn.Conv2d(3, width, patch, patch), nn.Linear(width, CLASSES)
        self.blocks = nn.Sequential(*(Block(width, heads, False) for _ in range(blocks)), nn.LayerNorm(width))

    def forward(self, x):
        return self.head(self.blocks(self.patches(x).flatten(2).transpose(1, 2)).mean(1))


def _text(draw: random.Random) -> Large:
    words, heads, blocks = draw.randint(2000, 50_000), draw.choice([4, 6, 8]), draw.randint(2, 4)
    width, causal = heads * draw.choice([32, 48, 64]), draw.random() < 0.5
    shape = (draw.choice([4, 8, 12]), draw.randint(40, 200))
    return Large(lambda: Transformer(words, width, blocks, heads, causal), shape, words)


def _vision(draw: random.Random) -> Large:
    patch, heads, blocks = draw.choice([4, 8, 16]), draw.choice([3, 4, 6]), draw.randint(2, 4)
    width, side = heads * draw.choice([32, 64]), patch * draw.randint(6, 12)
    return Large(lambda: VisionTransformer(patch, width, blocks, heads), (draw.choice([8, 12, 16]), 3, side, side))


def _stages(draw: random.Random, block) -> Large:
    """Each stage halves the picture and doubles the channels."""
    stem, side = 8 * draw.randint(3, 8), 16 * draw.randint(4, 8)
    widths = [stem, 2 * stem, 4 * stem, 8 * stem]

    def module():
        stages = [[normed_conv(a, b, 3, 2), nn.ReLU(), Skipped(*block(b)), nn.ReLU()] for a, b in pairwise(widths)]
        layers = (layer for stage in stages for layer in stage)
        return nn.Sequential(normed_conv(3, stem, 3, 2), nn.ReLU(), *layers, *pooled_head(widths[-1]))

    return Large(module, (draw.choice([8, 16, 24, 32]), 3, side, side))


def _sandwich(width: int, inside: int, groups: int, activation) -> list[nn.Module]:
    middle = normed_conv(inside, inside, 3, 1, groups)
    return [normed_conv(width, inside, 1, 1), activation(), middle, activation(), normed_conv(inside, width, 1, 1)]


def _bottleneck(draw: random.Random) -> Large:
    """The blocks of ResNet-50."""
    return _stages(draw, lambda width: _sandwich(width, width // 4, 1, nn.ReLU))


def _inverted(draw: random.Random) -> Large:
    """The blocks of MobileNetV2."""
    return _stages(draw, lambda width: _sandwich(width, 4 * width, 4 * width, nn.ReLU6))


def _dense(draw: random.Random) -> Large:
    widths = [draw.randint(500, 2500) for _ in range(draw.randint(3, 5))]

    def module():
        hidden = (each for a, b in pairwise(widths) for each in (nn.Linear(a, b), nn.LayerNorm(b), nn.SiLU()))
        return nn.Sequential(*hidden, nn.Linear(widths[-1], CLASSES))

    return Large(module, (draw.choice([64, 128, 256, 512]), widths[0]))


_FAMILIES = {"text": _text, "vision": _vision, "bottleneck": _bottleneck, "inverted": _inverted, "dense": _dense}
DRAWN = [f"{family}-{seed}" for seed, family in enumerate(_FAMILIES)]


def large_named(name: str) -> Large:
    """A drawn model's name is a family and any seed."""
    family, _, seed = name.rpartition("-")
    return LARGE[name] if name in LARGE else _FAMILIES[family](random.Random(int(seed)))

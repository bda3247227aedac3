"""Times a training step of image models through `fit`, beside PyTorch with channels-last memory and fused Adam."""

import numpy as np
import torch
from report import compared, header
from timing import alternating, seconds_a_step, seconds_each
from torch import nn
from torch.nn import functional as F
from twin import Twin
from workloads import dense, stages

import nbnn
from nbnn import layers as L

BATCH = 32
MOBILE_STAGES = ((64, 1), (128, 2), (128, 1), (256, 2))


def unet(x, transposed):
    def block(x, filters):
        for _ in range(2):
            x = L.Conv2D(filters, 3, padding="same", activation="relu")(x)
        return x

    skips = []
    for filters in (16, 32):
        skips.append(block(x, filters))
        x = L.MaxPooling2D(2)(skips[-1])
    x = block(x, 64)
    for skip in reversed(skips):
        filters = skip.shape[-1]
        enlarge = L.Conv2DTranspose(filters, 2, 2) if transposed else L.UpSampling2D(interpolation="bilinear")
        x = block(L.Concatenate()([enlarge(x), skip]), filters)
    return L.Conv2D(4, 1)(x)


class TorchUNet(nn.Module):
    def __init__(self, transposed):
        super().__init__()

        def block(channels, filters):
            first, second = (nn.Conv2d(each, filters, 3, padding=1) for each in (channels, filters))
            return nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True))

        self.down = nn.ModuleList([block(3, 16), block(16, 32)])
        self.bottom, self.head = block(32, 64), nn.Conv2d(16, 4, 1)
        self.enlarge = nn.ModuleList(
            nn.ConvTranspose2d(2 * n, n, 2, 2) if transposed else nn.Upsample(scale_factor=2, mode="bilinear")
            for n in (32, 16)
        )
        self.up = nn.ModuleList(block((2 if transposed else 3) * n, n) for n in (32, 16))

    def forward(self, x):
        skips = []
        for block in self.down:
            skips.append(block(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for enlarge, block in zip(self.enlarge, self.up, strict=True):
            x = block(torch.cat([enlarge(x), skips.pop()], 1))
        return self.head(x)


def mobile(x):
    x = L.ReLU()(L.BatchNormalization()(L.Conv2D(32, 3, 2, padding=1, use_bias=False)(x)))
    for filters, strides in MOBILE_STAGES:
        x = L.ReLU()(L.BatchNormalization()(L.DepthwiseConv2D(3, strides, padding=1, use_bias=False)(x)))
        x = L.ReLU()(L.BatchNormalization()(L.Conv2D(filters, 1, use_bias=False)(x)))
    return dense(L.GlobalAveragePooling2D()(x), 10)


def torch_mobile():
    def unit(channels, filters, size, strides=1, groups=1):
        convolution = nn.Conv2d(channels, filters, size, strides, size // 2, groups=groups, bias=False)
        return [convolution, nn.BatchNorm2d(filters), nn.ReLU(inplace=True)]

    parts, channels = unit(3, 32, 3, 2), 32
    for filters, strides in MOBILE_STAGES:
        parts += unit(channels, channels, 3, strides, channels) + unit(channels, filters, 1)
        channels = filters
    return nn.Sequential(*parts, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10))


def augmented(x):
    x = L.RandomFlip("horizontal")(L.RandomCrop(32, 32)(L.ZeroPadding2D(4)(x)))
    return dense(stages(x, 3, 16, 32), 10)


class TorchAugmented(nn.Module):
    """Crops and flips the whole batch at once, with a draw for each image."""

    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList([nn.Conv2d(3, 16, 3, padding=1), nn.Conv2d(16, 32, 3, padding=1)])
        self.head = nn.Linear(8 * 8 * 32, 10)

    def forward(self, x):
        windows = F.pad(x, (4,) * 4).unfold(2, 32, 1).unfold(3, 32, 1).movedim(1, -1)
        top, left = torch.randint(9, (2, len(x)))
        x = windows[torch.arange(len(x)), top, left]
        x = torch.where(torch.rand(len(x), 1, 1, 1) < 0.5, x.flip(2), x).movedim(-1, 1)
        for convolution in self.stages:
            x = F.max_pool2d(convolution(x).relu_(), 2)
        return self.head(x.movedim(1, -1).flatten(1))


class WrittenTwin(Twin):
    """Trains a module that is written out, on images of bytes."""

    def __init__(self, module):
        nn.Module.__init__(self)
        self.module = module.to(memory_format=torch.channels_last)
        self.optimizer = torch.optim.Adam(self.parameters(), fused=True)

    def forward(self, x):
        return self.module(x.permute(0, 3, 1, 2) * (1 / 255))


MODELS = {
    "U-Net, transposed": (32, lambda x: unet(x, transposed=True), TorchUNet(transposed=True)),
    "U-Net, bilinear": (32, lambda x: unet(x, transposed=False), TorchUNet(transposed=False)),
    "depthwise": (64, mobile, torch_mobile()),
    "augmented": (32, augmented, TorchAugmented()),
}


def compare(side, wire, module):
    image, random, twin = nbnn.Input((side, side, 3)), np.random.default_rng(0), WrittenTwin(module)
    model = nbnn.Model(image, wire(L.Rescaling(1 / 255)(image)), seed=0, device="cpu")
    *places, classes = model.output.shape[1:]
    x = random.integers(256, size=(32 * BATCH, side, side, 3), dtype=np.uint8)
    y = random.integers(classes, size=(len(x), *places))
    twin.fit(x, y, BATCH, 2)
    return alternating(
        lambda: seconds_a_step(model, x, y, BATCH), lambda: seconds_each(lambda steps: twin.fit(x, y, BATCH, steps))
    )


if __name__ == "__main__":
    header("model", "nbnn, ms", "PyTorch, ms", "ratio")
    for name, workload in MODELS.items():
        compared(name, *compare(*workload))

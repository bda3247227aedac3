"""Times loading timm's ResNet-18, and steps of fine-tuning it, beside PyTorch."""

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from meters import call_timer
from report import compared, header
from safetensors.torch import load_file
from timing import alternating, seconds_a_step, seconds_each
from torch import nn

import nbnn
from nbnn import layers as L

SIZE, BATCH, CLASSES = 96, 16, 10
STAGES = {"layer1": (64, 64, 1), "layer2": (64, 128, 2), "layer3": (128, 256, 2), "layer4": (256, 512, 2)}
LEARNING = {"head only": ("fc",), "last stage": ("layer4", "fc"), "all layers": ("",)}


def ours(classes: int) -> nbnn.Model:
    def unit(x, filters, size, stride, names):
        convolution = L.Conv2D(filters, size, stride, padding=size // 2, use_bias=False, name=names[0])
        return L.BatchNormalization(epsilon=1e-5, name=names[1])(convolution(x))

    image = nbnn.Input((SIZE, SIZE, 3))
    x = L.MaxPooling2D(3, 2, padding=1)(L.ReLU()(unit(image, 64, 7, 2, ("conv1", "bn1"))))
    for stage, (_, filters, first_stride) in STAGES.items():
        for path, stride in ((f"{stage}.0", first_stride), (f"{stage}.1", 1)):
            y = L.ReLU()(unit(x, filters, 3, stride, (f"{path}.conv1", f"{path}.bn1")))
            skip = unit(x, filters, 1, 2, (f"{path}.downsample.0", f"{path}.downsample.1")) if stride > 1 else x
            x = L.ReLU()(skip + unit(y, filters, 3, 1, (f"{path}.conv2", f"{path}.bn2")))
    return nbnn.Model(image, L.Dense(classes, name="fc")(L.GlobalAveragePooling2D()(x)))


class Block(nn.Module):
    def __init__(self, channels: int, filters: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(channels, filters, 3, stride, 1, bias=False), nn.BatchNorm2d(filters)
        self.conv2, self.bn2 = nn.Conv2d(filters, filters, 3, 1, 1, bias=False), nn.BatchNorm2d(filters)
        skip = [nn.Conv2d(channels, filters, 1, stride, bias=False), nn.BatchNorm2d(filters)] if stride > 1 else []
        self.downsample = nn.Sequential(*skip)

    def forward(self, x):
        return self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).add_(self.downsample(x)).relu_()


def theirs(classes: int) -> nn.Module:
    parts = {"conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(64)}
    parts |= {"relu": nn.ReLU(inplace=True), "pool": nn.MaxPool2d(3, 2, 1)}
    parts |= {name: nn.Sequential(Block(*sizes), Block(sizes[1], sizes[1], 1)) for name, sizes in STAGES.items()}
    parts |= {"mean": nn.AdaptiveAvgPool2d(1), "flat": nn.Flatten(), "fc": nn.Linear(512, classes)}
    module = nn.Sequential()
    for name, part in parts.items():
        module.add_module(name, part)
    return module.to(memory_format=torch.channels_last)


def loading(path: str) -> list[float]:
    model, module = ours(1000), theirs(1000)
    return alternating(
        call_timer(model.load_params, path, duration=0.2),
        call_timer(lambda: module.load_state_dict(load_file(path)), duration=0.2),
    )


def stepping(path: str, learning: tuple[str, ...]) -> list[float]:
    random = np.random.default_rng(0)
    x, y = random.normal(size=(BATCH, SIZE, SIZE, 3)).astype(np.float32), np.arange(BATCH) % CLASSES
    whole, module = ours(1000), theirs(1000)
    whole.load_params(path)
    module.load_state_dict(load_file(path))
    model = nbnn.Model(whole.inputs, L.Dense(CLASSES, name="fc")(whole["fc"].input))
    module.fc = nn.Linear(512, CLASSES)
    for layer in model.layers:
        layer.trainable = layer.name.startswith(learning)
    for name, part in module.named_children():
        part.train(name.startswith(learning)).requires_grad_(name.startswith(learning))
    optimizer = torch.optim.Adam([each for each in module.parameters() if each.requires_grad], fused=True)
    images, labels = torch.tensor(x).permute(0, 3, 1, 2), torch.tensor(y)

    def pytorch(steps: int) -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(images), labels).backward()
            optimizer.step()

    pytorch(1)
    return alternating(lambda: seconds_a_step(model, x, y, BATCH), lambda: seconds_each(pytorch))


if __name__ == "__main__":
    file = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    header("job", "nbnn, ms", "PyTorch, ms", "ratio")
    compared("load", *loading(file))
    for label, starts in LEARNING.items():
        compared(f"step, {label}", *stepping(file, starts))

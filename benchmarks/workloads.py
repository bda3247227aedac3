"""The models that are timed: five standard ones, and others that cover further shapes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import nbnn
from nbnn import layers as L


class Workload(NamedTuple):
    shape: tuple[int, ...]
    batch: int
    wire: Callable

    def model(self) -> nbnn.Model:
        x = nbnn.Input(self.shape)
        return nbnn.Model(x, self.wire(x), seed=0, device="cpu")

    def data(self, batches: int = 64) -> tuple[np.ndarray, np.ndarray]:
        random, rows = np.random.default_rng(0), batches * self.batch
        classes = self.wire(nbnn.Input(self.shape)).shape[-1]
        return random.standard_normal((rows, *self.shape), np.float32), random.integers(classes, size=rows)


def dense(x, *widths):
    for width in widths[:-1]:
        x = L.Dense(width, activation="relu")(x)
    return L.Dense(widths[-1])(x)


def stages(x, size, *filters):
    for count in filters:
        x = L.MaxPooling2D(2)(L.Conv2D(count, size, padding="same", activation="relu")(x))
    return L.Flatten()(x)


def normalized(x, filters, size=3, strides=1, groups=1):
    return L.BatchNormalization()(L.Conv2D(filters, size, strides, padding=size // 2, groups=groups)(x))


def residual(x, widths, depth):
    for width in widths:
        for _ in range(depth):
            strides = 1 if width == x.shape[-1] else 2
            y = normalized(L.ReLU()(normalized(x, width, strides=strides)), width)
            x = L.ReLU()((x if strides == 1 else L.Conv2D(width, 1, strides)(x)) + y)
    return L.GlobalAveragePooling2D()(x)


def resnet20(x):
    return dense(residual(L.ReLU()(normalized(x, 16)), (16, 32, 64), 3), 10)


def resnet10(x):
    x = L.MaxPooling2D(3, 2, padding=1)(L.ReLU()(normalized(x, 64, 7, 2)))
    return dense(residual(x, (64, 128, 256, 512), 1), 1000)


def separable(x):
    x = L.ReLU()(normalized(x, 24, strides=2))
    for filters, strides in ((40, 1), (72, 2), (72, 1), (144, 2)):
        x = L.ReLU()(normalized(x, x.shape[-1], strides=strides, groups=x.shape[-1]))
        x = L.ReLU()(normalized(x, filters, 1))
    return dense(L.GlobalAveragePooling2D()(x), 37)


def branches(x):
    both = L.Concatenate()([L.Conv2D(16, size, padding="same", activation="relu")(x) for size in (3, 5)])
    return dense(L.Dropout(0.25)(L.Flatten()(L.MaxPooling2D(2)(both))), 10)


def regularized(x):
    for width in (300, 100):
        x = L.Dropout(0.2)(L.ReLU()(L.BatchNormalization()(L.Dense(width)(x))))
    return dense(x, 26)


STANDARD = {
    "tabular": Workload((30,), 32, lambda x: dense(x, 64, 64, 2)),
    "mlp": Workload((784,), 128, lambda x: dense(x, 256, 128, 10)),
    "lenet": Workload((28, 28, 1), 64, lambda x: dense(stages(x, 5, 6, 16), 120, 84, 10)),
    "convnet": Workload((28, 28, 1), 128, lambda x: dense(stages(x, 3, 32, 64), 10)),
    "resnet20": Workload((32, 32, 3), 64, resnet20),
}

OTHERS = {
    "branches": Workload((8, 8, 1), 32, branches),
    "regularized": Workload((617,), 50, regularized),
    "odd-conv": Workload((45, 37, 3), 23, lambda x: dense(stages(x, 3, 3, 17, 50), 33, 7)),
    "wide": Workload((2048,), 32, lambda x: dense(x, 2048, 2048, 10)),
    "large-batch": Workload((1000,), 1024, lambda x: dense(x, 1000, 1000, 100)),
    "one-row": Workload((500,), 1, lambda x: dense(x, 500, 500, 10)),
    "large-image": Workload((192, 192, 3), 2, lambda x: dense(stages(x, 3, 32, 64, 64), 5)),
    "separable": Workload((64, 64, 3), 32, separable),
    "resnet10": Workload((128, 128, 3), 16, resnet10),
}

"""The models that are timed: five standard ones, and others that cover further shapes."""

import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import nbnn
from nbnn import layers as L
from nbnn.api.fit_setup import prepare
from nbnn.training.step.timetable import Batch

_MOST_DATA = 2**26


class Workload(NamedTuple):
    shape: tuple[int, ...]
    batch: int
    wire: Callable
    ids: int = 0
    """If the inputs are ids: how many there are."""
    imported: bool = False
    """Whether nbnn gets the model from MXNet's files, and so computes on channels-first maps."""

    def input(self, name: str | None = None) -> nbnn.Tensor:
        return nbnn.Input(self.shape, dtype="int32" if self.ids else "float32", name=name)

    def model(self, name: str | None = None) -> nbnn.Model:
        """`name` is that of its input."""
        x = self.input(name)
        return nbnn.Model(x, self.wire(x), seed=0, device="cpu")

    def channels_first(self) -> nbnn.Model:
        maps = nbnn.Input((self.shape[-1], *self.shape[:-1]), name="data")
        # Pooling single pixels changes nothing, and tells the later layers the layout.
        return nbnn.Model(maps, self.wire(L.MaxPooling2D(1, data_format="channels_first")(maps)))

    def ours(self, x: np.ndarray) -> tuple[nbnn.Model, np.ndarray]:
        """The model to time in nbnn, and the inputs in its layout."""
        if not self.imported:
            return self.model(), x
        x = np.moveaxis(x, -1, 1).copy()
        with tempfile.TemporaryDirectory() as folder:
            files = self.channels_first().export_mxnet(Path(folder, "model"))
            model = nbnn.load(*files, input_shapes={"data": (1, *x.shape[1:])})
        model.device = "cpu"
        return model, x

    def step_program(self, precision: str = "float32"):
        """What `fit` compiles for cross-entropy and Adam, with no metrics."""
        x, y = self.data(2)
        given = {"x": x, "y": y, "loss": "cross_entropy", "metrics": [], "batch_size": self.batch}
        given["precision"] = precision
        return prepare(self.model(), nbnn.Model.fit.__kwdefaults__ | given).graph.program(Batch(True, self.batch))

    def parameter_count(self) -> int:
        """Of those that learn."""
        return sum(math.prod(each.shape) for each in self.model().all_parameters() if each.kind == "learned")

    def check_twin(self, parameters: int) -> None:
        if parameters != (ours := self.parameter_count()):
            raise ValueError(f"The twin has {parameters} parameters, and nbnn's model has {ours}.")

    @property
    def batch_bytes(self) -> int:
        return 4 * self.batch * math.prod(self.shape)

    def batches(self, wanted: int = 64) -> int:
        """Fewer than wanted, if the data would be large."""
        return min(wanted, max(2, _MOST_DATA // self.batch_bytes))

    def rows(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        return self._replace(batch=count).data(batches=1)

    def data(self, batches: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        random, rows = np.random.default_rng(0), (batches or self.batches()) * self.batch
        classes = self.wire(self.input()).shape[-1]
        shape = (rows, *self.shape)
        x = (
            random.integers(self.ids, size=shape, dtype=np.int32)
            if self.ids
            else random.standard_normal(shape, np.float32)
        )
        return x, random.integers(classes, size=rows)


def dense(x, *widths):
    for width in widths[:-1]:
        x = L.Dense(width, activation="relu")(x)
    return L.Dense(widths[-1])(x)


def stages(x, size, *filters):
    for count in filters:
        x = L.MaxPooling2D(2)(L.Conv2D(count, size, padding="same", activation="relu")(x))
    return L.Flatten()(x)


def channels(x):
    return x.shape[1 if x.layout.channels_first else -1]


def normalized(x, filters, size=3, strides=1, groups=1):
    return L.BatchNormalization()(L.Conv2D(filters, size, strides, padding=size // 2, groups=groups)(x))


def residual(x, widths, depth):
    for width in widths:
        for _ in range(depth):
            strides = 1 if width == channels(x) else 2
            y = normalized(L.ReLU()(normalized(x, width, strides=strides)), width)
            x = L.ReLU()((x if strides == 1 else L.Conv2D(width, 1, strides)(x)) + y)
    return L.GlobalAveragePooling2D()(x)


def resnet20(x):
    return dense(residual(L.ReLU()(normalized(x, 16)), (16, 32, 64), 3), 10)


def resnet(x, depth, classes=1000):
    x = L.MaxPooling2D(3, 2, padding=1)(L.ReLU()(normalized(x, 64, 7, 2)))
    return dense(residual(x, (64, 128, 256, 512), depth), classes)


def separable(x, stem=24, blocks=((40, 1), (72, 2), (72, 1), (144, 2)), classes=37):
    x = L.ReLU()(normalized(x, stem, strides=2))
    for filters, strides in blocks:
        x = L.ReLU()(normalized(x, channels(x), strides=strides, groups=channels(x)))
        x = L.ReLU()(normalized(x, filters, 1))
    return dense(L.GlobalAveragePooling2D()(x), classes)


def mobilenet(x):
    blocks = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1)]
    return separable(x, 32, blocks, 1000)


def recurrent(x, kind, units, depth, classes):
    for level in range(depth):
        x = kind(units, return_sequences=level < depth - 1)(x)
    return dense(x, classes)


def transformer(x, heads, depth, classes, causal=False):
    width = x.shape[-1]
    for _ in range(depth):
        y = L.LayerNormalization()(x)
        x = x + L.MultiHeadAttention(heads, width // heads)(y, y, use_causal_mask=causal)
        x = x + L.Dense(width)(L.Dense(4 * width, activation="gelu")(L.LayerNormalization()(x)))
    return dense(L.GlobalAveragePooling1D()(x), classes)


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
    "resnet10": Workload((128, 128, 3), 16, lambda x: resnet(x, 1)),
    "lstm": Workload((50, 32), 32, lambda x: recurrent(x, L.LSTM, 128, 1, 10)),
    "gru": Workload((100,), 64, lambda x: recurrent(L.Embedding(10_000, 64)(x), L.GRU, 64, 2, 2), ids=10_000),
    "transformer": Workload((128,), 32, lambda x: transformer(L.Embedding(96, 128)(x), 4, 4, 96, True), ids=96),
    "resnet18": Workload((224, 224, 3), 8, lambda x: resnet(x, 2), imported=True),
    "mobilenet": Workload((224, 224, 3), 8, mobilenet, imported=True),
}

# At sizes for a GPU.
LARGE = {
    "resnet18": Workload((224, 224, 3), 64, lambda x: resnet(x, 2)),
    "bert-small": Workload((128,), 32, lambda x: transformer(L.Embedding(30_522, 512)(x), 8, 4, 2), ids=30_522),
    "minilm": Workload((128,), 32, lambda x: transformer(L.Embedding(30_522, 384)(x), 12, 6, 2), ids=30_522),
    "long-text": Workload((2048,), 4, lambda x: transformer(L.Embedding(96, 512)(x), 8, 2, 96, True), ids=96),
}

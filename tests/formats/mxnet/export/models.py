"""Models that are built in nbnn, by name. Each function gives the inputs and the outputs."""

import math
from functools import partial

import numpy as np

import nbnn
from nbnn import Input, ops
from nbnn import layers as L
from nbnn.layers.activation import ACTIVATIONS
from nbnn.layers.merge_layer import MODES

BUILDERS = {}
RAMP = np.linspace(-1, 1, 60, dtype=np.float32)


def built(function):
    BUILDERS[function.__name__] = function
    return function


def image(shape=(7, 6, 3)):
    return Input(shape, name="image")


def on_map(function, shape=(7, 6, 3)):
    """Apply a function to an input, and to a map that MXNet holds channels-first."""
    x = image(shape)
    return x, [function(x), function(L.Conv2D(3, 1)(x))]


@built
def classifier():
    x = image((12, 12, 3))
    y = L.BatchNormalization()(L.Conv2D(4, 3, padding="same", activation="relu")(L.Rescaling((1, 2, 3), 0.5)(x)))
    y = L.concatenate([y + L.Conv2D(4, 1)(y), L.Conv2D(2, 5, padding="same")(y)])
    y = L.Dropout(0.5)(L.Flatten()(L.MaxPooling2D()(L.Dropout(0.1, (None, 1, 1, None))(y))))
    return x, L.Dense(5, activation="softmax")(L.BatchNormalization()(y) * 2)


@built
def flattened_maps():
    x, flat = image(), Input((5,), name="flat")
    a, b = L.Flatten()(L.Conv2D(2, 3)(x)), L.Flatten()(x)
    both = L.concatenate([flat, a, b, flat])
    outputs = [L.Dense(3)(both), both, L.Dense(2)(b), a[:, 3:9], a + L.Dense(40)(flat), a * RAMP[:40]]
    return [flat, x], [*outputs, L.Reshape((5, 4, 2))(a), Gated(3)(a), L.Softmax()(a), ops.argmax(a)]


@built
def channels_first():
    x = image((3, 7, 6))
    y = L.BatchNormalization()(L.Conv2D(4, 2, 2, "same", "channels_first", activation="softmax")(x))
    softmaxes = [L.Softmax(), L.Activation("softmax"), L.Activation(ops.log_softmax), L.Activation(L.Softmax())]
    pooled = [L.GlobalMaxPooling2D()(y), L.GlobalAveragePooling2D(keepdims=True)(y), L.AveragePooling2D(2, 1)(y)]
    return x, [
        L.Dense(2)(L.Flatten()(y)),
        L.Dense(2)(L.Flatten("channels_first")(y)),
        L.Rescaling((1, 2, 3, 4))(y),
        *pooled,
        *(each(y) for each in softmaxes),
    ]


@built
def shared_and_nested():
    tower = nbnn.Sequential([Input((7, 6, 3)), L.Conv2D(2, 3), L.BatchNormalization(), L.Flatten(), L.Dense(4)])
    a, b, dense = Input((7, 6, 3), name="left"), Input((7, 6, 3), name="class_weight"), L.Dense(4, use_bias=False)
    y = dense(dense(tower(b)))
    return [a, b], [y - tower(a), y, y, a]


@built
def one_layer_after_two_kinds_of_features():
    x, flat, dense = image(), Input((126,), name="flat"), L.Dense(2)
    return [x, flat], [dense(L.Flatten()(x)), dense(flat), dense(L.Flatten()(L.Conv2D(6, 1, (1, 2))(x)))]


@built
def frozen():
    x = image()
    y = L.BatchNormalization(trainable=False)(L.Conv2D(2, 3, trainable=False)(x))
    return x, L.Dense(2)(L.BatchNormalization(center=False, scale=False)(L.GlobalAveragePooling2D()(y)))


@built
def integer_inputs():
    words, pixels = Input((4,), name="words", dtype="int32"), Input((7, 6, 3), name="pixels", dtype="uint8")
    embedded = L.Operator("Embedding", {"input_dim": 9, "output_dim": 3}, ["weight"])(words)
    looked_up = [ops.take(RAMP.reshape(20, 3), words), ops.one_hot(words, 5), (words * 70).astype("uint8")]
    return [words, pixels], [L.Dense(2)(embedded), L.Conv2D(2, 3)(pixels), *looked_up]


@built
def generator():
    x = Input((5,), name="noise")
    return x, L.Conv2D(3, 3, padding="same", activation="tanh")(L.Reshape((4, 3, 2))(L.Dense(24)(x)))


class Gated(nbnn.Layer):
    units: int

    def build(self, x):
        y = x @ self.param("weight", (2 * self.units, x.shape[-1]), feature_axis=1).T
        y = y * self.param("gain", (), "ones") + self.param("offset", (2 * self.units,), kind="state")
        if self.training:
            y = y * ops.random_uniform(self.random_key(), y.shape)
        return ops.custom_gradient(y[:, : self.units], {}) * ops.sigmoid(y[:, self.units :])


class Attention(nbnn.Layer):
    def build(self, x):
        rows, steps, width = x.shape
        x = x + self.param("places", (width,)) * ops.arange(steps)[:, None] / steps
        heads = ops.transpose(ops.reshape(x, (rows, steps, 2, width // 2)), (0, 2, 1, 3))
        scores = heads @ ops.moveaxis(heads, -1, -2) / math.sqrt(steps)
        mixed = ops.softmax(ops.where(ops.arange(steps)[:, None] < ops.arange(steps), -1e9, scores)) @ heads
        last = ops.broadcast_to(x[:, steps - 1 :], x.shape) + ops.full((rows, 1, 1), steps % 2)
        windows = ops.max_pool(ops.conv(x, self.param("kernel", (2, width, 3)), padding="same"), 3, 2, "same")
        return ops.reshape(ops.moveaxis(mixed, 1, 2), x.shape), last, windows


@built
def free_length():
    x = Input((None, 4), name="steps")
    return x, Attention()(x)


@built
def learned_places():
    x = Input((None, 4), name="steps")
    return x, Stepwise()(x)


class Stepwise(nbnn.Layer):
    def build(self, x):
        y = ops.reshape(ops.reshape(x, (-1, 4)) @ self.param("weight", (4, 2)), (*x.shape[:2], 2))
        token = ops.broadcast_to(self.param("token", (1, 2)), (x.shape[0], 1, 2))
        return ops.concatenate([token, y], 1), x + self.param("places", (20, 4))[: x.shape[1]]


class Shortened(nbnn.Layer):
    def build(self, x):
        return (x[:, :7] if x.shape[1] > 7 else x) / x.shape[1], x[:, x.shape[1] - 2 :]


@built
def slices_of_a_free_length():
    x, other = Input((None, 4), name="steps"), Input((None, 4), name="others")
    parts = [x[:, key] for key in np.s_[:4096, -7:, -7:-1:2, 6::-2, :-8:-1]]
    return [x, other], [*parts, *Shortened()(x), *Shortened()(parts[1]), ops.where(x > 0, x, other)]


class Volumetric(nbnn.Layer):
    def build(self, x):
        return ops.average_pool(ops.conv(x, self.param("kernel", (2, 2, 2, 2, 3)), 2, "same"), 2, 1, "same")


@built
def volume():
    x = Input((4, 5, 4, 2), name="volume")
    return x, Volumetric()(x)


@built
def one_number_a_row():
    x = Input((), name="number")
    return x, [ops.elu(x), ops.gelu(x), L.LeakyReLU()(x), x[:, None] @ L.Weight((1, 2))()]


@built
def maps_of_any_size():
    x = image((None, None, 3))
    y = L.Conv2D(4, 2)(x)
    y = y * L.Reshape((1, 1, 4))(L.Dense(4, "sigmoid")(L.GlobalAveragePooling2D()(y)))
    return x, [L.Flatten()(y), L.Reshape((-1, 2))(y)]


for name in ACTIVATIONS:
    BUILDERS[f"activation_{name}"] = partial(on_map, lambda x, name=name: L.Activation(name)(x * 3))
for mode in MODES:

    def merged(x, mode=mode):
        parts = [L.Conv2D(3, 1)(x), x, x * x]
        return L.merge([L.Flatten()(each) for each in parts[:2]] if mode in ("dot", "cos") else parts, mode)

    BUILDERS[f"merge_{mode}"] = partial(on_map, merged)

WINDOWS = [(2, 1, "same"), (3, 2, "same"), (2, 2, "same"), ((4, 3), (3, 2), "same"), (3, 2, 1), (3, 1, ((2, 0), 1))]
for index, (size, strides, padding) in enumerate(WINDOWS):

    def slid(shape, settings=(size, strides, padding)):
        x = image(shape)
        dilated = L.Conv2D(6, *settings, dilation_rate=2, groups=3)
        return x, [
            each(x) for each in (L.Conv2D(2, *settings), dilated, L.MaxPool2D(*settings), L.AvgPool2D(*settings))
        ]

    BUILDERS[f"windows_{index}"] = partial(slid, (7, 6, 3))
    BUILDERS[f"windows_{index}_of_any_size"] = partial(slid, (None, None, 3))


def transposed(shape):
    x = image(shape)
    settings = [(3, 2, 1, 1), (3, 2, "same"), (4, 2, "same"), ((1, 2), 3), (3, 1, ((0, 1), (2, 0)))]
    dilated = L.Conv2DTranspose(6, 3, 2, dilation_rate=(2, 3), groups=3, activation="relu")
    return x, [dilated(x), *(L.Conv2DTranspose(2, *each)(x) for each in settings)]


BUILDERS["transposed"] = partial(transposed, (7, 6, 3))
BUILDERS["transposed_of_any_size"] = partial(transposed, (None, None, 3))

EXPRESSIONS = {
    "depthwise": lambda x: L.SeparableConv2D(2, 2)(L.DepthwiseConv2D(3, 2, "same", 2)(x)),
    "resizing": lambda x: L.UpSampling2D(2, None, "bilinear")(x) + L.Resizing(14, 12, "nearest")(L.UpSampling2D(3)(x)),
    "borders": lambda x: L.RandomCrop(4, 5)(L.RandomFlip()(L.ZeroPadding2D(1)(L.Cropping2D((1, (0, 1)))(x)))),
    "group_normalization": lambda x: L.GroupNormalization(1)(L.SpatialDropout2D(0.5)(x)),
    "relu_layers": lambda x: L.ReLU(0.5, 0.1, 0.2)(x) + L.LeakyReLU(2)(x) + L.Dense(3, activation=L.LeakyReLU())(x),
    "function_as_activation": lambda x: L.Conv2D(2, 1, activation=lambda y: ops.elu(y, 0.5) * y)(x),
    "arithmetic": lambda x: (1 - x) / (2 + abs(x)) + 2**x - x**3 + 1 / ops.exp(-x) + abs(x) ** RAMP[-3:],
    "roots": lambda x: ops.sqrt(abs(x)) + ops.rsqrt(ops.square(x) + 1) + ops.log(abs(x) + 1) + ops.log1p(abs(x)),
    "steps": lambda x: ops.floor(x) + ops.sign(x) + ops.erf(x) + ops.expm1(x) + (x * 3).astype("int32"),
    "logic": lambda x: ops.where((x > 0.1) & ~(x >= 1) | (x <= -0.5), x, RAMP[:3]) + ops.not_equal(x.astype(bool), 0),
    "bounds": lambda x: ops.clip(x, -0.5, 0.5) + ops.clip(x, RAMP[:3], 1) + ops.minimum(x, ops.maximum(0, -x)),
    "reductions": lambda x: x.mean((1, 2)) + ops.max(x, 1).sum(1) + ops.min(x, (1, 3), keepdims=True)[:, 0, :3, 0],
    "one_number": lambda x: x - ops.stop_gradient(x.mean()),
    "softmaxes": lambda x: L.Softmax(1)(x) + ops.softmax(x, (1, 2)) + ops.log_softmax(x, (2, 3)),
    "slices": lambda x: x[:, 1:100:2, ::-1, None, -1] + x[:, -3:, 5::-1, :1][..., 0, None].T.T[:, :, :, :1],
    "moves": lambda x: ops.flip(ops.transpose(x, (0, 2, 3, 1)), (1, 2)),
    "padding": lambda x: ops.pad(ops.pad(x, [(0, 0), (1, 2), (0, 1), (0, 0)]), [(0, 0), (-1, 0), (0, -2), (2, 1)], 3),
    "stacks": lambda x: ops.stack([x, -x], -1) + ops.stack([x, x * x], 1).sum(1)[..., None],
    "products": lambda x: x @ RAMP[:9].reshape(3, 3) + (x @ RAMP[:3])[..., None] + RAMP[:36].reshape(6, 6) @ x,
}
BUILDERS |= {name: partial(on_map, function) for name, function in EXPRESSIONS.items()}


def example(name):
    """A model with no parameter at its first value, and sets of inputs that differ in each free size."""
    model, random = nbnn.Model(*BUILDERS[name](), seed=0, device="reference"), np.random.default_rng(0)
    shapes = model.parameter_shapes().items()
    model.set_params({key: random.uniform(0.5 if key.endswith("_var") else -1, 1, shape) for key, shape in shapes})

    def drawn(x, rows, lengths):
        shape = (rows, *(size or length for size, length in zip(x.shape[1:], lengths, strict=False)))
        return (random.normal(size=shape) if x.dtype == "float32" else random.integers(0, 9, shape)).astype(x.dtype)

    named = list(zip(model.input_names, model.inputs, strict=True))
    return model, [{key: drawn(x, *sizes) for key, x in named} for sizes in ((3, (7, 8, 1, 1)), (1, (6, 9, 1, 1)))]

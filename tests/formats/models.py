"""Models that use every corner of the format, and how to tell that two of them are the same."""

import math

import numpy as np
from numpy.testing import assert_array_equal

import nbnn
from nbnn import Input, Model, Sequential, ops
from nbnn import layers as L
from nbnn.network import initializers
from tests.layers.running import normal, run


class Gated(nbnn.Layer):
    units: int

    def build(self, x):
        weight = self.param("weight", (2 * self.units, x.shape[-1]), "he_normal", feature_axis=1)
        y = x @ weight.T
        return y[:, : self.units] * ops.sigmoid(y[:, self.units :])


class Noisy(nbnn.Layer):
    """Has state, randomness, a gradient of its own, and another path in training and when frozen."""

    def build(self, x):
        level = self.param("level", x.shape[-1], "zeros", kind="state")
        calls = self.param("calls", (), "zeros", kind="private")
        gain = self.param("gain", x.shape[-1], lambda shape, random: random.uniform(1, 2, shape))
        if self.training and self.trainable:
            self.update("level", level * 0.5 + x.sum(0) * (0.5 / x.shape[0]))
            self.update("calls", calls + 1)
        if self.training:
            x = x + ops.random_uniform(self.random_key(), x.shape)
        y = ops.custom_gradient(ops.tanh(x), {x: lambda dy: dy * (2 - y)})
        return (y - level) * gain + calls


class OverTime(nbnn.Layer):
    """Computes with the batch and the length in many ways."""

    table = ops.constant(np.linspace(0, 1, 3))

    def build(self, x):
        batch, length, width = x.shape
        rows = ops.reshape(x, (batch * length, width)) * self.table
        later = ops.reshape(rows, (int(batch), -1, width))[:, length // 2 :]
        ramp = ops.arange(length)[:, None] * (1.0 / length)
        return later.sum(1) / math.sqrt(length) + (x * ramp).sum(1) * length**-0.5, ops.full((batch, 1), 2.0)


class Wide(L.Conv2D):
    def __init__(self, filters):
        super().__init__(filters, 3, padding="same")


class Leaky(nbnn.Layer):
    """Has a loop, layers of its own, and a loss."""

    def __init__(self, width):
        self.norm = L.LayerNormalization()
        self.mix = Sequential([L.Dense(width, "gelu"), L.Dropout(0.25)])

    def build(self, x):
        steps = ops.moveaxis(self.mix(self.norm(x)), 1, 0)
        keep = ops.sigmoid(self.param("keep", steps.shape[-1], "ones"))
        (levels,) = ops.scan(lambda level, step: ops.tanh(level * keep + step), [steps[0] * 0], [steps])
        self.add_loss((keep * keep).sum())
        return ops.moveaxis(levels, 0, 1)


def image_classifier():
    return Sequential(
        [
            Input((6, 6, 2), name="image", dtype="uint8"),
            L.Rescaling([0.5, 0.25], offset=-1),
            L.Conv2D(3, (3, 2), padding=[(0, 1), 1], activation=L.LeakyReLU(0.1), kernel_initializer="he_uniform"),
            L.BatchNormalization(momentum=0.5),
            L.ReLU(max_value=math.inf),
            L.MaxPooling2D(),
            L.Flatten(),
            L.Dropout(0.25, seed=3),
            L.Dense(4, ops.softmax, kernel_initializer=initializers.Xavier("gaussian"), name="scores"),
        ],
        seed=1,
        name="classifier",
    )


def plain_sequential():
    return Sequential([L.Dense(3, "relu", input_shape=(4,)), L.Dense(2, trainable=False)])


def arithmetic():
    a, b = Input((4, 3)), Input((3,), name="ids", dtype="int32")
    y = a[:, ::-2, ...] * np.float32([1, 2, 3]) + ops.take(normal(30, 3), b).mean(1)[:, None]
    z = ops.where(y > 0, y, -math.inf).astype(np.float32)
    return Model(
        [a, b], [ops.softmax(ops.concatenate([z, y], axis=1), axis=1), ops.pad(y, [(0, 0), (1, 0), (0, 2)]), a]
    )


def shared_and_nested():
    x, shared = Input((3,)), L.Dense(3)
    encoder = Model(x, L.Dense(3, name="out")(shared(x)), seed=5, name="encoder")
    decoder = Sequential([L.Dense(3, name="out"), shared, L.BatchNormalization()])
    model = Model(x, decoder(encoder(encoder(shared(x)))))
    decoder.trainable = False
    shared.trainable = True
    return model


def shared_parameters():
    first, second = L.Dense(3), L.Dense(3)
    model = Sequential([Input((3,)), first, second])
    second.own_parameters["weight"] = first.own_parameters["weight"]
    bias = second.own_parameters["bias"]
    bias.given_name, bias.lr_mult, bias.wd_mult = "offset", 0.5, 0.0
    return model


def towers():
    tower = Sequential([Input((3,), name="text"), L.Dense(2)])
    return Sequential([L.Merge([tower, tower], mode="COS", input_shape=[(2,), (2,)]), L.Flatten(), L.Dense(1)])


def branches_in_a_graph():
    a, b, left = Input((3,)), Input((2,)), Gated(2)
    return Model([a, b], [L.Merge([left, Sequential([L.Dense(4)])], mode="concat")([a, b]), left.output])


def bare_branches():
    return Sequential([L.Merge([L.InputLayer((2,), name="left"), L.InputLayer((3,))], "concat")])


def cut_from_the_middle():
    whole = Sequential([Input((4, 4, 2)), L.Dense(3), L.Flatten(), L.Dense(5), L.Dense(2)])
    return Model(whole["flatten1"].output, whole.output)


def first_called_elsewhere():
    dense, scaling = L.Dense(2), L.Rescaling([1, 2, 3])
    dense(L.Flatten()(Input((2, 2, 3))))
    scaling(ops.moveaxis(Input((2, 2, 3)), -1, 1))
    a, b = Input((12,)), Input((3, 2, 3))
    return Model([a, b], [dense(a), scaling(b)])


def channels_first():
    stack = [L.Conv2D(3, 2, data_format="channels_first"), L.BatchNormalization(), L.AveragePooling2D(2, 1)]
    return Sequential([Input((2, None, None)), *stack, L.GlobalMaxPooling2D(), L.Dense(2)])


def own_layers():
    squash = L.Dense(3, activation=lambda x: x / (1 + abs(x)), bias_initializer=lambda shape, random: np.ones(shape))
    return Sequential([Input((2, 2, 3)), Wide(2), L.Flatten(), Gated(4), Noisy(), squash, Noisy(trainable=False)])


def free_sizes():
    x = Input((None, 3))
    return Model(x, OverTime()(x))


def one_own_layer_on_two_shapes():
    a, b, noisy = Input((3,)), Input((2, 3)), L.Activation(lambda x: x * x.ndim)
    return Model([a, b], [noisy(a), noisy(b)])


def table_layers():
    sizes, kind = Input((3,), name="sizes"), Input((2,), name="kind", dtype="int32")
    parts = [
        L.Normalization(mean=[1, 2, 3], variance=[4, 1, 0.25])(sizes),
        L.IntegerLookup(vocabulary=[3, 1, 5], output_mode="multi_hot")(kind),
        L.CategoryEncoding(4, "count")(L.IntegerLookup(vocabulary=[0, 2])(kind)),
    ]
    return Model([sizes, kind], L.Dense(2)(L.concatenate(parts)), seed=0)


def sequence_layers():
    ids = Input((6,), name="ids", dtype="int32")
    x = L.PositionEmbedding(6)(L.Embedding(20, 4, mask_zero=True)(ids))
    x = L.LayerNormalization()(x + L.MultiHeadAttention(2, 2)(x, x))
    x = L.TimeDistributed(L.Dense(3))(L.Bidirectional(L.LSTM(2, return_sequences=True))(x))
    pooled = L.GlobalAveragePooling1D()(L.MaxPooling1D()(L.Conv1D(3, 2, padding="causal")(x)))
    return Model(ids, L.concatenate([L.GRU(2)(x), L.SimpleRNN(2)(L.RepeatVector(2)(pooled))]), seed=0)


def image_layers():
    borders = [L.RandomFlip(), L.ZeroPadding2D(1), L.RandomCrop(6, 6), L.Resizing(5, 7), L.CenterCrop(4, 4)]
    filters = [L.DepthwiseConv2D(2), L.SeparableConv2D(4, 2), L.GroupNormalization(2), L.Conv2DTranspose(2, 2, 2)]
    ending = [L.UpSampling2D(interpolation="bilinear"), L.Cropping2D(2), L.SpatialDropout2D(0.25), L.Flatten()]
    return Sequential([Input((6, 6, 2), name="image"), *borders, *filters, *ending, L.Dense(2)], seed=0)


def own_loop():
    return Sequential([Input((None, 3), name="series"), Leaky(4), L.GlobalAveragePooling1D()], seed=0)


EVERY_MODEL = [
    image_classifier,
    plain_sequential,
    arithmetic,
    shared_and_nested,
    shared_parameters,
    towers,
    branches_in_a_graph,
    bare_branches,
    cut_from_the_middle,
    first_called_elsewhere,
    channels_first,
    own_layers,
    free_sizes,
    one_own_layer_on_two_shapes,
    table_layers,
    sequence_layers,
    image_layers,
    own_loop,
]


def inputs_for(model, free=5):
    shapes = ([size or free for size in x.shape] for x in model.inputs)
    return [abs(normal(*shape) * 3).astype(x.dtype) for shape, x in zip(shapes, model.inputs, strict=True)]


def outline(model):
    layers = [(name, layer.given_name, layer.trainable) for layer, name in model.wiring.names.items()]
    parameters = {name: (p.shape, p.lr_mult, p.wd_mult) for name, (_, _, p) in model.named_parameters().items()}
    return type(model), model.name, model.seed, model.input_names, model.output_names, layers, parameters


def assert_same(device, model, other):
    """In structure, in weights, and in what a training step and then a prediction give."""
    assert outline(other) == outline(model)
    np.testing.assert_equal(other.get_params(), model.get_params())
    for training, free in ((True, 5), (False, 4)):
        expected, got = (run(device, each, *inputs_for(model, free), training=training) for each in (model, other))
        np.testing.assert_equal(got.ys, expected.ys)
    for name, value in model.get_params().items():
        assert_array_equal(other.get_params()[name], value)

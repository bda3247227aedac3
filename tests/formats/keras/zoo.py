"""Small Keras models, on its PyTorch back end, and the check that one comes in and goes back."""

import os
import warnings

import numpy as np

import nbnn
from tests.support import assert_close

os.environ.setdefault("KERAS_BACKEND", "torch")
with warnings.catch_warnings(action="ignore"):
    import keras

K, ops = keras.layers, keras.ops
ROWS, STEPS, MAP, VOLUME, IDS = (6,), (5, 4), (7, 8, 4), (3, 4, 5, 2), "ids"
FIRST = {"data_format": "channels_first"}
PADDED = np.array([[3, 1, 4, 1, 5], [2, 7, 1, 0, 0], [0, 0, 6, 3, 2], [4, 0, 2, 0, 0]], np.int32)


def functional(wire, *shapes):
    inputs = [keras.Input((None,), dtype="int32") if shape == IDS else keras.Input(shape) for shape in shapes]
    return keras.Model(inputs[0] if len(inputs) == 1 else inputs, wire(*inputs))


def each(shape, make):
    """Side by side on one input."""
    return lambda: functional(lambda x: [layer(x) for layer in make()], shape)


def wired(wire, *shapes):
    return lambda: functional(wire, *shapes)


def masked(wire, count=1):
    """Each input is the vectors of padded ids."""
    return wired(lambda *ids: wire(*(K.Embedding(8, 4, mask_zero=True)(each) for each in ids)), *[IDS] * count)


def pooled(x):
    """Shows the mask that `x` has."""
    return [x, K.GlobalAveragePooling1D()(x)]


def randomized(model):
    random = np.random.default_rng(0)
    for weight in model.weights:
        if "float" in weight.dtype:
            limit = min(1, (3 / np.prod(weight.shape[:-1])) ** 0.5) if len(weight.shape) > 1 else 0.5
            is_positive = weight.name in ("moving_variance", "variance", "gamma")
            weight.assign(random.uniform(-limit, limit, weight.shape) + is_positive)
    return settled(model)


def calibrated(model, arrays):
    """With statistics that are far from the data's, a deep network gives the same for every input."""
    norms, random = [each for each in model.layers if isinstance(each, K.BatchNormalization)], np.random.default_rng(0)
    for norm in norms:
        norm.momentum = 0.0
    model(arrays[0], training=True)
    for weight in (each for norm in norms for each in norm.non_trainable_weights):
        weight.assign(ops.convert_to_numpy(weight) * random.uniform(0.95, 1.3, weight.shape))
    return model


def settled(model):
    """A Normalization computes with copies of its weights."""
    for layer in model.layers:
        if isinstance(layer, K.Normalization):
            layer.finalize_state()
    return model


def inputs_for(model, rows=4):
    def made(place, x):
        shape = (rows, *(size or 5 for size in x.shape[1:]))
        if x.dtype == "int32":
            return np.roll(PADDED, place, 0)
        array = np.random.default_rng(place).normal(size=shape).astype(np.float32)
        return array * (PADDED > 0)[..., None] if shape == (4, *STEPS) else array

    return [made(place, x) for place, x in enumerate(model.inputs)]


def predicted(model, arrays):
    given = keras.tree.pack_sequence_as(model.input, arrays) if len(arrays) > 1 else arrays[0]
    return [ops.convert_to_numpy(y) for y in keras.tree.flatten(model(given, training=False))]


def assert_same(model, imported, arrays, tolerance=1e-4):
    outputs = imported.predict(arrays)
    for y, want in zip(outputs if isinstance(outputs, list) else [outputs], predicted(model, arrays), strict=True):
        assert_close(y.astype(float), want.astype(float), tolerance)
    for ours, theirs in zip(imported.get_weights(), model.weights, strict=True):
        np.testing.assert_array_equal(ours, ops.convert_to_numpy(theirs), strict=theirs.dtype == "float32")


def assert_imports(model, folder):
    """From memory, from its file, and again from nbnn's file."""
    arrays = inputs_for(randomized(model))
    model.save(folder / "m.keras")
    assert_same(model, nbnn.from_keras(model, device="reference"), arrays)
    nbnn.load(folder / "m.keras").save(folder / "m.nbnn")
    assert_same(model, nbnn.load(folder / "m.nbnn", device="reference"), arrays)


def sequential():
    layers = [K.Rescaling(0.5, 1), K.Normalization(), K.RandomFlip(), K.Conv2D(3, 3, activation="relu")]
    layers += [K.BatchNormalization(), K.MaxPooling2D(), K.Flatten(), K.LayerNormalization(), K.PReLU(), K.Dropout(0.5)]
    return keras.Sequential([keras.Input(MAP), *layers, K.Dense(3, "softmax")])


def shared(a, b):
    dense, tower = K.Dense(6), keras.Sequential([K.Dense(6, "tanh"), K.BatchNormalization()])
    other = functional(lambda x, y: [dense(x) * y, K.Dense(6)(y)], ROWS, ROWS)
    first, second = other([tower(a), dense(b)])
    return [tower(K.Dense(6)(first)), other([second, dense(a)])[0], K.Dense(6)(b)]


def keyed():
    b, a = keras.Input(ROWS, name="b"), keras.Input(ROWS, name="a")
    inner = keras.Model({"b": b, "a": a}, {"z": K.Dense(2)(a), "y": K.Dense(3)(b)})
    y, x = keras.Input(ROWS, name="second"), keras.Input(ROWS, name="first")
    results = inner({"b": x, "a": y})
    return keras.Model({"second": y, "first": x}, {"price": K.Dense(2)(results["z"]), "kind": K.Dense(2)(results["y"])})


def merges(a, b):
    kinds = [K.Add, K.Subtract, K.Multiply, K.Average, K.Maximum, K.Minimum, K.Concatenate, lambda: K.Concatenate(1)]
    return [y for kind in kinds for y in pooled(kind()([a, b]))]


def broadcasts(x, row):
    return [*(kind()([x, row]) for kind in (K.Add, K.Multiply, K.Average)), K.Multiply()([x, row[:, None]])]


def arithmetic(x):
    return [
        (2 - x) * ops.flip(x, 1) / (abs(x) + np.float32([1, 2, 3, 4])) - x[..., :1] ** 2,
        ops.where(x > 0, ops.sqrt(ops.relu(x)), ops.exp(ops.clip(x, -1, 1))),
        ops.concatenate(ops.split(x, 2, -1)[::-1], 1) @ ops.transpose(x[:, :3, :2], (0, 2, 1)),
        K.ReLU()(keras.activations.relu(x, 0.1, 2.0) - 0.5),
        ops.einsum("bij,bkj->bik", ops.softmax(x, 1), ops.gelu(x)),
        ops.stack([ops.mean(x, 1), ops.max(x, 1), ops.std(x, 1), ops.prod(x, 1), ops.norm(x, axis=1)], 1),
        ops.reshape(ops.pad(ops.roll(x, 2, 1), ((0, 0), (1, 0), (0, 2))), (-1, 36)),
        ops.one_hot(ops.argmax(x, -1), 4) + ops.cast(x < 0, "float32") + ops.cumsum(ops.sort(x), 1),
        ops.expand_dims(ops.unstack(ops.normalize(x), axis=1)[2], 1) * ops.arctan(ops.top_k(x, 4)[0]),
    ]


def encoder_decoder(source, target):
    memory, *state = K.LSTM(3, return_sequences=True, return_state=True)(source)
    decoded = K.LSTM(3, return_sequences=True)(target, initial_state=state)
    return [*pooled(K.Attention(use_scale=True)([decoded, memory])), K.AdditiveAttention()([decoded, memory])]


def transformer(x):
    x = K.LayerNormalization()(K.Add()([x, K.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True)]))
    return pooled(x + K.Dense(4)(K.Dense(8, "gelu")(x)))


def attention_by_keyword(x):
    query, key, value = (K.Dense(4)(x) for _ in range(3))
    allowed = ops.cast(x[..., :1] > ops.transpose(x[..., 1:2], (0, 2, 1)), "float32")
    return K.MultiHeadAttention(2, 3, 2, output_shape=(2, 3))(query=query, key=key, value=value, attention_mask=allowed)


def nested_masks(a, b):
    tower = keras.Sequential([K.Embedding(8, 4, mask_zero=True), K.Dense(4)])
    reader = functional(lambda x: K.GRU(3, return_sequences=True)(x), (None, 4))
    return [*pooled(K.Add()([reader(tower(a)), reader(tower(b))])), K.GRU(2)(tower(b))]


def named_mask(x, ids):
    mask = ids > 0
    y = K.GRU(4)(x, initial_state=[x[:, 0]], mask=mask)
    return [y, K.GlobalAveragePooling1D()(x, mask=mask), K.MultiHeadAttention(1, 2)(x, x * 2, value_mask=mask)]


ACTIVATIONS = """relu relu6 leaky_relu elu selu gelu silu hard_silu mish sigmoid hard_sigmoid tanh softplus softsign
exponential softmax log_softmax linear celu hard_tanh log_sigmoid squareplus tanh_shrink"""
MODELS = {
    "sequential": sequential,
    "shared and nested": wired(shared, ROWS, ROWS),
    "dicts": keyed,
    "activations": each(
        STEPS,
        lambda: [
            *map(K.Activation, ACTIVATIONS.split()),
            *(K.ReLU(0.7, 0.1, 0.2), K.LeakyReLU(), K.ELU(0.5), K.Softmax(1), K.PReLU(shared_axes=[1])),
            *(K.Dense(2, K.LeakyReLU(0.1)), K.Dense(2, "celu", use_bias=False), K.Identity()),
        ],
    ),
    "maps": each(
        MAP,
        lambda: [
            *(K.Conv2D(4, (2, 3), 2, "same", groups=2), K.Conv2D(2, 2, dilation_rate=2, **FIRST)),
            *(K.Conv2DTranspose(3, 3, 2, "same"), K.Conv2DTranspose(2, (2, 3), 3, output_padding=1)),
            *(K.DepthwiseConv2D(3, 2, "same", 2), K.SeparableConv2D(3, 2, depth_multiplier=3)),
            *(K.AveragePooling2D(3, 2, "same"), K.MaxPooling2D(2, 1, "same", **FIRST), K.GlobalMaxPooling2D()),
            *(K.UpSampling2D((2, 3)), K.UpSampling2D(2, interpolation="bilinear"), K.ZeroPadding2D(((0, 1), (2, 0)))),
            *(K.Resizing(4, 11), K.Resizing(5, 3, "nearest"), K.Resizing(3, 5, crop_to_aspect_ratio=True)),
            *(K.Cropping2D((1, 2)), K.CenterCrop(4, 5), K.Flatten(**FIRST), K.Reshape((-1, 2)), K.Permute((3, 1, 2))),
            *(K.GroupNormalization(2), K.BatchNormalization(axis=1, scale=False), K.PReLU(shared_axes=[1, 2])),
            *(K.RandomRotation(0.1), K.RandomZoom(0.1), K.RandomTranslation(0.1, 0.1), K.RandomContrast(0.1)),
            *(K.RandomBrightness(0.1), K.SpatialDropout2D(0.5), K.Rescaling([1.0, 2.0, 3.0, 4.0])),
            K.Pipeline([K.RandomFlip(), K.Rescaling(2.0)]),
            K.TimeDistributed(K.Conv1D(2, 3)),
            K.TimeDistributed(keras.Sequential([keras.Input((8, 4)), K.Flatten(), K.Dense(2)])),
        ],
    ),
    "volumes": each(
        VOLUME,
        lambda: [
            *(K.Conv3D(2, 2), K.Conv3DTranspose(2, 2, 2), K.MaxPooling3D(2), K.GlobalAveragePooling3D(keepdims=True)),
            *(K.ZeroPadding3D((1, 0, 2)), K.Cropping3D(1), K.UpSampling3D((1, 2, 3)), K.SpatialDropout3D(0.5)),
            K.ConvLSTM2D(2, 3, padding="same", return_sequences=True, go_backwards=True),
            K.ConvLSTM2D(3, 2, 2, return_state=True),
        ],
    ),
    "steps": each(
        STEPS,
        lambda: [
            *(K.Conv1D(3, 2, padding="causal", dilation_rate=2), K.Conv1DTranspose(2, 3, 2), K.SeparableConv1D(2, 2)),
            *(K.DepthwiseConv1D(2, depth_multiplier=2), K.AveragePooling1D(2), K.ZeroPadding1D((1, 2))),
            *(K.Cropping1D((0, 2)), K.UpSampling1D(3), K.UnitNormalization(), K.RMSNormalization()),
            *(K.LayerNormalization((1, 2), center=False), K.Normalization(None), K.Normalization(1, [1] * 5, [4] * 5)),
            *(K.GaussianNoise(0.5), K.GaussianDropout(0.5), K.AlphaDropout(0.5), K.ActivityRegularization(0.1)),
            *(K.EinsumDense("abc,cde->abde", (None, 2, 3), "relu", "de"), K.Discretization([-0.5, 0, 1])),
            lambda x: K.GroupQueryAttention(3, 4, 2)(x, x * 2, x * 3, use_causal_mask=True),
            lambda x: K.CategoryEncoding(4, "count")(ops.cast(ops.argmax(x, -1), "int64")),
            lambda x: K.RepeatVector(2)(x[:, 0]),
        ],
    ),
    "recurrent": each(
        STEPS,
        lambda: [
            *(K.LSTM(3, return_state=True), K.GRU(3, go_backwards=True, return_sequences=True), K.RNN(K.GRUCell(2))),
            *(K.GRU(3, reset_after=False), K.SimpleRNN(3, "relu", use_bias=False)),
            K.Bidirectional(K.LSTM(2, return_sequences=True, return_state=True), "sum"),
            K.Bidirectional(K.GRU(2), backward_layer=K.LSTM(3, go_backwards=True)),
        ],
    ),
    "merges": wired(lambda a, b: [*merges(a, b), K.Dot(2, normalize=True)([a, b])], STEPS, STEPS),
    "broadcasts": wired(broadcasts, STEPS, (4,)),
    "ops": wired(arithmetic, STEPS),
    "attention by keyword": wired(attention_by_keyword, STEPS),
    "masks that go on or end": masked(
        lambda x: (
            [
                pooled(layer(x))
                for layer in (
                    *(K.Dense(3), K.Dropout(0.5), K.BatchNormalization(), K.GroupNormalization(2), K.ELU()),
                    *(K.Conv1D(2, 2), K.MaxPooling1D(2), K.TimeDistributed(K.Dense(2)), lambda x: x * 2),
                    *(
                        K.GRU(2, return_sequences=True, go_backwards=True),
                        K.Bidirectional(K.LSTM(2, return_sequences=True)),
                    ),
                )
            ]
            + [K.GlobalMaxPooling1D()(x), K.LSTM(2)(x)]
        )
    ),
    "merges of one mask": masked(lambda x: merges(x, K.Dense(4)(x))),
    "merges of two masks": masked(merges, 2),
    "merges with one mask": masked(lambda x: merges(x * 2, x)),
    "Masking": wired(lambda x: pooled(K.SimpleRNN(2, return_sequences=True)(K.Masking()(x))), STEPS),
    "encoder and decoder": masked(encoder_decoder, 2),
    "transformer": masked(transformer),
    "attention with dropout": masked(
        lambda a, b: [*pooled(K.MultiHeadAttention(2, 2, dropout=0.1)(a, b)), K.GRU(2)(K.Dense(2)(K.Dense(2)(b)))], 2
    ),
    "attention's scores": masked(lambda x: K.MultiHeadAttention(2, 2)(x, x, return_attention_scores=True)),
    "nested masks": wired(nested_masks, IDS, IDS),
    "named masks": wired(named_mask, STEPS, IDS),
}

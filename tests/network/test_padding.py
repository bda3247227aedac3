"""Whatever is done along padded steps, a row gives what it gives alone, or the model is refused."""

import math

import numpy as np
import pytest

import nbnn
from nbnn import layers as L
from nbnn import ops
from nbnn.backends.selection import choose
from nbnn.graph.node import variable
from nbnn.network.padding import PaddingError
from nbnn.network.trace import Trace, tracing
from tests.formats.onnx.checking import exported, runner
from tests.layers.running import normal, randomize, run
from tests.support import DATA, assert_close, compute

WIDTH, STEPS = 4, 11
ROWS = [[3, 1, 4, 1, 5, 2, 6, 5, 3, 5, 8], [2, 7, 1, 8, 2, 8, 4, 6], [6, 3, 3, 2, 7, 1, 5], [1, 2, 3, 4, 5, 6, 7, 8, 1]]
PADDED = np.array(
    [[0] * lead + row + [0] * (STEPS - lead - len(row)) for row, lead in zip(ROWS, (0, 3, 0, 1), strict=True)]
)
TABLE = normal(4 * STEPS, WIDTH)


def own(build):
    return lambda x: type("Own", (nbnn.Layer,), {"build": lambda self, x: build(x)})()(x)


def layer(kind, *args, **settings):
    return lambda x: kind(*args, **settings)(x)


def attention(x):
    heads = ops.reshape(x, (x.shape[0], x.shape[1], 2, 2))
    scores = ops.einsum("bqhd,bkhd->bhqk", heads, heads)
    scores = ops.where(ops.tril(ops.ones(scores.shape[2:])), scores, -1e9)
    return ops.einsum("bhqk,bkhd->bqhd", ops.softmax(scores), heads).reshape(x.shape)


def recurrence(x, reverse=False):
    (states,) = ops.scan(lambda h, each: ops.tanh(h / 2 + each), [x[:, 0] * 0], [ops.moveaxis(x, 1, 0)], reverse)
    return ops.moveaxis(states, 0, 1)


def scored(x):
    return L.Dot((2, 1))([L.MultiHeadAttention(1, 2)(x, x, return_attention_scores=True)[1].sum(1), x])


# Each takes and gives (batch, steps, WIDTH).
ALONG = {
    "centred": lambda x: (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True),
    "softmax": lambda x: ops.softmax(x, 1) + ops.log_softmax(x, (1, 2)),
    "normalize": lambda x: ops.normalize(x, 1),
    "cumsum": lambda x: ops.cumsum(x, 1) + ops.cumsum(x, 2),
    "trimmed": lambda x: x[:, 1:-1],
    "differences": lambda x: x[:, 1:] - x[:, :-1],
    "first steps": lambda x: x[:, :9],
    "last steps": lambda x: x[:, -9:],
    "every other": lambda x: ops.concatenate([x[:, 1::2], x[:, -8::3], x[:, -2::-2]], 1),
    "mirrored": lambda x: x * ops.flip(x, 1) + x[:, ::-1],
    "joined": lambda x: L.concatenate([x, x * 2], 1),
    "shifted": lambda x: x + ops.pad(x, [(0, 0), (1, 0), (0, 0)])[:, :-1],
    "stacked": lambda x: ops.stack([x, ops.flip(x, 1)], 0).max(0),
    "repeated": lambda x: ops.repeat(x, 2, 1),
    "tiled": lambda x: ops.tile(x, (1, 2, 1)),
    "steps last": lambda x: L.Permute((2, 1))(L.Softmax()(L.Permute((2, 1))(x))),
    "as rows": own(lambda x: ops.tanh(x.reshape(-1, WIDTH) @ TABLE[:WIDTH]).reshape(x.shape)),
    "similarity": lambda x: L.Dot((2, 1))([ops.softmax(L.Dot(2, normalize=True)([x, x])), x]),
    "own attention": own(attention),
    "attention": lambda x: x + L.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True),
    "attention's scores": scored,
    "attention in two axes": lambda x: L.MultiHeadAttention(1, 2)(y := L.Reshape((-1, 2, 2))(x), y).sum(2) @ TABLE[:2],
    "table of places": own(lambda x: x + ops.constant(TABLE)[: x.shape[1]]),
    "places alone": lambda x: x * own(lambda x: ops.broadcast_to(ops.sin(ops.arange(x.shape[1]))[:, None], x.shape))(x),
    "at the largest": own(
        lambda x: x * ops.one_hot(ops.argmax(x[..., 0] + ops.cumsum(x[..., 1], 1), 1), x.shape[1])[..., None]
    ),
    "best features": lambda x: ops.top_k(x, WIDTH)[0],
    "sorted features": lambda x: ops.sort(x),
    "separable": layer(L.SeparableConv1D, WIDTH, 3, padding="same"),
    "scan": own(recurrence),
    "scan backwards": own(lambda x: recurrence(x, reverse=True)),
    "both ways by hand": lambda x: x + L.GRU(WIDTH, return_sequences=True, go_backwards=True)(x),
    "held layers": own(lambda x: L.Conv1D(WIDTH, 3, padding="same", name="conv")(x - x.max(1, keepdims=True))),
    "held norm": own(lambda x: L.BatchNormalization(name="norm")(x)),
    "positions": lambda x: x + L.PositionEmbedding(8 * STEPS)(x),
    "residual window": lambda x: x + L.Conv1D(WIDTH, 3, padding="causal")(x),
    "cropped residual": lambda x: x[:, 1:] + L.Conv1D(WIDTH, 2)(x),
    "stride": layer(L.Conv1D, WIDTH, 2, 2),
    "stride, same": layer(L.Conv1D, WIDTH, 5, 3, "same"),
    "max pooling": layer(L.MaxPooling1D, 3, 2, "same"),
    "average pooling": layer(L.AveragePooling1D, 2, 2, 1),
    "channels first": lambda x: ops.moveaxis(
        L.Conv1D(WIDTH, 2, data_format="channels_first")(ops.moveaxis(x, 1, 2)), 1, 2
    ),
    "layer norm": layer(L.LayerNormalization, (1, 2), center=False, scale=False),
    "group norm": layer(L.GroupNormalization, 2),
    "batch norm": layer(L.BatchNormalization),
    "each step": lambda x: L.TimeDistributed(L.GRU(WIDTH))(L.Reshape((-1, 2, 2))(x)),
}
OVER = {
    **{
        name: (lambda x, name=name: getattr(ops, name)(x, axis=1))
        for name in ("sum", "mean", "max", "min", "var", "std")
    },
    **{name: (lambda x, name=name: getattr(ops, name)(x, axis=(1, 2))) for name in ("norm", "logsumexp")},
    "any and all": lambda x: ops.any(x > 1, 1) + 2.0 * ops.all(x > -1, 1),
    "places of extremes": lambda x: ops.argmax(ops.cumsum(x, 1), 1) + ops.argmin(ops.cumsum(x, 1), 1) * 0.5,
    "first and last": lambda x: x[:, 0] + 2 * x[:, -1] + x[:, 1:2].sum(1),
    "picked": lambda x: ops.take_along_axis(x, np.array([[[1], [-2]]]), 1),
    "best steps": lambda x: ops.top_k(x[..., 0], 2)[0],
    "Dot": lambda x: L.Dot(1)([x, x]),
    "matmul": lambda x: ops.swapaxes(x, 1, 2) @ ops.flip(x, 1),
    "einsum": lambda x: ops.einsum("btf,btf->b", x, x)[:, None],
    "attention pooling": lambda x: L.Dot(1)([L.Activation("softmax")(L.Flatten()(L.Dense(1)(x))), x]),
    "pooling of maps": lambda x: L.GlobalAveragePooling2D()(L.Reshape((-1, 2, 2))(x)),
    "global poolings": lambda x: L.GlobalMaxPooling1D()(x) + L.GlobalAveragePooling1D()(x),
    "recurrent": layer(L.LSTM, 3),
}
MIXING = {
    "Flatten": layer(L.Flatten),
    "Reshape": layer(L.Reshape, (WIDTH, STEPS)),
    "weights for steps": lambda x: L.Dense(3)(L.Permute((2, 1))(x)),
    "product with places": lambda x: ops.einsum("btf,t->bf", x, TABLE[:STEPS, 0]),
    "sort": lambda x: ops.sort(x, 1),
    "Conv1DTranspose": layer(L.Conv1DTranspose, 2, 3),
    "ops.conv": lambda x: ops.conv(x, normal(2, WIDTH, 3)),
    "ops.max_pool": own(lambda x: ops.max_pool(x, 2)),
    "Conv2D": lambda x: L.Conv2D(1, 2)(x[..., None]),
    "take": lambda x: ops.take(ops.moveaxis(x, 1, 0), np.array([1])),
    "cropping": lambda x: ops.pad(x, [(0, 0), (0, -1), (0, 0)]),
    "the last place by its number": lambda x: x[:, STEPS - 1],
    "norm of each place": layer(L.BatchNormalization, axis=1),
    "own gradient": own(
        lambda x: ops.custom_gradient(x.mean(1), {x: lambda dy: ops.broadcast_to(dy[:, None], x.shape)})
    ),
}


def model_of(*stages, steps=None, **settings):
    ids = nbnn.Input((steps,), dtype="int32")
    x = L.Embedding(9, WIDTH, mask_zero=True)(ids)
    for stage in stages:
        x = stage(x)
    model = nbnn.Model(ids, x, seed=0, **{"device": "reference"} | settings)
    randomize(model)
    return model


def assert_rows_as_alone(model):
    assert_close(model.predict(PADDED), np.concatenate([model.predict([row]) for row in ROWS]))
    assert_close(model.predict(PADDED[1:2]), model.predict(ROWS[1:2]))


@pytest.mark.parametrize("name", ALONG)
def test_the_real_steps_of_a_padded_row_are_those_of_the_row_alone(name):
    model, ids = model_of(ALONG[name]), variable(PADDED.shape, "int32")
    with tracing(Trace()) as trace:
        (y,) = model.trace([ids])
    model.initialize()
    values = {each.node: each.value for each in model.all_parameters()}

    outputs, real = compute(choose("reference").device, [y, trace.masks[y]], values | {ids: PADDED})

    for row, output, kept in zip(ROWS, outputs, real, strict=True):
        assert_close(output[kept], model.predict([row])[0])


@pytest.mark.parametrize("name", OVER)
def test_what_brings_steps_together_leaves_padding_out(name):
    assert_rows_as_alone(model_of(OVER[name]))


@pytest.mark.parametrize("name", [*ALONG, *OVER])
def test_unpadded_rows_give_what_they_give_without_a_mask(name):
    model = model_of((ALONG | OVER)[name])
    masked = model.predict(ROWS[:1])

    model["embedding1"].configure(mask_zero=False)

    assert_close(masked, model.predict(ROWS[:1]))


@pytest.mark.parametrize("seed", range(40))
def test_padding_changes_no_row_in_a_random_model(seed):
    random = np.random.default_rng(seed)
    shortening = {
        "trimmed",
        "differences",
        "cropped residual",
        "stride",
        "stride, same",
        "max pooling",
        "average pooling",
    }
    names = [random.choice(list(ALONG)), *random.choice([name for name in ALONG if name not in shortening], 1)]
    stages = [ALONG[name] for name in random.permutation(names)]

    assert_rows_as_alone(model_of(*stages, OVER[random.choice(list(OVER))]))


@pytest.mark.parametrize(
    "name", ["centred", "softmax", "differences", "table of places", "scan", "stride, same", "layer norm"]
)
def test_padding_changes_no_gradient(name):
    model, device = model_of(ALONG[name], lambda x: (x * x + x).mean(1), OVER["sum"]), choose("cpu").device

    padded, alone = (run(device, model, np.int32(ids), dy=np.ones(1, "f")) for ids in (PADDED[3:], ROWS[3:]))

    for role, slopes in alone.param_grads.items():
        assert_close(padded.param_grads[role], slopes)


@pytest.mark.parametrize("name", MIXING)
def test_what_would_mix_padded_steps_with_real_ones_is_refused(name):
    with pytest.raises(PaddingError, match="padding would change a row's result"):
        model_of(MIXING[name], steps=STEPS)


@pytest.mark.parametrize(
    "build", [lambda x: x.sum(1) / x.shape[1], lambda x: x[:, x.shape[1] - 1], lambda x: x / math.sqrt(x.shape[1])]
)
def test_a_layer_may_not_count_padded_steps(build):
    with pytest.raises(PaddingError, match="computes with the number of steps"):
        model_of(own(build))


def test_a_layer_can_take_padded_steps_for_real_ones():
    class Flat(nbnn.Layer):
        def build(self, x):
            return self.with_mask(x, None).reshape(x.shape[0], -1)

    model = model_of(Flat(), steps=STEPS)

    assert_close(model.predict(PADDED), model.get_params()["embedding1_weight"][PADDED].reshape(len(ROWS), -1))


def test_saved_layers_and_a_single_step_keep_the_promise(tmp_path):
    model_of(
        *(ALONG[name] for name in ("held layers", "held norm", "own attention", "scan")), own(lambda x: x.mean(1))
    ).save(tmp_path / "m.nbnn")
    model = nbnn.load(tmp_path / "m.nbnn")

    assert_rows_as_alone(model)
    assert_close(model.predict([[5], [0]]), model.predict([[0, 5, 0], [0, 0, 0]]))


def test_batch_norm_on_each_step_takes_its_statistics_from_real_ones():
    model = model_of(L.TimeDistributed(L.BatchNormalization(epsilon=0, scale=False, center=False)))

    real = run(choose("reference").device, model, PADDED.astype(np.int32), training=True).y[PADDED > 0]

    assert_close([real.mean(0), real.var(0)], [np.zeros(WIDTH), np.ones(WIDTH)])


def test_a_loss_of_ones_own_leaves_padding_out_along_the_steps():
    def loss(target, scores):
        return ops.cumsum(target, 1) * ops.log_softmax(scores, 1)

    model = model_of(L.Dense(1))

    padded, alone = (model.evaluate(x, np.ones((*np.shape(x), 1)), loss=loss) for x in (PADDED[3:], ROWS[3:]))

    assert padded["loss"] == pytest.approx(alone["loss"])


def test_a_normalization_adapts_to_the_real_steps():
    x = (normal(40, 6, 2) + 5) * (np.arange(6) < np.arange(40)[:, None] % 6 + 1)[..., None]
    model = nbnn.Sequential([nbnn.Input((6, 2)), L.Masking(), norm := L.Normalization(), L.GRU(2)])

    model.fit(x, np.zeros((40, 2)), loss="mse").wait()

    assert_close(model.get_params()[f"{norm.name}_mean"], x[x.any(2)].mean(0))


def test_an_export_to_onnx_leaves_padding_out_too():
    stages = [ALONG[name] for name in ("table of places", "differences", "stride, same", "softmax")]
    model, ids = model_of(*stages, OVER["first and last"]), PADDED.astype(np.int32)

    assert_close(runner(exported(model))([ids])[0], np.concatenate([model.predict([row]) for row in ROWS]))


def test_a_file_of_version_1_predicts_as_it_did(tmp_path):
    stored = np.load(DATA / "nbnn" / "version1.ops.expected.npz")
    model = nbnn.load(DATA / "nbnn" / "version1.ops.nbnn")
    model.save(tmp_path / "again.nbnn")

    for each in (model, nbnn.load(tmp_path / "again.nbnn")):
        for place, y in enumerate(each.predict(stored["ids"])):
            assert_close(y, stored[f"output{place}"], 1e-5)


def pooled_by_hand(pool, steps):
    """The model's result for the padded rows, and the mean embedding of each row alone."""
    ids = nbnn.Input((steps,), dtype="int32")
    embedded = L.Embedding(9, WIDTH, mask_zero=True, name="words")(ids)
    pooling = type("Own", (nbnn.Layer,), {"build": lambda self, x, ids: pool(x, (ids != 0)[:, :, None] * 1.0)})()
    model = nbnn.Model(ids, pooling([embedded, ids]))
    model.set_params({"words_weight": TABLE[:9]})
    return model.predict(PADDED), [TABLE[row].mean(0) for row in ROWS]


@pytest.mark.parametrize("steps", [None, STEPS])
@pytest.mark.parametrize(
    "pool",
    [
        lambda x, m: (x * m).sum(1) / m.sum(1),
        lambda x, m: (x * m).mean(1) / m.mean(1),
        lambda x, m: (x * (m / m.mean(1, keepdims=True))).mean(1),
    ],
    ids=["sums", "means", "weights"],
)
def test_a_mean_that_is_masked_by_hand_is_not_corrected_twice(pool, steps):
    assert_close(*pooled_by_hand(pool, steps))


@pytest.mark.parametrize("steps", [None, STEPS])
def test_a_mean_that_is_scaled_by_the_padded_length_is_refused(steps):
    with pytest.raises(PaddingError):
        pooled_by_hand(lambda x, m: (x * m).mean(1) * x.shape[1] / m.sum(1), steps)

"""Attention, embeddings and the other layers for sequences, against PyTorch."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.func import functional_call

import nbnn
from nbnn import ShapeError
from nbnn import layers as L
from nbnn.backends.selection import choose
from tests.layers.running import assert_like_torch, network_of, normal, randomize, run
from tests.support import assert_close

REFERENCE = choose("reference").device
X, MEMORY = normal(3, 5, 8), normal(3, 4, 6)


def pytorch(params, query, key, value, **keywords):
    """PyTorch's layer, on the parameters of ours, which is named "a"."""
    sizes = {"kdim": key.shape[2], "vdim": value.shape[2]}
    module = torch.nn.MultiheadAttention(8, 2, batch_first=True, dtype=torch.float64, **sizes)
    state = {name[2:].replace("out_proj_", "out_proj."): each for name, each in vars(params).items()}
    return functional_call(module, state, (query, key, value), keywords, strict=True)


def test_causal_self_attention_on_a_padded_batch(device):
    real = np.arange(5) < np.array([[5], [3], [1]])

    def wire(x):
        x = L.Masking()(x)
        return L.MultiHeadAttention(2, 4, name="a")(x, x, use_causal_mask=True)

    def expected(p, x):
        x, later = x * torch.tensor(real[..., None]), torch.ones(5, 5).triu(1).bool()
        return pytorch(p, x, x, x, attn_mask=later, key_padding_mask=torch.tensor(~real))[0]

    assert_like_torch(device, wire, expected, X * real[..., None])


def test_cross_attention_with_a_key_of_its_own_and_a_fixed_mask():
    allowed = np.tri(5, 4)

    def wire(query, value, key):
        return L.MultiHeadAttention(2, 4, name="a")(query=query, value=value, key=key, attention_mask=allowed)

    def expected(p, query, value, key):
        return pytorch(p, query, key, value, attn_mask=torch.tensor(allowed == 0))[0]

    assert_like_torch(REFERENCE, wire, expected, X, MEMORY, normal(3, 4, 7))


def test_scores_follow_a_mask_that_is_an_input():
    allowed = (normal(3, 5, 4) > 0).astype(np.float32)
    allowed[:, :, 0], allowed[2] = 1, 0
    attention = L.MultiHeadAttention(2, 4, name="a")
    network = network_of(
        lambda q, v, m: attention(q, v, attention_mask=m, return_attention_scores=True), X, MEMORY, allowed
    )
    params = SimpleNamespace(**{name: torch.tensor(each) for name, each in randomize(network).items()})
    q, v, barred = torch.tensor(X[:2]), torch.tensor(MEMORY[:2]), torch.tensor(allowed[:2].repeat(2, 0) == 0)
    want = pytorch(params, q, v, v, attn_mask=barred, average_attn_weights=False)

    y, scores = run(REFERENCE, network, X, MEMORY, allowed).ys

    assert_close(y[:2], want[0])
    assert_close(scores[:2], want[1])
    assert np.isfinite(y).all()
    assert not scores[2].any()


def test_sizes_of_values_and_outputs_are_free():
    image = nbnn.Input((3, 4, 8))
    y, scores = L.MultiHeadAttention(2, 3, 5, output_shape=7)(image, image, return_attention_scores=True)

    assert (y.shape, scores.shape) == ((None, 3, 4, 7), (None, 2, 3, 4, 3, 4))
    assert y.layer.count_params() == 9 * (6 + 6 + 10) + 11 * 7


def test_dropout_acts_on_the_weights_in_training():
    x = np.ones((400, 1, 2), np.float32)
    network = network_of(lambda x: L.MultiHeadAttention(1, 2, dropout=0.25, use_bias=False)(x, x), x)

    ratios = run(REFERENCE, network, x, training=True).y / run(REFERENCE, network, x).y

    assert_close(np.unique(ratios.round(4)), [0, 4 / 3])
    assert 0.18 < (ratios == 0).mean() < 0.32


def test_a_call_of_attention_that_fails_leaves_no_settings():
    x, attention = nbnn.Input((5, 8)), L.MultiHeadAttention(2, 4)
    with pytest.raises(TypeError, match=r"call it on \(x, x\)"):
        attention(x, return_attention_scores=True)
    with pytest.raises(ShapeError, match=r"attention_mask of \(None, 5, 5\)"):
        attention(x, x, attention_mask=nbnn.Input((5, 4)))

    assert attention(x, x, use_causal_mask=True).shape == (None, 5, 8)


def test_an_embedding_sums_the_gradients_of_repeated_ids(device):
    ids, dy = np.array([[1, 4, 1], [0, 1, 2]], np.int32), normal(2, 3, 4)
    network = network_of(L.Embedding(5, 4), ids)
    table = torch.tensor(randomize(network)["embedding1_weight"], requires_grad=True)
    (want := F.embedding(torch.tensor(ids), table)).backward(torch.tensor(dy))

    got = run(device, network, ids, dy=dy)

    assert_close(got.y, want.detach())
    assert_close(got.param_grads["embedding1_weight"], table.grad)


def test_an_id_that_is_computed_out_of_range_gets_no_other_ids_vector(device_name):
    ids = nbnn.Input((3,), dtype="int32")
    model = nbnn.Model(ids, L.Embedding(3, 1)(ids * 2 - 2), device=device_name)

    assert np.isfinite(model.predict([[1, 2, 1]])).all()
    for wrong in (0, 3):
        with pytest.raises(nbnn.DataError, match=r'"embedding1" took an index that is out of range.* of size 3'):
            model.predict([[1, wrong, 1]])


def test_a_block_of_positions_norm_and_causal_convolution(device):
    def wire(x):
        x = L.LayerNormalization(name="n")(x + L.PositionEmbedding(7, name="p")(x))
        return L.MaxPooling1D()(L.Conv1D(3, 2, padding="causal", dilation_rate=2, name="c")(x))

    def expected(p, x):
        x = F.layer_norm(x + p.p_weight[:5], (8,), p.n_gamma, p.n_beta, 1e-3)
        return F.max_pool1d(F.conv1d(F.pad(x.mT, (2, 0)), p.c_weight, p.c_bias, dilation=2), 2).mT

    assert_like_torch(device, wire, expected, X)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (
            lambda: L.LayerNormalization((1, 2), 1e-5, name="n"),
            lambda p, x: F.layer_norm(x, (5, 8), p.n_gamma, p.n_beta),
        ),
        (lambda: L.AveragePooling1D(3, 1), lambda p, x: F.avg_pool1d(x.mT, 3, 1).mT),
        (L.GlobalAveragePooling1D, lambda p, x: x.mean(1)),
        (L.GlobalMaxPooling1D, lambda p, x: x.amax(1)),
        (lambda: L.Permute((2, 1)), lambda p, x: x.mT),
        (lambda: lambda x: L.RepeatVector(2)(x[:, 0]), lambda p, x: x[:, [0, 0]]),
        (lambda: lambda x: L.Dot((2, 1))([x, x[:, 1]]), lambda p, x: torch.einsum("bti,bi->bt", x, x[:, 1])),
        (lambda: lambda x: L.Dot(1)([x, x[:, :, :2]]), lambda p, x: x.mT @ x[:, :, :2]),
        (
            lambda: lambda x: L.Dot(-1, normalize=True)([x[:, 0], x[:, 1]]),
            lambda p, x: F.cosine_similarity(x[:, 0], x[:, 1])[:, None],
        ),
    ],
)
def test_small_layers(make, expected):
    assert_like_torch(REFERENCE, make(), expected, X)


def test_spatial_dropout_drops_a_feature_at_all_steps():
    y = run(REFERENCE, network_of(L.SpatialDropout1D(0.5), X), np.ones_like(X), training=True).y

    assert np.unique(y.sum(1)).tolist() == [0, 10]


def test_a_table_of_ones_own_is_cut_to_any_length(tmp_path):
    class Places(nbnn.Layer):
        def build(self, x):
            return x + self.param("table", (9, x.shape[2]))[: x.shape[1]]

    model = nbnn.Sequential([nbnn.Input((None, 8)), Places()], device="reference")
    model.save(tmp_path / "places.nbnn")

    assert model.output.shape == (None, None, 8)
    assert_close(nbnn.load(tmp_path / "places.nbnn").predict(X), X + model.get_params()["places1_table"][:5])


def test_too_long_a_sequence_is_refused():
    model = nbnn.Sequential([nbnn.Input((None, 8)), L.PositionEmbedding(4)])

    with pytest.raises(ShapeError, match="knows 4 places, but got 5 steps"):
        model.predict(X)


@pytest.mark.parametrize("wrong", [3, -1, 1.5])
def test_an_id_out_of_range_is_refused_with_its_place(wrong):
    pair = nbnn.Input((2,), name="pair")
    items = nbnn.Sequential([L.Reshape((1,)), L.Embedding(3, 2, name="items"), L.Flatten()])
    model = nbnn.Model(pair, L.Dot(1)([L.Embedding(9, 2)(pair[:, 0]), items(pair[:, 1])]))
    x = np.array([[8, 2], [7, wrong]])
    module = nbnn.Module(model, [(2, 2)])

    assert np.isfinite(model.predict(x[:1])).all()
    for use in (model.predict, module.forward, lambda x: model.fit(x, [0, 1], loss="mse")):
        with pytest.raises(nbnn.DataError, match=r'Row 1 of the input "pair" has .* at \[1\].*"items".* from 0 to 2'):
            use(x)

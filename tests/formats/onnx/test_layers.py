"""Every layer, with all sizes free that it lets be."""

import pytest

import nbnn
from nbnn import layers as L
from nbnn import ops
from nbnn.layers.activation import ACTIVATIONS
from nbnn.layers.merge_layer import MODES
from nbnn.network.op import Slot
from tests.formats.onnx.checking import assert_exports, model_of

ROWS, STEPS, MAP, PLANES = (6,), (None, 4), (None, None, 4), (4, None, None)
VOLUME = (3, None, None, 4)
FIRST = {"data_format": "channels_first"}


def each(shape, *layers):
    """Side by side on one input."""
    return lambda: model_of(lambda x: [layer(x) for layer in layers], shape)


def merged(layer, shape=STEPS):
    return lambda: model_of(lambda a, b: layer([a, b]), shape, shape)


def padded(*layers):
    """Each takes ids' vectors, once with padding among them and once without."""

    def wire(ids):
        return [layer(L.Embedding(5, 4, mask_zero=masks)(ids)) for layer in layers for masks in (False, True)]

    return lambda: model_of(wire, nbnn.Input((None,), dtype="int32"))


def on_ids(*layers):
    return lambda: model_of(lambda ids: [layer(ids) for layer in layers], nbnn.Input((None,), dtype="int64"))


def recurrent(kind, **settings):
    return padded(
        kind(3),
        kind(3, return_sequences=True, return_state=True, go_backwards=True),
        kind(1, "softsign", use_bias=False, return_sequences=True, zero_output_for_mask=True, **settings),
    )


def packed(shape, *layers):
    return lambda: model_of(nbnn.Sequential([nbnn.Input(shape), *layers]), shape).pack()


def signs(*layers):
    return [L.BatchNormalization(), L.QActivation(), *layers]


CASES = {
    "Activation": each(STEPS, *map(L.Activation, ACTIVATIONS), L.Activation(lambda x: x * ops.tanh(x))),
    "Add": merged(L.Add()),
    "Average": merged(L.Average()),
    "AveragePooling2D": each(MAP, L.AveragePooling2D(), L.AveragePooling2D(3, 2, "same")),
    "BatchNormalization": each(
        MAP, L.BatchNormalization(), L.BatchNormalization(center=False), L.BatchNormalization(scale=False)
    ),
    "Concatenate": merged(L.Concatenate(axis=1)),
    "Conv2D": each(
        MAP,
        L.Conv2D(3, 3, activation="relu"),
        L.Conv2D(6, (2, 3), 2, "same", groups=2, use_bias=False),
        L.Conv2D(1, 3, padding="same", dilation_rate=2),
    ),
    "Conv2D, channels first": each(PLANES, L.Conv2D(3, 3, 2, 1, **FIRST)),
    "Dense": each(STEPS, L.Dense(3, "softmax"), L.Dense(1, use_bias=False)),
    "Dense, on rows": each(ROWS, L.Dense(3), L.Dense(1)),
    "Dropout": each(STEPS, L.Dropout(0.5)),
    "Flatten": each(MAP, L.Flatten(), L.Flatten(**FIRST)),
    "GlobalAveragePooling2D": each(MAP, L.GlobalAveragePooling2D(), L.GlobalAveragePooling2D(keepdims=True, **FIRST)),
    "GlobalMaxPooling2D": each(MAP, L.GlobalMaxPooling2D(), L.GlobalMaxPooling2D(keepdims=True)),
    "GaussianNoise": each(STEPS, L.GaussianNoise(0.5)),
    "GradientCancel": each(STEPS, L.GradientCancel()),
    "Identity": each(STEPS, L.Identity()),
    "InputLayer": each(STEPS, lambda x: x),
    "KerasOperator": each(STEPS, L.KerasOperator("ELU", (Slot(0),), {"alpha": 0.5})),
    "LeakyReLU": each(STEPS, L.LeakyReLU(0.1)),
    "MaxPooling2D": each(MAP, L.MaxPooling2D(), L.MaxPooling2D(3, 2, "same"), L.MaxPooling2D(3, 2, 1)),
    "Maximum": merged(L.Maximum()),
    **{f"Merge, {mode}": merged(L.Merge(mode=mode), ROWS) for mode in MODES},
    "Multiply": merged(L.Multiply()),
    "OnnxOperator": each(STEPS, L.OnnxOperator("CumSum", (Slot(0), 1), {"reverse": 1})),
    "Operator": each(PLANES, L.Operator("LRN", {"nsize": 3})),
    "TorchOperator": each(PLANES, L.TorchOperator("flip", (), {"x": Slot(0), "dims": (2,)})),
    "Operator, resizing": each(
        PLANES,
        L.Operator("UpSampling", {"scale": 2, "sample_type": "nearest"}),
        L.Operator("_contrib_BilinearResize2D", {"height": 5, "width": 8}),
        L.Operator("_contrib_BilinearResize2D", {"scale_height": 2, "scale_width": 1.5}),
        L.Operator("_contrib_AdaptiveAvgPooling2D", {"output_size": (2, 3)}),
        L.Operator("Pooling", {"kernel": (3, 3), "stride": (2, 2), "pooling_convention": "full"}),
        L.Operator("Pad", {"mode": "reflect", "pad_width": (0, 0, 0, 0, 1, 2, 2, 1)}),
        lambda x: L.Operator("Crop", {"num_args": 2, "center_crop": True})([x, L.MaxPooling2D(**FIRST)(x)]),
    ),
    "PackedConv2D": packed(MAP, *signs(L.QConv2D(40, 3, 2, "same"), *signs(L.QConv2D(3, 2, padding=1)))),
    "PackedDense": packed(ROWS, *signs(L.QDense(40), *signs(L.QDense(3, scaling="binet")))),
    "PackedSign": each((None, 40), L.PackedSign()),
    "PReLU": each(STEPS, L.PReLU(shared_axes=1), L.PReLU(shared_axes=(1, 2))),
    "QActivation": each(STEPS, L.QActivation(), L.QActivation(bits=3)),
    "QConv2D": each(MAP, L.QConv2D(3, 3, 2, "same"), L.QConv2D(3, 2, scaling="xnor"), L.QConv2D(3, 1, bits=2)),
    "QDense": each(ROWS, L.QDense(3), L.QDense(3, scaling="xnor", count_matches=True), L.QDense(3, bits=4)),
    "ReLU": each(STEPS, L.ReLU(), L.ReLU(1.0, 0.1, 0.3)),
    "Rescaling": each(STEPS, L.Rescaling(2.0), L.Rescaling([1, 2, 3, 4], -1)),
    "Reshape": each(MAP, L.Reshape((-1, 2, 2))),
    "Softmax": each(MAP, L.Softmax(), L.Softmax(1)),
    "Weight": each(STEPS, lambda x: x @ L.Weight((4, 2))()),
    # Images
    "CenterCrop": each(MAP, L.CenterCrop(3, 4)),
    "Conv2DTranspose": each(
        MAP,
        L.Conv2DTranspose(3, 3, 2, "same"),
        L.Conv2DTranspose(3, 2, 3),
        L.Conv2DTranspose(2, 3, 2, 1, output_padding=1, groups=2),
        L.Conv2DTranspose(2, 3, dilation_rate=2),
    ),
    "Conv3D": each(VOLUME, L.Conv3D(3, 2), L.Conv3D(2, (1, 3, 2), 2, "same", groups=2)),
    "Conv3DTranspose": each(VOLUME, L.Conv3DTranspose(2, 3, (1, 2, 2), "same")),
    "AveragePooling3D": each(VOLUME, L.AveragePooling3D(), L.AveragePooling3D(3, 2, "same")),
    "MaxPooling3D": each(VOLUME, L.MaxPooling3D(), L.MaxPooling3D(3, 2, "same")),
    "GlobalAveragePooling3D": each(VOLUME, L.GlobalAveragePooling3D()),
    "GlobalMaxPooling3D": each(VOLUME, L.GlobalMaxPooling3D(keepdims=True)),
    "Cropping2D": each(MAP, L.Cropping2D(((1, 2), (0, 1)))),
    "DepthwiseConv2D": each(MAP, L.DepthwiseConv2D(3, 2, "same", 2)),
    "GroupNormalization": each(MAP, L.GroupNormalization(2), L.GroupNormalization(-1)),
    "RandomCrop": each(MAP, L.RandomCrop(4, 5)),
    "RandomContrast": each(MAP, L.RandomContrast(0.5)),
    "RandomRotation": each(MAP, L.RandomRotation(0.1)),
    "RandomTranslation": each(MAP, L.RandomTranslation(0.1, 0.1)),
    "RandomZoom": each(MAP, L.RandomZoom(0.1)),
    "RandomFlip": each(MAP, L.RandomFlip()),
    "Resizing": each(MAP, L.Resizing(8, 5), L.Resizing(8, 5, "nearest")),
    "Resizing, cropped": each((9, 14, 2), L.Resizing(4, 5, crop_to_aspect_ratio=True)),
    "SeparableConv2D": each(MAP, L.SeparableConv2D(3, 3, depth_multiplier=2)),
    "SpatialDropout2D": each(MAP, L.SpatialDropout2D(0.5)),
    "UpSampling2D": each(MAP, L.UpSampling2D((2, 3)), L.UpSampling2D(2, interpolation="bilinear")),
    "ZeroPadding2D": each(MAP, L.ZeroPadding2D(((1, 2), (0, 3)))),
    "ZeroPadding2D, before windows": each(
        PLANES,
        *(
            nbnn.Sequential([L.Conv2D(2, 1, **FIRST), L.ZeroPadding2D(1, **FIRST), kind(*sizes, **FIRST)])
            for kind, *sizes in (
                (L.MaxPooling2D, 2),
                (L.AveragePooling2D, 2),
                (L.AveragePooling2D, 3, 1, 1),
                (L.Conv2D, 2, 3, 2, "same"),
            )
        ),
    ),
    # Sequences
    "AveragePooling1D": padded(L.AveragePooling1D(2), L.AveragePooling1D(3, 2, "same")),
    "Bidirectional": padded(
        L.Bidirectional(L.LSTM(3, return_sequences=True)), L.Bidirectional(L.GRU(3), merge_mode="ave")
    ),
    "Conv1D": padded(L.Conv1D(3, 3, padding="causal", dilation_rate=2), L.Conv1D(3, 2, 2, "same")),
    "Conv1DTranspose": each(STEPS, L.Conv1DTranspose(3, 3, 2, "same")),
    "DepthwiseConv1D": padded(L.DepthwiseConv1D(3, padding="same", depth_multiplier=2)),
    "SeparableConv1D": padded(L.SeparableConv1D(3, 2, 2)),
    "RMSNormalization": each((None, 3, 4), L.RMSNormalization(), L.RMSNormalization((2, 3))),
    "Dot": merged(L.Dot(2, normalize=True)),
    "Embedding": padded(L.Dropout(0.1)),
    "GRU": recurrent(L.GRU, reset_after=False),
    "GlobalAveragePooling1D": padded(L.GlobalAveragePooling1D()),
    "GlobalMaxPooling1D": padded(L.GlobalMaxPooling1D()),
    "LSTM": recurrent(L.LSTM, recurrent_activation="hard_sigmoid"),
    "LayerNormalization": each(
        (None, 3, 4),
        L.LayerNormalization(),
        L.LayerNormalization((2, 3), center=False),
        L.LayerNormalization(2),
        lambda x: L.LayerNormalization()(x + x * x),
        L.LayerNormalization(scale=False),
    ),
    "Masking": each((None, 1), lambda x: L.GRU(2)(L.Masking()(L.ReLU()(x)))),
    "MaxPooling1D": padded(L.MaxPooling1D(2)),
    "MultiHeadAttention": padded(
        lambda x: L.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True),
        lambda x: L.MultiHeadAttention(1, 3, 5)(x[:, 1:], x, return_attention_scores=True),
    ),
    "Permute": each(MAP, L.Permute((3, 1, 2))),
    "PositionEmbedding": padded(L.PositionEmbedding(16)),
    "RepeatVector": each(ROWS, L.RepeatVector(3)),
    "SimpleRNN": recurrent(L.SimpleRNN),
    "SpatialDropout1D": each(STEPS, L.SpatialDropout1D(0.5)),
    "CallArguments": each((None, 4), lambda x: L.BatchNormalization()(x, training=True)),
    "FoldSteps": each((None, 4), lambda x: L.UnfoldSteps()(L.FoldSteps()(x) * 2, x)),
    "UnfoldSteps": each((None, 4), L.TimeDistributed(nbnn.Sequential([nbnn.Input((4,)), L.Dense(2)]))),
    "TimeDistributed": each((None, None, 5, 2), L.TimeDistributed(L.Conv2D(3, 2))),
    # Tables
    "CategoryEncoding": on_ids(*(L.CategoryEncoding(5, mode) for mode in ("multi_hot", "count"))),
    "CategoryEncoding, one-hot": on_ids(lambda x: L.CategoryEncoding(5, "one_hot")(x[..., None])),
    "IntegerLookup": on_ids(
        L.IntegerLookup(vocabulary=[3, 1, 900], mask_token=0, num_oov_indices=3),
        L.IntegerLookup(vocabulary=[2, 4], output_mode="count"),
    ),
    "TargetScaling": each(STEPS, L.TargetScaling(), L.TargetScaling(None, 2.0, 9.0)),
    "Normalization": each(STEPS, L.Normalization(), L.Normalization(None, 2.0, 9.0, invert=True)),
}


def test_every_layer_has_a_case():
    # The names in lower case are functions that call these.
    public = {getattr(L, name) for name in L.__all__ if name[0].isupper()} - {L.Input, L.Layer}
    # test_files.py and tests/layers have the layers that read text.
    public -= {L.StringLookup, L.TableEncoder, L.TextVectorization}

    assert {getattr(L, case.partition(",")[0]) for case in CASES} == public


@pytest.mark.parametrize("case", CASES)
def test_a_layer_gives_the_same_in_onnx_runtime(case):
    model = CASES[case]()
    kind = getattr(L, case.partition(",")[0])

    assert any(isinstance(layer, kind if isinstance(kind, type) else L.Merge) for layer in model.all_layers())
    assert_exports(model)

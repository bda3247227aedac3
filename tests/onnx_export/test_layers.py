"""Every layer, with all sizes free that it lets be."""

import pytest

import nbnn
from nbnn import layers as L
from nbnn import ops
from nbnn.layers.activation import ACTIVATIONS
from nbnn.layers.merging import MODES
from tests.onnx_export.checking import assert_exports, model_of

ROWS, STEPS, MAP, PLANES = (6,), (None, 4), (None, None, 4), (4, None, None)
FIRST = {"data_format": "channels_first"}


def each(shape, *layers):
    """Side by side on one input."""
    return lambda: model_of(lambda x: [layer(x) for layer in layers], shape)


def merged(layer):
    return lambda: model_of(lambda a, b: layer([a, b]), STEPS, STEPS)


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
    "GradientCancel": each(STEPS, L.GradientCancel()),
    "InputLayer": each(STEPS, lambda x: x),
    "LeakyReLU": each(STEPS, L.LeakyReLU(0.1)),
    "MaxPooling2D": each(MAP, L.MaxPooling2D(), L.MaxPooling2D(3, 2, "same"), L.MaxPooling2D(3, 2, 1)),
    "Maximum": merged(L.Maximum()),
    **{f"Merge, {mode}": merged(L.Merge(mode=mode)) for mode in MODES},
    "Multiply": merged(L.Multiply()),
    "Operator": each(PLANES, L.Operator("LRN", {"nsize": 3})),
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
    "QActivation": each(STEPS, L.QActivation(), L.QActivation(bits=3)),
    "QConv2D": each(MAP, L.QConv2D(3, 3, 2, "same"), L.QConv2D(3, 2, scaling="xnor"), L.QConv2D(3, 1, bits=2)),
    "QDense": each(ROWS, L.QDense(3), L.QDense(3, scaling="xnor", count_matches=True), L.QDense(3, bits=4)),
    "ReLU": each(STEPS, L.ReLU(), L.ReLU(1.0, 0.1, 0.3)),
    "Rescaling": each(STEPS, L.Rescaling(2.0), L.Rescaling([1, 2, 3, 4], -1)),
    "Reshape": each(MAP, L.Reshape((-1, 2, 2))),
    "Softmax": each(MAP, L.Softmax(), L.Softmax(1), L.Softmax((1, 2))),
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
    "Cropping2D": each(MAP, L.Cropping2D(((1, 2), (0, 1)))),
    "DepthwiseConv2D": each(MAP, L.DepthwiseConv2D(3, 2, "same", 2)),
    "GroupNormalization": each(MAP, L.GroupNormalization(2), L.GroupNormalization(-1)),
    "RandomCrop": each(MAP, L.RandomCrop(4, 5)),
    "RandomFlip": each(MAP, L.RandomFlip()),
    "Resizing": each(MAP, L.Resizing(8, 5), L.Resizing(8, 5, "nearest")),
    "Resizing, cropped": each((9, 14, 2), L.Resizing(4, 5, crop_to_aspect_ratio=True)),
    "SeparableConv2D": each(MAP, L.SeparableConv2D(3, 3, depth_multiplier=2)),
    "SpatialDropout2D": each(MAP, L.SpatialDropout2D(0.5)),
    "UpSampling2D": each(MAP, L.UpSampling2D((2, 3)), L.UpSampling2D(2, interpolation="bilinear")),
    "ZeroPadding2D": each(MAP, L.ZeroPadding2D(((1, 2), (0, 3)))),
}


def test_every_layer_has_a_case():
    public = (getattr(L, name) for name in L.__all__)
    classes = {each.__name__ for each in public if isinstance(each, type) and each is not L.Layer}

    assert {case.partition(",")[0] for case in CASES} == classes


@pytest.mark.parametrize("case", CASES)
def test_a_layer_gives_the_same_in_onnx_runtime(case):
    model = CASES[case]()
    kind = getattr(L, case.partition(",")[0])

    assert any(isinstance(layer, kind) for layer in model.all_layers())
    assert_exports(model)

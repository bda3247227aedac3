"""The image layers in whole models: files, runs, masks as targets, and the memory that bytes take."""

import tracemalloc

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.nn import functional as F

import nbnn
from nbnn import layers as L
from tests.layers.running import normal, randomize
from tests.support import assert_close


def of_every_layer(kind=lambda each: each):
    return [
        kind(L.RandomFlip)(seed=3),
        kind(L.ZeroPadding2D)(((1, 0), (2, 1))),
        kind(L.Conv2DTranspose)(4, 3, 2, "same", activation="tanh"),
        kind(L.Conv2DTranspose)(4, 3, 2, 1, 1, groups=2),
        kind(L.DepthwiseConv2D)(3, 3, depth_multiplier=2),
        kind(L.GroupNormalization)(2),
        kind(L.SpatialDropout2D)(0.2),
        kind(L.SeparableConv2D)(3, 2, padding="same"),
        kind(L.UpSampling2D)((1, 2)),
        kind(L.UpSampling2D)(interpolation="bilinear"),
        kind(L.Cropping2D)((1, (0, 2))),
        kind(L.Resizing)(9, 12),
        kind(L.Resizing)(11, 8, "nearest"),
        kind(L.RandomCrop)(8, 7),
        kind(L.CenterCrop)(5, 6),
    ]


def model_of(shape, layers, data_format=None):
    model = nbnn.Sequential([L.InputLayer(shape, data_format=data_format), *layers], seed=0, device="reference")
    randomize(model)
    return model


def test_heights_and_widths_may_be_unknown():
    free = model_of((None, None, 2), of_every_layer())

    for shape in ((5, 4, 2), (3, 7, 2)):
        x = normal(2, *shape)
        assert_array_equal(free.predict(x), model_of(shape, of_every_layer()).predict(x))
    assert free.output.shape == (None, 5, 6, 3)
    assert free["upsampling2"].output.shape == (None, None, None, 3)


def test_new_layers_follow_a_channels_first_map():
    x = normal(2, 5, 4, 2)

    first = model_of((2, 5, 4), of_every_layer(), "channels_first").predict(np.moveaxis(x, -1, 1))

    assert_close(np.moveaxis(first, 1, -1), model_of((5, 4, 2), of_every_layer()).predict(x))


def test_files_configs_and_clones_keep_every_layer(tmp_path):
    model, x = model_of((5, 4, 2), of_every_layer()), normal(2, 5, 4, 2)

    model.save(tmp_path / "m.nbnn")
    copies = [nbnn.load(tmp_path / "m.nbnn", device="reference"), model.clone()]
    exported = nbnn.load(*model.export_mxnet(tmp_path / "m"), device="reference")

    for copy in copies:
        assert copy.to_config() == model.to_config()
        assert_array_equal(copy.predict(x), model.predict(x))
    assert_close(exported.predict(x), model.predict(x))


def test_users_subclasses_are_saved_as_traces_with_free_sizes(tmp_path):
    def doubling(kind):
        return type(kind)(f"Twice{kind.__name__}", (kind,), {"build": lambda self, x: 2 * kind.build(self, x)})

    model, x = model_of((None, None, 2), of_every_layer(doubling)), normal(2, 5, 4, 2)

    model.save(tmp_path / "m.nbnn")

    assert_array_equal(nbnn.load(tmp_path / "m.nbnn", device="reference").predict(x), model.predict(x))


def test_prediction_flips_nothing_and_crops_the_middle():
    x = normal(8, 6, 7, 2)

    y = model_of((None, None, 2), [L.RandomFlip(), L.SpatialDropout2D(0.5), L.RandomCrop(3, 3)]).predict(x)

    assert_array_equal(y, x[:, 1:4, 2:5])


def test_each_step_draws_again_and_a_rewind_draws_the_same():
    layers = [L.RandomFlip(), L.RandomCrop(3, 3), L.Flatten(), L.Dense(1)]
    model = nbnn.Sequential([nbnn.Input((9, 9, 1)), *layers], seed=0, device="cpu")
    run = model.fit(normal(1, 9, 9, 1), [[0]], loss="mse", optimizer=nbnn.optimizers.SGD(1e-9), steps=20, seed=1)
    losses, weights = run.history["step_loss"].copy(), model.get_params()

    run.rewind(7)
    run.resume()

    assert len(set(losses.round(4))) > 15
    assert_array_equal(run.history["step_loss"], losses)
    assert_array_equal(model.get_params()["dense1_weight"], weights["dense1_weight"])


@pytest.mark.parametrize("activation", [None, "softmax"])
@pytest.mark.parametrize("mask_shape", [(4, 6, 10), (4, 6, 10, 1)])
def test_cross_entropy_takes_a_class_for_each_pixel(activation, mask_shape):
    layers = [L.Conv2DTranspose(3, 2, 2, name="logits"), L.Activation(activation)]
    model, x = model_of((None, None, 2), layers), normal(4, 3, 5, 2)
    masks = np.random.default_rng(0).integers(3, size=(4, 6, 10), dtype=np.uint8)
    logits = torch.tensor(nbnn.Model(model.inputs, model["logits"].output, device="reference").predict(x))

    result = model.evaluate(x, masks.reshape(mask_shape), loss="cross_entropy", metrics=["accuracy"])
    first_step = model.fit(x, masks.reshape(mask_shape), loss="cross_entropy", steps=1).history["step_loss"][0]

    expected = F.cross_entropy(logits.movedim(-1, 1), torch.tensor(masks).long())
    assert_close([result["loss"], first_step], [expected] * 2)
    assert_close(result["accuracy"], (logits.numpy().argmax(-1) == masks).mean())


@pytest.mark.parametrize("mask_shape", [(4, 6, 10), (4, 6, 10, 1)])
def test_binary_cross_entropy_takes_a_mask(mask_shape):
    model, x = model_of((3, 5, 2), [L.Conv2DTranspose(1, 2, 2, activation="sigmoid")]), normal(4, 3, 5, 2)
    masks, chances = normal(4, 6, 10, 1) > 0, model.predict(x)

    result = model.evaluate(x, masks.reshape(mask_shape), loss="binary_cross_entropy", metrics=["accuracy"])

    assert_close(result["loss"], F.binary_cross_entropy(torch.tensor(chances), torch.tensor(masks).float()))
    assert_close(result["accuracy"], ((chances > 0.5) == masks).mean())


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_bytes_are_never_turned_into_floats_all_at_once(dtype):
    x = np.random.default_rng(0).integers(256, size=(6000, 64, 64, 1), dtype=np.uint8)
    y = np.arange(len(x)) % 2
    layers = [L.RandomCrop(8, 8), L.Rescaling(1 / 255), L.Flatten(), L.Dense(2)]
    model = nbnn.Sequential([nbnn.Input(x.shape[1:], dtype=dtype), *layers], seed=0, device="cpu")
    # A run keeps its own copy of the bytes. A copy as floats would take four times as much as that.
    works = [
        (1, lambda: model.fit(x, y, loss="cross_entropy", epochs=1, validation_split=0.5).wait()),
        (2, lambda: model.fit(x, y, loss="cross_entropy", epochs=1, validation_data=(x, y)).wait()),
        (0, lambda: model.predict(x)),
        (1, lambda: model.evaluate(x, y)),
    ]

    for copies, work in works:
        tracemalloc.start()
        try:
            work()
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert peak < (copies + 0.9) * x.nbytes

    assert_close(model.predict(x[:4]), model.predict(x[:4].astype(np.float32)))


def test_masks_of_bytes_stay_bytes():
    masks = np.random.default_rng(0).integers(3, size=(6000, 64, 64), dtype=np.uint8)
    model = nbnn.Sequential([nbnn.Input((64, 64, 1)), L.Conv2D(3, 1)], seed=0, device="cpu")

    tracemalloc.start()
    try:
        model.fit(masks, masks, loss="cross_entropy", steps=2).wait()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak < 2.9 * masks.nbytes


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: L.Conv2DTranspose(2, 3, 2, output_padding=2), ValueError, "less than its strides"),
        (lambda: L.Conv2DTranspose(2, 3, 2, output_padding=(1,)), ValueError, "one integer or 2"),
        (lambda: L.Conv2DTranspose(2, 1, padding=3), nbnn.ShapeError, "Use less padding"),
        (lambda: L.Conv2DTranspose(3, 1, groups=2), nbnn.ShapeError, "into 2 groups"),
        (lambda: L.DepthwiseConv2D(3, depth_multiplier=0), ValueError, "positive integer for depth_multiplier"),
        (lambda: L.UpSampling2D(interpolation="bicubic"), ValueError, "Choose from: 'nearest', 'bilinear'"),
        (lambda: L.ZeroPadding2D(-1), ValueError, "a width of 0 or more"),
        (lambda: L.Cropping2D((0, 3)), nbnn.ShapeError, "cut 6 from an axis of 6"),
        (lambda: L.RandomCrop(6, 6), nbnn.ShapeError, "cannot crop 6 from an axis of 5"),
        (lambda: L.CenterCrop(5, 7), nbnn.ShapeError, "put a Resizing"),
        (lambda: L.RandomFlip("left"), ValueError, "Choose from: 'horizontal'"),
        (lambda: L.SpatialDropout2D(1), ValueError, "rate below 1"),
        (lambda: L.GroupNormalization(), nbnn.ShapeError, "Set groups to a divisor of 4"),
    ],
)
def test_mistakes_are_explained(make, error, message):
    with pytest.raises(error, match=message):
        make()(nbnn.Input((5, 6, 4)))

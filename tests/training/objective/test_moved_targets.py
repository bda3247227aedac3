"""Augmentation moves the targets of pixels along, or is refused."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import nbnn
from nbnn import layers as L
from nbnn import ops

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(16, 4, 6, 2)).astype(np.float32)
STILL = nbnn.optimizers.SGD(0)


def chain(*layers, shape=X.shape[1:]):
    return nbnn.Sequential([nbnn.Input(shape), *layers], seed=0, device="reference")


@pytest.mark.parametrize(
    ("loss", "y", "weights"),
    [("mse", X, None), ("cross_entropy", X.argmax(-1), RANDOM.uniform(size=X.shape[:3]))],
    ids=["autoencoder", "segmenter"],
)
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_flip_takes_targets_and_weights_along(loss, y, weights, is_nested):
    model = chain(chain(L.RandomFlip()) if is_nested else L.RandomFlip(), L.Conv2D(2, 1))
    settings = {"loss": loss, "sample_weight": weights}

    # Each pixel is judged by itself, so no flip can change the loss.
    losses = model.fit(X, y, optimizer=STILL, epochs=3, **settings).history["step_loss"]

    assert_allclose(losses, model.evaluate(X, y, **settings)["loss"], rtol=1e-5)


@pytest.mark.parametrize(("loss", "y"), [("mse", X.repeat(2, 1).repeat(2, 2)), ("cross_entropy", None)])
def test_targets_follow_at_another_resolution_and_with_channels_first(loss, y):
    first = {"data_format": "channels_first"}
    layers = [L.RandomFlip(**first), L.Conv2D(2, 1, **first), L.UpSampling2D(2, **first)]
    model, x = chain(*layers, shape=(2, 4, 6)), np.moveaxis(X, -1, 1)
    y = X.argmax(-1).repeat(2, 1).repeat(2, 2) if y is None else np.moveaxis(y, -1, 1)

    losses = model.fit(x, y, loss=loss, optimizer=STILL, epochs=3).history["step_loss"]

    assert_allclose(losses, model.evaluate(x, y)["loss"], rtol=1e-5)


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
@pytest.mark.parametrize("has_labels", [False, True])
def test_targets_turn_zoom_and_shift_with_their_images(data_format, has_labels):
    axis = 1 if data_format == "channels_first" else -1
    same = {"data_format": data_format, "interpolation": "nearest" if has_labels else "bilinear"}
    moves = [L.RandomRotation(0.5, **same), L.RandomFlip(data_format=data_format), L.RandomZoom(0.5, 0.3, **same)]
    x = np.moveaxis(X, -1, axis)
    model = chain(
        *moves, L.RandomTranslation(0.3, 0.3, **same), L.Conv2D(2, 1, data_format=data_format), shape=x.shape[1:]
    )
    model.set_params({"conv1_weight": np.eye(2).reshape(2, 2, 1, 1), "conv1_bias": np.zeros(2)})
    y, loss, metrics = (X.argmax(-1), "cross_entropy", ["accuracy"]) if has_labels else (x, "mse", None)

    history = model.fit(x, y, loss=loss, metrics=metrics, optimizer=STILL, epochs=3).history

    assert_allclose(history["accuracy"] if has_labels else history["loss"], int(has_labels), atol=1e-9)


def test_labels_are_not_blended_and_follow_at_another_resolution():
    model = chain(L.RandomTranslation((0.25, 0.25), (0.5, 0.5), "wrap"), L.Conv2D(5, 1), L.UpSampling2D(2))
    y = RANDOM.choice([0, 4], (16, 8, 12))

    losses = model.fit(X, y, loss="cross_entropy", optimizer=STILL).history["step_loss"]

    assert_allclose(losses, model.evaluate(X, y)["loss"], rtol=1e-5)


class OwnFlip(nbnn.Layer):
    def build(self, x):
        return ops.where(ops.random_uniform(self.random_key(), (x.shape[0], 1, 1, 1)) < 0.5, ops.flip(x, 2), x)


CANNOT_FOLLOW = {
    "crop": lambda x: L.Conv2D(2, 1)(L.RandomCrop(4, 6)(L.ZeroPadding2D(1)(x))),
    "nested crop": lambda x: chain(L.RandomCrop(2, 2), L.Conv2D(2, 1))(x),
    "flat": lambda x: L.Dense(48)(L.Flatten()(L.RandomFlip()(x))),
    "flattened": lambda x: L.Flatten()(L.Conv2D(1, 2, strides=2)(L.RandomFlip()(x))),
    "one branch": lambda x: x + L.Conv2D(2, 1)(L.RandomFlip()(x)),
    "off centre": lambda x: L.Cropping2D(((0, 1), (0, 1)))(L.Conv2D(2, 1)(L.RandomFlip()(x))),
    "transposed": lambda x: ops.transpose(L.Conv2D(2, 1)(L.RandomFlip()(x[:, :, :4])), (0, 2, 1, 3)),
    "constant fill": lambda x: L.Conv2D(2, 1)(L.RandomZoom(0.5, fill_mode="constant")(x)),
    "own flip": lambda x: L.Conv2D(2, 1)(OwnFlip()(x)),
}


@pytest.mark.parametrize("name", CANNOT_FOLLOW)
def test_targets_of_pixels_that_cannot_follow_are_refused(name):
    x = nbnn.Input(X.shape[1:])
    model = nbnn.Model(x, CANNOT_FOLLOW[name](x), device="reference")

    with pytest.raises(nbnn.TrainingError, match="cannot follow"):
        model.fit(X, np.zeros((16, *model.outputs[0].shape[1:])), loss="mse")


def test_the_targets_of_a_classifier_stay_as_they_are():
    x = nbnn.Input(X.shape[1:])
    pooled = L.GlobalAveragePooling2D()(L.RandomFlip()(L.RandomCrop(4, 6)(x)))
    model = nbnn.Model(x, [L.Dense(24)(pooled), L.Reshape((3, 5))(L.Dense(15)(pooled))], seed=0, device="reference")
    y = [RANDOM.integers(0, 24, 16), RANDOM.integers(0, 5, (16, 3))]

    losses = model.fit(X, y, loss="cross_entropy", optimizer=STILL, epochs=3).history["step_loss"]

    assert_allclose(losses, model.evaluate(X, y)["loss"], rtol=1e-5)


@pytest.mark.parametrize("by_frame", [False, True])
@pytest.mark.parametrize("move", [partial(L.RandomCrop, 2, 1), L.RandomFlip])
def test_a_video_whose_frames_are_augmented_keeps_its_targets(move, by_frame):
    frame = chain(move(invariant_targets=True), L.Flatten(), L.Dense(3), shape=(2, 2, 1))
    model = chain(L.TimeDistributed(frame), L.GRU(2, return_sequences=by_frame), shape=(None, 2, 2, 1))
    x, y = np.ones((4, 2, 2, 2, 1)), RANDOM.normal(size=(4, 2, 2) if by_frame else (4, 2))

    losses = model.fit(x, y, loss="mse", optimizer=STILL, epochs=3).history["step_loss"]

    assert_allclose(losses, np.mean((model.predict(x) - y) ** 2), rtol=1e-5)


MOVES = [partial(L.RandomCrop, 3, 3), L.RandomFlip]


@pytest.mark.parametrize("loss", ["mse", lambda t, p: abs(t - p)])
@pytest.mark.parametrize("move", MOVES)
def test_numbers_that_could_be_coordinates_are_asked_about(move, loss, tmp_path):
    boxes = RANDOM.integers(0, 6, (16, 4))
    model = chain(move(name="move"), L.Flatten(), L.Dense(4))

    with pytest.raises(nbnn.TrainingError, match="invariant_targets=True"):
        model.fit(X, boxes, loss=loss)

    model["move"].configure(invariant_targets=True)
    model.save(tmp_path / "m.nbnn")
    assert nbnn.load(tmp_path / "m.nbnn", device="reference").fit(X, boxes, loss=loss).wait().state == "finished"


def test_a_map_that_could_hold_directions_is_asked_about_and_then_flipped_along():
    y = RANDOM.normal(size=(16, 4, 6, 3))
    with pytest.raises(nbnn.TrainingError, match="directions"):
        chain(L.RandomFlip(), L.Conv2D(3, 1)).fit(X, y, loss="mse")

    model = chain(L.RandomFlip(invariant_targets=True), L.Conv2D(3, 1))
    losses = model.fit(X, y, loss="mse", optimizer=STILL, epochs=3).history["step_loss"]

    assert_allclose(losses, np.mean((model.predict(X) - y) ** 2), rtol=1e-5)


@pytest.mark.parametrize(
    ("y", "loss"),
    [
        (RANDOM.integers(0, 3, 16), partial(ops.sparse_categorical_crossentropy, from_logits=True)),
        (RANDOM.dirichlet([1, 1, 1], 16), partial(ops.categorical_crossentropy, from_logits=True)),
        (RANDOM.choice([-1, 1], (16, 3)), lambda t, p: ops.maximum(1 - t * p, 0)),
    ],
    ids=["numbers", "distributions", "signs"],
)
@pytest.mark.parametrize("move", MOVES)
def test_labels_under_a_users_loss_are_not_asked_about(move, y, loss):
    assert chain(move(), L.Flatten(), L.Dense(3)).fit(X, y, loss=loss).wait().state == "finished"


def test_labels_may_be_as_many_as_the_pixels():
    model = chain(L.RandomCrop(2, 2, invariant_targets=True), L.Flatten(), L.Dense(4))

    assert model.fit(X, RANDOM.integers(0, 2, (16, 4)), loss="binary_cross_entropy").wait().state == "finished"

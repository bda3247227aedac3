"""Keras's models give Keras's numbers, train as they do there, and their weights go back."""

import os
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nbnn
from nbnn import layers as L
from tests.formats.keras import zoo
from tests.formats.keras.zoo import MODELS, STEPS, K, functional, keras, randomized
from tests.formats.onnx.checking import exported, runner
from tests.support import assert_close


@pytest.mark.parametrize("name", MODELS)
def test_a_model_predicts_and_lists_its_weights_as_in_keras(name, tmp_path):
    zoo.assert_imports(MODELS[name](), tmp_path)


@pytest.mark.parametrize("name", os.environ.get("NBNN_KERAS_APPLICATIONS", "EfficientNetB0").split())
def test_an_application_matches_and_its_weights_go_back(name):
    """By default only the first blocks of one."""
    is_whole = "NBNN_KERAS_APPLICATIONS" in os.environ
    shape = None if is_whole else (32, 32, 3)
    model = getattr(keras.applications, name)(weights=None, input_shape=shape, classifier_activation=None)
    model = randomized(model if is_whole else keras.Model(model.input, model.get_layer("block2b_add").output))
    arrays = [abs(each) * np.float32([20, 80])[:, None, None, None] for each in zoo.inputs_for(model, rows=2)]

    imported = nbnn.from_keras(zoo.calibrated(model, arrays))

    zoo.assert_same(model, imported, arrays)
    assert np.ptp(outputs := imported.predict(arrays), axis=0).max() > 0.1 * abs(outputs).max()
    imported.set_weights([each * 0.9 if each.ndim else each for each in imported.get_weights()])
    model.set_weights(imported.get_weights())
    zoo.assert_same(zoo.settled(model), imported, arrays)


def regularized(x):
    penalties = {"kernel_regularizer": keras.regularizers.L1L2(0.01, 0.02), "bias_regularizer": "l2"}
    frozen = keras.Sequential([K.Dense(4), K.BatchNormalization(), K.Dense(4)])
    x = K.Conv1D(4, 2, **penalties)(frozen(K.Normalization()(x)))
    frozen.trainable, frozen.layers[2].trainable = False, True
    x = K.GRU(3, return_sequences=True, **penalties)(K.BatchNormalization(momentum=0.8)(x))
    x = K.Bidirectional(K.LSTM(2, return_sequences=True, **penalties))(x)
    x = K.ActivityRegularization(l2=0.01)(K.MultiHeadAttention(2, 2, **penalties)(x, K.Dropout(0.5)(x, training=False)))
    return K.Dense(2, activity_regularizer="l1")(K.Flatten()(K.Attention(use_scale=True)([x, x])))


def test_training_takes_the_same_steps_with_regularizers_and_frozen_layers():
    model = randomized(functional(regularized, STEPS))
    model.layers[1].set_weights([np.zeros(4), np.ones(4), np.array(0)])  # As if it had never adapted.
    zoo.settled(model)
    imported, (x,), y = pickle.loads(pickle.dumps(nbnn.from_keras(model))), zoo.inputs_for(model), np.eye(4, 2)
    model.compile(keras.optimizers.SGD(0.05), "mse")
    imported.device, before = "reference", imported.get_weights()

    run = imported.fit(x, y, loss="mse", optimizer=nbnn.optimizers.SGD(0.05), epochs=5)

    assert_allclose(run.history["loss"], model.fit(x, y, epochs=5, verbose=0).history["loss"], rtol=1e-4)
    for ours, theirs in zip(imported.get_weights(), model.get_weights(), strict=True):
        assert_close(ours, theirs, 1e-4)
    assert_array_equal(before[3], imported.get_weights()[3])


def test_names_are_kerass_and_dicts_go_by_their_keys():
    imported = nbnn.from_keras(MODELS["dicts"]())

    assert (imported.input_names, imported.output_names) == (["first", "second"], ["kind", "price"])


def test_an_imported_model_is_edited_cut_and_exported_like_any_other():
    model = randomized(MODELS["transformer"]())
    imported, names = nbnn.from_keras(model, device="reference"), [layer.name for layer in model.layers]

    assert_close(runner(exported(imported))([zoo.PADDED])[1], zoo.predicted(model, [zoo.PADDED])[1], 1e-4)
    assert type(imported[names[2]]) is L.MultiHeadAttention
    imported[names[5]].configure(units=3)
    head = nbnn.Model(imported.input, L.Dense(2)(imported[names[-1]].output), device="reference")
    assert head.predict(zoo.PADDED).shape == (4, 2)


def twin(layers, inputs, model):
    x, y = inputs((6, 6, 2)), inputs((5, 3))
    left = layers.Flatten()(layers.BatchNormalization()(layers.DepthwiseConv2D(3, depth_multiplier=2)(x)))
    right = layers.Bidirectional(layers.LSTM(2))(layers.MultiHeadAttention(2, 2)(y, y))
    both = layers.Concatenate()([layers.Dense(4)(layers.Dropout(0.1)(left, training=False)), layers.Dense(4)(right)])
    return model([x, y], [layers.Dense(4)(both), layers.Dense(4)(right)])


def test_the_weights_of_a_model_written_in_nbnn_fit_its_twin_in_keras():
    ours, theirs = twin(L, nbnn.Input, nbnn.Model), twin(K, keras.Input, keras.Model)
    random = np.random.default_rng(0)
    ours.set_params({name: random.uniform(0.1, 0.3, each.shape) for name, each in ours.get_params().items()})
    ours.device = "reference"

    theirs.set_weights(ours.get_weights())

    zoo.assert_same(theirs, ours, zoo.inputs_for(theirs))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda weights: weights[:-1], nbnn.ShapeError, "takes 2 arrays"),
        (lambda weights: [weights[0] * 0, np.ones(4)], nbnn.ShapeError, r'bias of "dense1", of \(2,\)'),
        (lambda weights: [weights[0] * 0, np.array(["a", "b"])], nbnn.DataError, "of the type"),
        (lambda weights: dict(enumerate(weights)), TypeError, "set_params takes a dict"),
    ],
)
def test_weights_that_do_not_fit_change_nothing(change, error, message):
    model = nbnn.Sequential([nbnn.Input((3,)), L.Dense(2)])
    before = model.get_weights()

    with pytest.raises(error, match=message):
        model.set_weights(change(before))

    assert_array_equal(model.get_weights()[0], before[0])

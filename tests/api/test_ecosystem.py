"""Pickles, file objects and probabilities."""

import gzip
import io
import pickle
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

import nbnn
from nbnn import layers as L
from nbnn import ops

X = np.random.default_rng(0).normal(size=(24, 4)).astype(np.float32)


def dense(units, activation=None, kind=nbnn.Sequential):
    return kind([nbnn.Input((4,)), L.Dense(units, activation=activation)], seed=0, device="reference")


class Halved(nbnn.Sequential):
    def predict(self, x):
        return super().predict(x) * self.factor


def test_a_pickle_holds_the_file_and_gives_a_model_that_knows_its_data(tmp_path):
    frame, model = pd.DataFrame(X, columns=list("abcd")), dense(2)
    model.fit(frame, np.where(X[:, 0] > 0, "up", "down"), loss="cross_entropy", epochs=2)

    pickled = pickle.dumps(model)
    twin = pickle.loads(pickled)

    model.save(tmp_path / "m.nbnn")
    assert (tmp_path / "m.nbnn").read_bytes() in pickled
    assert (type(twin), twin.device, twin.classes) == (nbnn.Sequential, "reference", ["down", "up"])
    assert_array_equal(twin.predict(frame[list("dcba")]), model.predict(X))


def test_a_subclass_pickles_with_its_methods_and_attributes():
    model = dense(2, kind=Halved)
    model.factor = 0.5

    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), dense(2).predict(X) / 2)


def test_open_files_need_not_seek_or_begin_with_the_model(tmp_path):
    model = dense(3)
    with gzip.open(tmp_path / "m.gz", "wb") as file:
        file.write(b"head")
        model.save(file)

    with gzip.open(tmp_path / "m.gz") as file:
        assert file.read(4) == b"head"
        assert_array_equal(nbnn.load(file, device="reference").predict(X), model.predict(X))


def test_mistakes_with_open_files_are_named():
    dense(3).save(file := io.BytesIO())

    with pytest.raises(nbnn.FormatError, match=r"seek\(0\)"):
        nbnn.load(file)
    with pytest.raises(nbnn.FormatError, match="Cannot load the file object: it is damaged"):
        nbnn.load(io.BytesIO(file.getvalue()[:-4]))
    with pytest.raises(TypeError, match='"wb"'):
        dense(3).save(io.StringIO())


def two_columns(p):
    return np.hstack([1 - p, p])


@pytest.mark.parametrize(
    ("units", "activation", "loss", "expected"),
    [
        (3, None, "cross_entropy", lambda y: softmax(y, 1)),
        (3, "softmax", "cross_entropy", lambda y: y),
        (3, None, None, lambda y: softmax(y, 1)),
        (3, "sigmoid", None, lambda y: y),
        (3, None, "binary_cross_entropy", expit),
        (1, None, "binary_cross_entropy", lambda y: two_columns(expit(y))),
        (1, "sigmoid", "binary_cross_entropy", two_columns),
        (1, "sigmoid", lambda t, p: ops.square(t - p), two_columns),
    ],
)
def test_probabilities_follow_from_the_loss_and_the_last_layer(units, activation, loss, expected):
    model = dense(units, activation)
    if loss is not None:
        model.fit(X, np.eye(3)[np.arange(24) % 3][:, :units], loss=loss)

    assert_allclose(model.predict_proba(X), expected(model.predict(X)), atol=1e-6)


def test_a_regression_has_no_probabilities():
    model = dense(3)
    model.fit(X, X[:, :3], loss="mse")

    with pytest.raises(ValueError, match="no probabilities"):
        model.predict_proba(X)


def test_the_version_is_that_of_the_package():
    assert nbnn.__version__ == version("nbnn")


@pytest.mark.parametrize("copied", [lambda model: pickle.loads(pickle.dumps(model)), lambda model: model.clone()])
def test_a_copy_trains_with_what_was_compiled(copied):
    model = nbnn.Sequential([nbnn.Input((1,)), L.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile(nbnn.optimizers.SGD(0.25), "mse")

    (twin := copied(model)).fit(np.ones((4, 1)), np.full((4, 1), 3.0), steps=1).wait()

    assert twin.get_weights()[0].item() == 0.25 * 2 * 3

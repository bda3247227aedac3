import numpy as np
import pytest

import nbnn
from nbnn import DataError, ShapeError, TrainingError
from nbnn import layers as L
from tests.api.samples import assert_same, blobs, classifier, linear

X, Y = blobs()


def with_entry(array, place, value, dtype=None):
    changed = array.astype(dtype or array.dtype)
    changed[place] = value
    return changed


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": with_entry(X, (7, 2), np.nan)}, DataError, r'Row 7 of the input "x" has nan at \[2\]'),
        ({"x": with_entry(X, (8, 0), 1e300, float)}, DataError, r"Row 8 .* 1e\+300 .* finite float32"),
        ({"x": with_entry(X, (9, 1), None, object)}, DataError, "Row 9 .* None .* not a real number"),
        ({"x": np.ma.masked_equal(with_entry(X, (4, 1), 0), 0)}, DataError, "Row 4 .* masked"),
        ({"x": [[1, 2, 3, 4], [1]]}, DataError, "do not all have one shape"),
        ({"x": X[:, :3]}, ShapeError, r'needs \(None, 4\) for the input "x", but got \(50, 3\)'),
        ({"x": X[0]}, ShapeError, r"x\[None\]"),
        ({"x": X[:0], "y": Y[:0]}, DataError, "no rows"),
        ({"x": {"image": X}}, DataError, r"'image'. The expected ones are \['x'\]"),
        ({"y": Y[:49]}, DataError, "50 rows in the inputs, but 49 in the targets"),
        ({"y": None}, DataError, "got NoneType"),
        ({"y": with_entry(Y, 11, 3)}, DataError, 'Row 11 of the targets for "scores" has 3, .* from 0 to 2'),
        ({"y": with_entry(Y, 12, -1)}, DataError, "Row 12 .* -1"),
        ({"y": with_entry(Y, 13, 2**32)}, DataError, "Row 13 .* 4294967296"),
        ({"y": with_entry(Y, 14, 0.5, float)}, DataError, "Row 14 .* 0.5, which is not a whole number"),
        ({"y": with_entry(np.eye(3)[Y], 15, 1)}, DataError, "Row 15 .* 3.0, as the sum"),
        ({"y": np.eye(4)[Y]}, ShapeError, r"one-hot rows of 3 classes.*\(50, 4\)"),
        ({"y": with_entry(Y.astype(str), 16, np.nan, object)}, DataError, "Row 16 .* other labels are text"),
        ({"y": np.arange(50).astype(str)}, DataError, "3 classes, but there are 50 different labels"),
        ({"loss": "mse"}, ShapeError, r'needs \(None, 3\) for the targets for "scores", but got \(50,\)'),
        ({"loss": "binary_cross_entropy", "y": np.eye(3)[Y] * 2}, DataError, "Row 0 .* not between 0 and 1"),
        ({"validation_data": (X, with_entry(Y, 17, 9))}, DataError, "Row 17 of the validation targets"),
        ({"y": Y.astype(str), "validation_data": (X[:1], ["z"])}, DataError, "Row 0 .* 'z', which is not among"),
        ({"validation_data": X}, DataError, "pair"),
        ({"validation_split": 0.995}, DataError, "none to train on"),
        ({"validation_split": 20}, ValueError, "validation_split"),
        ({"validation_split": 0.1, "validation_data": (X, Y)}, ValueError, "not both"),
        ({"epochs": 1, "steps": 1}, ValueError, "not both"),
        ({"epochs": 0}, ValueError, "epochs"),
        ({"epochs": 2**31}, ValueError, "steps at most"),
        ({"batch_size": 1.5}, ValueError, "batch_size"),
        ({"seed": -1}, ValueError, "seed"),
        ({"loss": "crossentropy"}, ValueError, "Choose from: cross_entropy"),
        ({"loss": lambda y_true, y_pred: 1.0}, TypeError, "must return the result of nbnn.ops"),
        ({"loss": lambda y_true, y_pred: y_true - y_pred}, ShapeError, '"scores".* cannot broadcast'),
        ({"metrics": ["hits"]}, ValueError, "Choose from: accuracy"),
        ({"metrics": ["mae"]}, ShapeError, 'its own shape for the metric "mae"'),
        ({"metrics": ["accuracy", "accuracy"]}, ValueError, 'named "accuracy"'),
        ({"callbacks": ["early"]}, TypeError, "callbacks"),
    ],
)
def test_fit_raises_at_once_and_changes_nothing(arguments, error, message):
    model = classifier()

    with pytest.raises(error, match=message):
        model.fit(**{"x": X, "y": Y, "loss": "cross_entropy"} | arguments)

    assert model.active_runs() == []
    assert model.class_names == {}
    assert_same(model.get_params(), classifier().get_params())


def test_targets_match_up_to_axes_of_size_one_and_never_broadcast():
    assert linear(1).evaluate([1, 2, 3], [1, 2, 5], loss="mse") == {"loss": pytest.approx(4 / 3)}


def test_an_integer_input_refuses_fractions():
    index = nbnn.Input((2,), dtype="int32", name="index")

    with pytest.raises(DataError, match=r'Row 1 of the input "index" has 2.5 at \[0\]'):
        nbnn.Model(index, index + 1, device="cpu").predict([[1, 2], [2.5, 3]])


def test_evaluate_does_not_guess_the_numbers_of_text_labels():
    with pytest.raises(DataError, match="class_names"):
        classifier().evaluate(X[:2], ["bee", "cat"], loss="cross_entropy")


def test_evaluate_needs_a_loss_before_the_first_fit():
    with pytest.raises(ValueError, match="needs a loss"):
        classifier().evaluate(X, Y)


def test_a_frozen_model_has_nothing_to_train():
    model = classifier()
    model.trainable = False

    with pytest.raises(TrainingError, match="nothing to train"):
        model.fit(X, Y, loss="cross_entropy")


def test_a_sequential_without_an_input_says_what_it_lacks():
    with pytest.raises(ShapeError, match=r"nbnn\.Input"):
        nbnn.Sequential([L.Dense(3)]).predict(X)


def test_an_unknown_device_is_refused():
    with pytest.raises(nbnn.DeviceError, match="gpu"):
        classifier(device="gpu")

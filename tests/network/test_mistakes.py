import numpy as np
import pytest

from nbnn import layers as L
from nbnn.errors import ShapeError
from nbnn.network.chain import Chain
from nbnn.network.network import Network


def of(*shape):
    return L.Input(shape)


def test_a_shape_error_names_the_layer_shows_what_arrived_and_offers_a_way_out():
    image = of(28, 28, 32)
    inputs = (L.Conv2D(64, 1, 2)(L.Conv2D(8, 1)(image)), L.MaxPooling2D()(image))
    skip = L.Add(name="skip")

    with pytest.raises(ShapeError) as caught:
        skip(inputs)

    assert str(caught.value).splitlines() == [
        'Merge "skip" (mode="sum") needs equal shapes, but axis 3 differs.',
        "  conv2  (None, 14, 14, 64)",
        "  pool1  (None, 14, 14, 32)",
        'Make the shapes equal, or use mode="concat" with concat_axis=3.',
    ]
    assert (caught.value.layer, caught.value.inputs, caught.value.axis) == (skip, inputs, 3)


@pytest.mark.parametrize(("data_format", "shape", "axis"), [(None, (9, 2, 3), 2), ("channels_first", (3, 9, 2), 3)])
def test_a_window_that_does_not_fit_marks_the_axis_as_the_user_counts_it(data_format, shape, axis):
    with pytest.raises(
        ShapeError, match='Conv2D "conv1" has a window of 3, which does not fit in a map of 2'
    ) as caught:
        L.Conv2D(1, 3, data_format=data_format)(of(*shape))

    assert caught.value.axis == axis


def shared(layer, *inputs):
    return [layer(x) for x in inputs]


SHAPE_MISTAKES = {
    r'"conv1" needs a map of \(batch, height, width, channels\)': lambda: L.Conv2D(1, 3)(of(28, 28)),
    r"needs a map of \(batch, channels, height, width\)": lambda: L.GlobalMaxPool2D("channels_first")(of(3)),
    "cannot split 3 channels and 4 filters into 2 groups": lambda: L.Conv2D(4, 1, groups=2)(of(5, 5, 3)),
    r'(?s)"dense1" needs a known size.*global pooling': lambda: L.Dense(1)(L.Flatten()(of(None, None, 3))),
    "needs an axis of features": lambda: L.Dense(1)(of()),
    r"(?s)already has a weight of \(1, 3\).*Make a new layer": lambda: shared(L.Dense(1), of(3), of(4)),
    r"(?s)takes 1 input, but got 2.*Merge": lambda: L.Dense(1)([of(3), of(3)]),
    r"cannot reshape \(None, 10\) to \(None, 3, 3\)": lambda: L.Reshape((3, 3))(of(10)),
    r"cannot reshape \(None, 10\) to \(None, -1, 3\)": lambda: L.Reshape((-1, 3))(of(10)),
    "Reshape needs positive sizes without the batch": lambda: L.Reshape((None, 3)),
    '"bn1" has no axis 32': lambda: L.BatchNormalization(32)(of(4, 4, 32)),
    "needs an axis of channels after the batch": lambda: L.BatchNormalization()(of()),
    "values for 3 channels, which axis 3 does not match": lambda: L.Rescaling([1, 2, 3])(of(4, 4, 1)),
    "one entry for each axis in noise_shape": lambda: L.Dropout(0.5, (1,))(of(3)),
    r"Input needs positive sizes or None, without the batch, but got \(-1, 3\)": lambda: of(-1, 3),
    "but got None": lambda: L.Input(None),
    "needs at least two inputs": lambda: L.Add()(of(3)),
    "needs at least two layers": lambda: L.Merge([L.Dense(1)]),
    "has branches for 2 inputs, but got 1": lambda: L.Merge([L.Dense(1), L.Dense(1)])(of(3)),
    "needs equal shapes, but axis 1 differs": lambda: L.multiply([of(3), of(1)]),
    "same number of axes.\n": lambda: L.concatenate([of(3), of(3, 1)]),
    "cannot join along axis 0": lambda: L.Concatenate(0),
    "cannot use concat_axis=-2": lambda: L.concatenate([of(3), of(3)], -2),
    "(?s)axis 1 differs.*concat_axis=1 would work": lambda: L.concatenate([of(2, 3), of(4, 3)]),
    r'"dot"\) needs exactly two inputs': lambda: L.merge([of(3)] * 3, "dot"),
    r'"cos"\) needs exactly two inputs': lambda: L.merge([of(3, 3)] * 2, "cos"),
    r'"add1" cannot broadcast \(None, 3\) and \(None, 4\)': lambda: of(3) + of(4),
    "would match the batch with another axis": lambda: of(1) - of(),
    r'"head" was built for \(None, 3\)': lambda: Chain([of(3), L.Dense(1)], name="head")(of(4)),
}

ARGUMENT_MISTAKES = {
    r"Make the layer, then call it: ReLU\(\.\.\.\)\(x\)": lambda: L.ReLU(of(3)),
    r"then call it: Concatenate\(": lambda: L.Concatenate([of(3), of(3)]),
    r"then call it: Merge\(": lambda: L.Merge([of(3) * 2, of(3) * 2]),
    "as one list: \\[a, b\\]": lambda: L.add(of(3), of(3)),
    'write Merge\\(mode="sum"\\)': lambda: L.Merge("concat"),
    "Merge has no mode 'add'. Choose from: 'sum'": lambda: L.Merge(mode="add"),
    "list of shapes, one for each input": lambda: Chain([L.Merge(input_shape=(3,))]),
    "LeakyReLU: .*'alpha'. It takes: negative_slope, name": lambda: L.LeakyReLU(alpha=0.1),
    "MaxPooling2D: .*'stride'. It takes: pool_size, strides": lambda: L.MaxPooling2D(2, stride=2),
    "Dense: .*'unit'": lambda: L.Dense(unit=3),
    "Conv2D: missing .*'kernel_size'": lambda: L.Conv2D(3),
    "positive integer for units, but got 2.5": lambda: L.Dense(5 / 2),
    "Dense has no activation 'Relu'. Choose from": lambda: L.Dense(1, "Relu"),
    r"a layer such as ReLU\(\) as its activation, but got <class": lambda: L.Dense(1, L.ReLU),
    "as its activation, but got BatchNormalization": lambda: L.Dense(1, L.BatchNormalization()),
    "Unknown initializer 'glorious'": lambda: L.Dense(1, kernel_initializer="glorious")(of(3)),
    "one integer or 2 for kernel_size": lambda: L.Conv2D(1, (3, 3, 3)),
    "for padding, but got 'causal'": lambda: L.Conv2D(1, 3, padding="causal"),
    "has no data_format 'NCHW'": lambda: L.Conv2D(1, 3, data_format="NCHW"),
    "less padding than pool_size": lambda: L.MaxPooling2D(2, padding=2),
    "a number from 0 to 1 for rate, but got 20": lambda: L.Dropout(20),
    "a rate below 1": lambda: L.Dropout(1),
    "for max_value, but got True": lambda: L.ReLU(True),
    "for momentum, but got 99": lambda: L.BatchNormalization(momentum=99),
    "an integer for axis": lambda: L.BatchNormalization([1, 2]),
    "a number for scale, but got '1/255'": lambda: L.Rescaling("1/255"),
    r"one a channel, for offset, but got \(2, 2\)": lambda: L.Rescaling(1, np.eye(2)),
    "A name must be a text": lambda: L.Dense(1, name=1),
    r"got ndarray\. To compute, use Model\.predict": lambda: L.Dense(1)(np.ones((1, 3))),
    "Call the layer on a tensor first": lambda: L.Dense(1)(L.Flatten()),
    "got dict. Give them as a list": lambda: L.Add()({"a": of(3)}),
    "An InputLayer takes no tensor": lambda: L.InputLayer(3)(of(3)),
    r"Write Flatten\(\)": lambda: Chain([L.Flatten]),
    "its layers as one list": lambda: Chain(L.Dense(1), L.Dense(2)),
    "not among the model's inputs": lambda: Network(of(3), L.Dense(1)(of(3))),
}


@pytest.mark.parametrize("text", SHAPE_MISTAKES)
def test_a_wrong_shape_is_explained(text):
    with pytest.raises(ShapeError, match=text):
        SHAPE_MISTAKES[text]()


@pytest.mark.parametrize("text", ARGUMENT_MISTAKES)
def test_a_wrong_argument_is_explained(text):
    with pytest.raises((TypeError, ValueError), match=text):
        ARGUMENT_MISTAKES[text]()


def test_a_list_of_rows_is_not_taken_for_one_index_an_axis():
    with pytest.raises((TypeError, ShapeError)):
        of(3, 3)[[0, 1]]


def test_a_chain_cannot_hold_itself():
    model = Chain([L.Dense(2)])

    with pytest.raises(ValueError, match="cannot hold itself"):
        model.add(Chain([model]))


def test_a_layer_that_failed_to_connect_can_be_used_again():
    conv = L.Conv2D(2, 3)
    with pytest.raises(ShapeError):
        conv(L.MaxPooling2D(data_format="channels_first")(of(5, 4, 4)))
    with pytest.raises(AttributeError, match="not connected yet"):
        _ = conv.output

    assert conv(of(8, 8, 1)).shape == (None, 6, 6, 2)

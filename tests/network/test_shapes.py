import pytest

from nbnn import layers as L
from nbnn.errors import ShapeError
from nbnn.graph import ops
from nbnn.network.chain import Chain
from nbnn.network.network import Network
from tests.layers.running import normal, run

# Each: the wiring, its shape for a map of (None, None, 3), and its shape for two maps of (7, 10, 3).
CASES = [
    (lambda x: L.Conv2D(4, 3)(x), (None, None, 4), (5, 8, 4)),
    (lambda x: L.Conv2D(4, 3, 2, "same")(x), (None, None, 4), (4, 5, 4)),
    (lambda x: L.MaxPooling2D(3)(x), (None, None, 3), (2, 3, 3)),
    (lambda x: L.AveragePooling2D(3, 2, "same")(x), (None, None, 3), (4, 5, 3)),
    (lambda x: L.GlobalMaxPooling2D(keepdims=True)(x), (1, 1, 3), (1, 1, 3)),
    (lambda x: L.Dense(2)(L.GlobalAveragePooling2D()(x)), (2,), (2,)),
    (lambda x: L.Dense(2)(L.Dropout(0.5)(L.BatchNormalization()(x))), (None, None, 2), (7, 10, 2)),
    (lambda x: L.Flatten()(x), (None,), (210,)),
    (lambda x: L.Reshape((-1, 3))(x), (None, 3), (70, 3)),
    (lambda x: L.Reshape((-1, 2))(x), (None, 2), (105, 2)),
    (lambda x: L.Reshape((14, 15))(x), (14, 15), (14, 15)),
    (lambda x: L.concatenate([x, x]), (None, None, 6), (7, 10, 6)),
    (lambda x: L.concatenate([x, L.Conv2D(3, (2, 1))(x)], 1), (None, None, 3), (13, 10, 3)),
    (lambda x: L.add([x, L.Conv2D(3, 3, padding="same")(x)]), (None, None, 3), (7, 10, 3)),
    (lambda x: x[:, 1:-1, ::2, :2], (None, None, 2), (5, 5, 2)),
    (lambda x: x - ops.mean(x, (1, 2), keepdims=True), (None, None, 3), (7, 10, 3)),
    (lambda x: Chain([L.Conv2D(2, 2)])(x), (None, None, 2), (6, 9, 2)),
]


@pytest.mark.parametrize(("wire", "unknown", "known"), CASES)
def test_shapes_are_known_as_far_as_the_input_is(wire, unknown, known):
    assert wire(L.Input((None, None, 3))).shape == (None, *unknown)
    assert wire(L.Input((7, 10, 3))).shape == (None, *known)


def test_unknown_sizes_take_their_values_from_the_data(device):
    x = L.Input((None, None, 3))
    network = Network(x, [wire(x) for wire, _, _ in CASES])

    ys = run(device, network, normal(2, 7, 10, 3), training=True).ys

    assert [y.shape for y in ys] == [(2, *known) for _, _, known in CASES]


def test_a_merge_learns_sizes_from_either_input_but_not_on_the_joined_axis():
    a, b = L.Input((None, 4)), L.Input((3, None))

    assert L.add([a, b]).shape == (None, 3, 4)
    assert L.concatenate([a, b], 1).shape == (None, None, 4)
    assert L.concatenate([a, b], 2).shape == (None, 3, None)


def test_sizes_that_turn_out_to_differ_name_the_layer(device):
    a, b = L.Input((None,), name="a"), L.Input((None,), name="b")
    network = Network([a, b], L.add([a, b], name="both"))

    with pytest.raises(ShapeError, match=r'Merge "both".*axis 1 differs.\n  a  \(2, 1\)\n  b  \(2, 3\)'):
        run(device, network, normal(2, 1), normal(2, 3))


@pytest.mark.parametrize(("given", "shape"), [(4, (None, 4)), ([2, None], (None, 2, None)), ((), (None,))])
def test_an_input_adds_the_batch(given, shape):
    assert L.Input(given).shape == shape

"""The fixes that a ShapeError offers. Each is checked by running its code."""

import pytest

from nbnn import Input, Model, Sequential, ShapeError
from nbnn import layers as L


def sum_of_two_widths():
    x = Input((6, 6, 2))
    return L.Add(), {"a": L.Conv2D(4, 1, name="a")(x), "b": L.Conv2D(8, 1, name="b")(x)}


def concat_of_two_sizes():
    x = Input((6, 6, 2))
    return L.Concatenate(), {"a": L.Conv2D(4, 3, name="a")(x), "b": L.Conv2D(8, 1, name="b")(x)}


def strided_residual():
    x = Input((7, 7, 2), name="x")
    return L.Add(), {"x": x, "y": L.Conv2D(4, 3, strides=2, padding="same", name="y")(x)}


def odd_skip():
    skip = Input((25, 25, 2), name="skip")
    return L.Concatenate(), {"skip": skip, "up": L.UpSampling2D(2, name="up")(Input((12, 12, 2)))}


def concat_on_the_wrong_axis():
    return L.Concatenate(), {"a": Input((3, 5), name="a"), "b": Input((4, 5), name="b")}


def map_beside_features():
    return L.Concatenate(), {"a": Input((3, 3, 2), name="a"), "b": Input((5,), name="b")}


def kernel_too_large():
    return L.Conv2D(4, 5), {"a": Input((3, 3, 1), name="a")}


def image_without_channels():
    return L.Conv2D(4, 3), {"a": Input((8, 8), name="a")}


def wrong_reshape():
    return L.Reshape((4, 4)), {"a": Input((12,), name="a")}


def nothing_helps():
    return L.Add(), {"a": Input((3, 5), name="a"), "b": Input((4,), name="b")}


EXPECTED = {
    sum_of_two_widths: [
        "Give b filters=4",
        "Give a filters=8",
        'Use mode="concat", concat_axis=3',
        "Project b to 4 channels",
        "Project a to 8 channels",
    ],
    concat_of_two_sizes: ['Give a padding="same"', "Crop b to 4 by 4", "Pad a to 6 by 6"],
    strided_residual: ["Project x with a stride of 2"],
    odd_skip: ["Crop skip to 24 by 24", "Pad up to 25 by 25"],
    concat_on_the_wrong_axis: ['Use mode="concat", concat_axis=1', "Flatten a, b first"],
    map_beside_features: ["Flatten a first", "Pool a globally first"],
    kernel_too_large: ['Use padding="same"'],
    image_without_channels: ["Give a an axis of one channel first"],
    wrong_reshape: ["Use target_shape=(-1, 4)", "Use target_shape=(4, -1)"],
    nothing_helps: [],
}


def failure(make):
    layer, tensors = make()
    with pytest.raises(ShapeError) as caught:
        layer(list(tensors.values()))
    return caught.value, tensors


@pytest.mark.parametrize("make", EXPECTED)
def test_each_fix_for_a_connection_works_and_looking_for_them_changes_nothing(make):
    error, tensors = failure(make)
    assert [fix.description for fix in error.fixes] == EXPECTED[make]
    assert tuple(x.shape for x in tensors.values()) == error.shapes
    for fix in error.fixes:
        exec(fix.code, {"L": L, **make()[1]})


def test_the_text_advises_flattening_only_where_that_works():
    assert "Flatten" in str(failure(map_beside_features)[0])
    assert "Flatten" not in str(failure(nothing_helps)[0])


def test_a_fix_that_would_break_a_model_is_not_offered():
    layer, tensors = sum_of_two_widths()
    fixed = Input((6, 6, 4))
    model = Model([*tensors["a"].call.inputs, fixed], L.Add()([tensors["a"], fixed]))
    error, _ = failure(lambda: (layer, tensors))
    assert "Give a filters=8" not in [fix.description for fix in error.fixes]
    assert model.output.shape == (None, 6, 6, 4)


def test_a_nested_model_asks_for_the_width_that_it_was_built_for():
    head = Sequential([Input((8,)), L.Dense(2)])
    error, _ = failure(lambda: (head, {"a": L.Dense(5, name="a")(Input((3,)))}))
    assert [fix.description for fix in error.fixes] == ["Give a units=8"]


def test_the_fixes_for_a_refused_edit_follow_a_chain_of_sums():
    def blocks():
        x = Input((4,))
        y = L.Dense(4, name="stem")(x)
        for _ in range(3):
            y = L.Add()([y, L.Dense(4)(y)])
        return Model(x, y)

    model = blocks()
    with pytest.raises(ShapeError) as caught:
        model["stem"].configure(units=6)

    assert "Also give dense1, dense2, dense3 units=6" in [fix.description for fix in caught.value.fixes]
    for fix in caught.value.fixes:
        exec(fix.code, {"model": (other := blocks())})
        assert other["stem"].units == 6

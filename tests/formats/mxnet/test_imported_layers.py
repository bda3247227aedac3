"""How variables, labels, names and the batch of a symbol become those of a model."""

import numpy as np
import pytest
import torch

import nbnn
from nbnn.backends.selection import choose
from nbnn.errors import DataError, FormatError, ShapeError
from nbnn.views.graph.captions import caption
from tests.formats.mxnet.symbols import execute, model_of, symbol
from tests.layers.running import normal
from tests.support import assert_close

REFERENCE = choose("reference").device


def dense(name, source, units=3, variables=None):
    return (
        "FullyConnected",
        name,
        f"{source} {variables or name}_weight {variables or name}_bias",
        {"num_hidden": units},
    )


def test_a_label_that_passes_through_a_reshape_is_no_input():
    document = symbol(("Reshape", "flat", "y", {"shape": -1}), ("SoftmaxOutput", "head", "data flat", {}))
    model = model_of(document, input_shapes={"data": (4, 2)})
    data, labels = np.zeros((4, 2), np.float32), np.array([[0, 1], [1, 1]], np.float32)

    got = execute(REFERENCE, model, {"data": data, "y": labels}, out_grads=[data])

    assert (model.input_names, model.label_names) == (["data"], ["y"])
    assert_close(got.grads["data"], 0.5 - np.eye(2)[[0, 1, 1, 1]])
    with pytest.raises(DataError, match='"head" needs the label "y"'):
        execute(REFERENCE, model, {"data": data}, out_grads=[data])


def test_an_autoencoders_label_is_its_input():
    document = symbol(("_mul_scalar", "y", "data", {"scalar": 3}), ("LinearRegressionOutput", "head", "y data", {}))
    model, data = model_of(document, input_shapes={"data": (4, 2)}), normal(4, 2)

    assert model.label_names == []
    assert_close(execute(REFERENCE, model, {"data": data}, out_grads=[data]).grads["data"], 3 * (2 * data) / 2)


def test_out_grad_weighs_a_softmax_heads_gradient():
    model = model_of(symbol(("SoftmaxOutput", "head", "data y", {"out_grad": True})), input_shapes={"data": (1, 2)})

    got = execute(REFERENCE, model, {"data": np.zeros((1, 2)), "y": np.ones(1)}, out_grads=[np.array([[2.0, 6.0]])])

    assert_close(got.grads["data"], [[1, -3]])


def test_fit_takes_a_loss_head_for_its_activation():
    x, y = normal(16, 4), np.arange(16) % 3
    plain, headed = (
        model_of(symbol(dense("fc", "data"), *head), input_shapes={"data": (1, 4)})
        for head in ([], [("SoftmaxOutput", "softmax", "fc softmax_label", {"grad_scale": 9})])
    )
    headed.set_params(plain.get_params())

    losses = [
        each.fit(x, y, loss="cross_entropy", optimizer="sgd", epochs=3, seed=0).history["step_loss"]
        for each in (plain, headed)
    ]

    assert_close(*losses)


def test_a_shared_variable_is_one_parameter_that_can_be_frozen():
    model = model_of(symbol(dense("a", "data", 3, "tied"), dense("b", "a", 3, "tied")), input_shapes={"data": (1, 3)})
    before = model.get_params()
    model["tied_bias"].trainable = False

    model.fit(normal(8, 3), normal(8, 3, seed=1), loss="mse").wait()

    assert {name: (value != before[name]).any() for name, value in model.get_params().items()} == {
        "tied_weight": True,
        "tied_bias": False,
    }


def test_twin_batch_norms_update_their_shared_statistics_in_turn():
    twins = [("BatchNorm", f"bn_{x}", f"{x} g b mean var", {"momentum": 0.5}) for x in "xy"]
    model = model_of(symbol(*twins, ("elemwise_sub", "gap", "bn_x bn_y", {})), input_shapes={"x": (4, 1), "y": (4, 1)})
    model.set_params({"g": [1], "b": [0], "mean": [0], "var": [1]})
    inputs = {"x": np.full((4, 1), 4.0), "y": np.full((4, 1), 6.0)}

    got = execute(REFERENCE, model, inputs, training=True, out_grads=[inputs["x"]])

    assert_close(got.states["mean"], [4])


def test_an_unrolled_cell_starts_from_zeros_of_any_batch():
    document = symbol(
        ("_zeros", "start", "", {"shape": (0, 2)}), dense("h", "start"), ("elemwise_add", "y", "data h", {})
    )
    model = model_of(document, {"h_weight": normal(3, 2), "h_bias": np.arange(3)}, {"data": (2, 3)})

    assert_close(model.predict(np.ones((5, 3))), [[1, 2, 3]] * 5)


def test_flattening_after_a_transposition_keeps_mxnets_order_of_weights():
    document = symbol(("transpose", "t", "data", {"axes": (0, 2, 3, 1)}), ("Flatten", "f", "t", {}), dense("fc", "f"))
    x, weight = normal(2, 3, 2, 4), normal(3, 24)

    model = model_of(document, {"fc_weight": weight, "fc_bias": np.zeros(3)}, {"data": x.shape})

    assert_close(model.predict(x), x.transpose(0, 2, 3, 1).reshape(2, -1) @ weight.T)


def test_a_channels_last_convolution_has_a_channels_last_weight():
    attributes = {"kernel": (2, 2), "num_filter": 3, "no_bias": True, "layout": "NHWC"}
    x, weight = normal(2, 2, 2, 4), normal(3, 2, 2, 4)

    model = model_of(symbol(("Convolution", "conv", "data w", attributes)), {"w": weight}, {"data": x.shape})

    assert_close(model.predict(x)[:, 0, 0], np.einsum("nhwc,ohwc->no", x, weight))


def test_same_pooling_adds_room_at_the_end():
    attributes = {"kernel": 3, "stride": 2, "pooling_convention": "same"}

    model = model_of(symbol(("Pooling", "pool", "data", attributes)), input_shapes={"data": (1, 1, 5)})

    assert_close(model.predict([[[-1, -2, -3, -4, -5]]]), [[[-1, -3, -5]]])


def test_a_window_beyond_the_input_gives_the_lowest_float():
    attributes = {"kernel": 1, "stride": 2, "pooling_convention": "full"}

    model = model_of(symbol(("Pooling", "pool", "data", attributes)), input_shapes={"data": (1, 1, 2)})

    np.testing.assert_array_equal(model.predict([[[5, 6]]]), [[[5, np.finfo(np.float32).min]]])


def test_an_operator_and_a_weight_can_be_wired_by_hand():
    tokens = nbnn.Input((2,), dtype="int32")
    rows = nbnn.layers.Operator("Embedding", {"input_dim": 3, "output_dim": 1}, ["weight"])(tokens)
    model = nbnn.Model(tokens, rows + nbnn.layers.Weight((1, 2, 1))())
    model.set_params({"embedding1_weight": [[1], [2], [3]], "weight1_value": [[[10], [20]]]})

    assert_close(model.predict([[2, 0]]), [[[13], [21]]])


def test_an_lstm_with_a_projection_is_pytorchs_for_any_length():
    torch.manual_seed(0)
    lstm = torch.nn.LSTM(2, 5, num_layers=2, proj_size=3, bidirectional=True).double()
    weights = sorted(lstm.state_dict().items(), key=lambda item: item[0].startswith("bias"))
    attributes = {"mode": "lstm", "state_size": 5, "num_layers": 2, "projection_size": 3, "bidirectional": True}
    document = symbol(
        ("SwapAxis", "steps", "data", {"dim2": 1}),
        ("_zeros", "h", "", {"shape": (4, 0, 3)}),
        ("_zeros", "c", "", {"shape": (4, 0, 5)}),
        ("RNN", "rnn", "steps flat h c", attributes),
        ("SwapAxis", "rows", "rnn", {"dim2": 1}),
    )
    flat = np.concatenate([value.numpy().ravel() for _, value in weights])

    model = model_of(document, {"flat": flat}, {"data": (1, None, 2)})

    for x in (normal(3, 4, 2), normal(2, 1, 2)):
        assert_close(model.predict(x), lstm(torch.tensor(x).double().transpose(0, 1))[0].transpose(0, 1).detach())


def test_dropout_shares_its_choice_along_the_given_axes():
    model = model_of(symbol(("Dropout", "drop", "data", {"axes": (1,)})), input_shapes={"data": (40, 5)})

    (y,) = execute(REFERENCE, model, {"data": np.ones((40, 5))}, training=True).outputs

    assert {tuple(row) for row in y} == {(0,) * 5, (2,) * 5}


@pytest.mark.parametrize(("target", "batch"), [((0, -1), None), ((-1, 2), None), ((4, 6), 4)])
def test_the_batch_stays_free_where_the_graph_allows(target, batch):
    model = model_of(symbol(("Reshape", "r", "data", {"shape": target})), input_shapes={"data": (4, 3, 2)})

    assert model.input.shape == (batch, 3, 2)
    assert model.predict(normal(4, 3, 2)).size == 24


def test_repeated_node_names_are_numbered():
    document = symbol(
        ("exp", "a", "data", {}), ("exp", "a", "a", {}), ("exp", "a_2", "a", {}), ("exp", "data", "a_2", {})
    )

    assert [layer.name for layer in model_of(document).layers] == ["data", "a", "a_3", "a_2", "data_2"]


def test_a_caption_shows_the_attributes_that_matter():
    attributes = {"kernel": "(4L, 4L)", "num_filter": 8, "stride": "[2,2]", "pad": (0, 0), "workspace": 512}

    model = model_of(symbol(("Deconvolution", "up", "data w", attributes)))

    assert caption(model["up"]) == "Deconvolution 8 · 4\N{MULTIPLICATION SIGN}4 · stride=(2, 2)"


def test_inputs_take_text_and_a_batch_size():
    assert nbnn.Input("28,28,1").shape == (None, 28, 28, 1)
    assert nbnn.Input((3,), batch_size=5).shape == (5, 3)


TWO_LAYERS = symbol(dense("net0_dense0", "data", 3), dense("net0_dense1", "net0_dense0", 3))


@pytest.mark.parametrize(
    "spelling",
    [
        "arg:net0_dense{}_{}",
        "net0.dense{}.{}",
        "dense{}_{}",
        "arg:net7_dense{}_{}",
        "big_net0_dense{}_{}",
        "body.{}.{}",
    ],
)
def test_prefixes_and_dotted_paths_are_matched(spelling, tmp_path):
    roles = {"weight": (3, 3), "bias": (3,)}
    values = {(layer, role): normal(*shape, seed=layer) for layer in (0, 1) for role, shape in roles.items()}
    nbnn.write_params(tmp_path / "w.params", {spelling.format(*key): value for key, value in values.items()})
    model = model_of(TWO_LAYERS, input_shapes={"data": (1, 3)})

    model.load_params(tmp_path / "w.params")

    for key, value in values.items():
        np.testing.assert_array_equal(model.get_params()["net0_dense{}_{}".format(*key)], value)


def test_a_renamed_head_does_not_get_the_old_heads_weights(tmp_path):
    old, new = (
        model_of(symbol(dense("body", "data"), dense(head, "body")), input_shapes={"data": (1, 3)})
        for head in ("fc", "new_fc")
    )
    old.set_params({"body_bias": np.ones(3), "fc_bias": np.ones(3)}, partial=True)
    old.save_params(tmp_path / "old.params")

    new.load_params(tmp_path / "old.params", partial=True)

    assert (new.get_params()["body_bias"].sum(), new.get_params()["new_fc_bias"].sum()) == (3, 0)


def test_paths_that_could_mean_either_layer_are_not_matched():
    arrays = {
        f"{name}.{role}": np.ones(shape)
        for name in ("key", "query")
        for role, shape in (("weight", (3, 3)), ("bias", 3))
    }

    with pytest.raises(FormatError, match=r"(?s)missing: first_weight.*unused: key.weight"):
        model_of(symbol(dense("first", "data", 3), dense("second", "first", 3)), arrays, {"data": (1, 3)})


def test_spare_arrays_are_reported_and_missing_ones_refused(caplog):
    document, arrays = symbol(dense("fc", "data")), {"fc_weight": normal(3, 2), "fc_bias": normal(3)}

    model_of(document, {**arrays, "fc7_weight": normal(2)})

    assert "fc7_weight" in caplog.text
    with pytest.raises(FormatError, match="missing: fc_bias"):
        model_of(document, {"fc_weight": normal(3, 2)})
    with pytest.raises(FormatError, match=r"fc_weight is \(3, 2\), and the model needs \(3, 5\)"):
        model_of(document, arrays, {"data": (1, 5)})
    with pytest.raises(ShapeError, match='names "image", but the inputs are: data'):
        model_of(document, arrays, {"image": (1, 2)})

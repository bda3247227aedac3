import copy
import logging

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.nn import functional

import nbnn
from nbnn import Module, ops
from nbnn import layers as L
from nbnn.backends.host import HostBuffer
from nbnn.graph.node import ancestry
from nbnn.graph.products import Contract
from tests.support import assert_close

X = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
Y = np.array([0, 2, 1, 1, 0, 2])
DY = np.random.default_rng(1).normal(size=(6, 3)).astype(np.float32)


def dense(*before, **settings):
    layers = [nbnn.Input((4,), name="data"), *before, L.Dense(3, name="fc", **settings)]
    return nbnn.Sequential(layers, seed=0, device="cpu")


def step(module, labels=None, out_grads=DY):
    module.forward(X, labels)
    module.backward(out_grads if labels is None else None)
    module.update()


def test_a_convolutional_net_has_pytorchs_loss_gradients_and_statistics(on_device):
    layers = [
        L.Conv2D(5, 3, padding="same", use_bias=False, name="conv"),
        L.BatchNormalization(name="bn"),
        L.ReLU(),
        L.MaxPooling2D(2),
        L.Flatten(),
        L.Dense(3, name="fc"),
    ]
    model = nbnn.Sequential([nbnn.Input((4, 6, 2), name="image"), *layers], seed=0)
    images = np.random.default_rng(0).normal(size=(6, 4, 6, 2)).astype(np.float32)
    p = {name: torch.tensor(value, requires_grad=True) for name, value in model.get_params().items()}
    x = torch.tensor(images, requires_grad=True)
    maps = functional.conv2d(x.permute(0, 3, 1, 2), p["conv_weight"], padding=1)
    normalized = functional.batch_norm(maps, None, None, p["bn_gamma"], p["bn_beta"], training=True, eps=1e-3)
    scores = functional.linear(functional.max_pool2d(normalized.relu(), 2).flatten(1), p["fc_weight"], p["fc_bias"])
    loss = functional.cross_entropy(scores, torch.tensor(Y))
    loss.backward()
    module = Module(model, {"image": images.shape}, {"label": (6,)}, inputs_need_grad=True, loss="cross_entropy")

    module.forward(images, Y)
    module.backward()
    module.backward()

    assert_close(module.get_outputs()[0], scores.detach())
    assert module.get_loss() == pytest.approx(loss.item(), rel=1e-5)
    assert_close(module.get_input_grads()[0], x.grad)
    assert list(module.get_param_grads()) == module.param_names
    for name, gradient in module.get_param_grads().items():
        assert_close(gradient, p[name].grad)
    assert module.aux_names == ["bn_moving_mean", "bn_moving_var"]
    assert_close(model.get_params()["bn_moving_mean"], maps.mean((0, 2, 3)).detach())


def test_backward_uses_the_dropout_mask_of_the_last_forward(on_device):
    module = Module(nbnn.Sequential([nbnn.Input((64,)), L.Dropout(0.5)], seed=0), (8, 64), inputs_need_grad=True)
    ones, masks = np.ones((8, 64)), []

    for _ in range(2):
        module.forward(ones)
        module.backward(ones)
        masks += module.get_outputs()
        assert_array_equal(module.get_input_grads()[0], masks[-1])

    assert set(masks[0].ravel()) == {0, 2}
    assert (masks[0] != masks[1]).any()


class Counting(nbnn.Layer):
    def build(self, x):
        count = self.param("count", (), "ones", kind="state")
        if self.training:
            self.update("count", count + 1)
        return x * count


def test_state_changes_once_a_step_and_backward_sees_it_as_forward_did(on_device):
    model = nbnn.Sequential([nbnn.Input((4,)), Counting(name="c")])
    module = Module(model, X.shape, inputs_need_grad=True)

    for count in (1, 2):
        module.forward(X)
        module.backward(X)
        module.backward(X)
        assert_close(module.get_input_grads()[0], X * count)
        assert model.get_params()["c_count"] == count + 1


def test_backward_computes_no_layer_again(compiled):
    module = Module(dense(L.Dense(5, activation="tanh")), X.shape)

    module.forward(X)
    module.backward(DY)

    nodes = [ancestry(each.value for each in program) for program in compiled]
    assert [sum(isinstance(node.primitive, Contract) for node in each) for each in nodes] == [2, 3]


def test_a_module_with_a_loss_trains_as_fit_does():
    model = dense(L.Dense(5), L.BatchNormalization(), L.ReLU())
    model.initialize()
    twin, optimizer = model.clone(), nbnn.optimizers.SGD(nbnn.schedules.Cosine(0.1, 5), momentum=0.9)
    module = Module(model, X.shape, loss="cross_entropy")
    module.init_optimizer(optimizer)

    twin.fit(X, Y, loss="cross_entropy", optimizer=optimizer, steps=5)
    for _ in range(5):
        step(module, Y)

    for name, value in twin.get_params().items():
        assert_close(module.get_params()[name], value)


@pytest.mark.parametrize(
    ("arguments", "rate"),
    [
        (("sgd", {"learning_rate": 0.6}), 0.1),
        (("sgd", (("learning_rate", 0.6), ("rescale_grad", 0.5))), 0.3),
        ((nbnn.optimizers.SGD(0.6),), 0.6),
    ],
)
def test_only_an_optimizer_by_name_divides_by_the_batch_size(arguments, rate):
    module = Module(dense(), X.shape)
    module.init_optimizer(*arguments)

    step(module)

    assert_close(module.get_params()["fc_bias"], -rate * DY.sum(0))


def test_a_module_decays_weights_only_and_fit_all_unless_multipliers_say_otherwise():
    def shrunk(train, **multipliers):
        model = dense(kernel_initializer="ones", bias_initializer="ones")
        model.initialize()
        vars(model["fc"].own_parameters["bias"]).update(multipliers)
        train(model, nbnn.optimizers.SGD(0.5, weight_decay=0.2, rescale_grad=0))
        return [value.mean() for value in model.get_params().values()]

    def by_module(model, optimizer):
        module = Module(model, X.shape)
        module.init_optimizer(optimizer)
        step(module)

    def by_fit(model, optimizer):
        model.fit(X, DY, loss="mse", optimizer=optimizer, steps=1)

    assert shrunk(by_module) == pytest.approx([0.9, 1])
    assert shrunk(by_fit) == pytest.approx([0.9, 0.9])
    for train in (by_module, by_fit):
        assert shrunk(train, lr_mult=0.5, wd_mult=3) == pytest.approx([0.9, 0.85])


def test_parameters_are_shared_both_ways_and_outlive_the_module(on_device):
    model = dense()
    module, other = Module(model, X.shape), Module(model, X.shape, for_training=False)
    module.init_optimizer(nbnn.optimizers.SGD(1))
    model.set_params({"fc_weight": np.ones((3, 4)), "fc_bias": np.zeros(3)})

    for steps in (1, 2):
        step(module)
        expected = X @ (1 - steps * X.T @ DY) - steps * DY.sum(0)
        other.forward(X)
        assert_close(other.get_outputs()[0], expected)
        assert_close(model.predict(X), expected)
    step(module)
    module.dispose()

    assert_close(model.get_params()["fc_bias"], -3 * DY.sum(0))


def test_a_step_copies_no_weights_and_a_copy_of_a_parameter_has_the_latest(monkeypatch):
    model = dense()
    module = Module(model, X.shape)
    module.init_optimizer(nbnn.optimizers.SGD(1))
    step(module)
    moved = []
    for name in ("read", "write"):
        real = getattr(HostBuffer, name)
        monkeypatch.setattr(HostBuffer, name, lambda b, *a, real=real: moved.append(b.shape) or real(b, *a))

    step(module)

    assert set(moved) <= {X.shape, DY.shape, ()}
    assert_close(copy.deepcopy(model["fc"].own_parameters["bias"]).value, -2 * DY.sum(0))


def test_a_module_waits_for_a_run_and_cannot_update_during_a_pause():
    model = dense()
    module = Module(model, X.shape)
    module.init_optimizer()
    run = model.fit(X, DY, loss="mse", steps=300)

    module.forward(X)

    assert run.state == "finished"
    assert_close(module.get_outputs()[0], model.predict(X))
    module.backward(DY)
    model.fit(X, DY, loss="mse", steps=10**8).pause()
    with pytest.raises(nbnn.TrainingError, match="paused"):
        module.update()


def test_the_initializer_fills_only_weights_that_have_no_value():
    model = dense(L.Dense(50, name="wide"), L.BatchNormalization(name="bn"))
    model.set_params({"fc_weight": np.full((3, 50), 7)}, partial=True)

    params = Module(model, X.shape).get_params()

    assert 0.3 < abs(params.pop("wide_weight")).max() <= (6 / (4 + 50)) ** 0.5
    expected = {"fc_weight": 7, "bn_gamma": 1, "bn_moving_var": 1}
    assert all((value == expected.get(name, 0)).all() for name, value in params.items())
    filled = Module(dense(), X.shape, initializer=nbnn.initializers.Constant(3)).get_params()
    assert (filled["fc_weight"] == 3).all() and not filled["fc_bias"].any()


def test_input_gradients_come_in_the_order_of_the_shapes_without_training():
    a, b, index = nbnn.Input((4,), name="a"), nbnn.Input((4,), name="b"), nbnn.Input((4,), name="i", dtype="int32")
    model = nbnn.Model([a, b, index], L.Dropout(0.5)(a * 2 + b * 3 + index), device="cpu")
    shapes = [("b", X.shape), ("i", X.shape), ("a", X.shape)]
    module = Module(model, shapes, for_training=False, inputs_need_grad=True)

    for data in ([X, X.round(), 0 * X], {"a": 0 * X, "b": X, "i": X.round()}):
        module.forward(data)
        module.backward([X])
        assert_close(module.get_outputs()[0], 3 * X + X.round())
        assert_close(module.get_input_grads(), [3 * X, 0 * X, 2 * X])
    assert module.get_param_grads() == {}


def test_gradients_add_up_until_an_update_and_null_ones_are_left_out():
    module = Module(dense(), X.shape, grad_req={"fc_bias": "add", "fc_weight": "null"})
    module.init_optimizer(nbnn.optimizers.SGD(1))
    before = module.get_params()

    for rounds in (1, 2):
        module.forward(X)
        module.backward(DY)
        assert list(module.get_param_grads()) == ["fc_bias"]
        step(module)
        assert_close(module.get_params()["fc_bias"], -2 * rounds * DY.sum(0))
    assert_array_equal(module.get_params()["fc_weight"], before["fc_weight"])


def test_a_layer_that_is_frozen_later_is_not_updated():
    model = dense(L.Dense(4, name="first"))
    module = Module(model, X.shape)
    module.init_optimizer("adam")
    step(module)

    model["first"].trainable = False
    before = module.get_params()
    module.update()
    step(module)

    changed = [name for name, value in module.get_params().items() if (value != before[name]).any()]
    assert changed == list(module.get_param_grads()) == ["fc_weight", "fc_bias"]


def test_out_grads_take_the_place_of_the_loss_and_none_stands_for_zeros():
    x = nbnn.Input((4,))
    model = nbnn.Model(x, [x * 2, x * 3], device="cpu")
    module = Module(model, X.shape, inputs_need_grad=True, loss=lambda y_true, y_pred: ops.sum(y_pred, 1))
    module.forward(X, [X, X])

    for out_grads, expected in [([X, X], 5 * X), (None, 0 * X + 5 / 6), ([None, X], 3 * X)]:
        module.backward(out_grads)
        assert_close(module.get_input_grads()[0], expected)


def test_getters_give_copies_and_inputs_are_never_changed():
    module, data = Module(dense(), X.shape, inputs_need_grad=True), X.copy()
    module.init_optimizer()
    module.forward(data)
    module.backward(DY)
    module.update()

    def everything():
        by_name = [*module.get_params().values(), *module.get_param_grads().values()]
        return [*module.get_outputs(), *module.get_input_grads(), *by_name]

    for array in everything():
        array[...] = np.nan
    assert all(np.isfinite(array).all() for array in everything())
    assert_array_equal(data, X)


def test_a_size_of_none_is_free_and_each_size_compiles_once(compiled):
    model = dense()
    module = Module(model, [("data", (None, 4))], for_training=False)

    for rows in (6, 2, 6, 2):
        module.forward([X[:rows]])

    assert module.output_shapes == [(None, 3)]
    assert len(compiled) == 2
    assert_close(module.get_outputs()[0], X[:2] @ model.get_params()["fc_weight"].T)


def test_subsets_are_set_and_unknown_names_logged(tmp_path, caplog):
    module, path = Module(dense(L.BatchNormalization(name="bn")), X.shape), tmp_path / "some.params"
    nbnn.write_params(path, {"aux:bn_moving_mean": X[0], "arg:stranger": X})

    with caplog.at_level(logging.INFO):
        module.set_params({"fc_bias": [1, 2, 3], "ghost": X})
        module.set_params({"phantom": X})
        module.load_params(path)
    with pytest.raises(nbnn.ShapeError, match="fc_weight"):
        module.set_params({"fc_bias": [0, 0, 0], "fc_weight": X})
    module.save_params(path)

    assert all(name in caplog.text for name in ("ghost", "phantom", "stranger"))
    saved = nbnn.read_params(path)
    assert_array_equal(saved["arg:fc_bias"], [1, 2, 3])
    assert_array_equal(saved["aux:bn_moving_mean"], X[0])


def test_calls_out_of_order_say_what_comes_first():
    with Module(dense(), X.shape) as module:
        for call, first in [(module.update, "init_optimizer"), (module.backward, "forward")]:
            with pytest.raises(nbnn.TrainingError, match=f"Call {first} first"):
                call()
        module.init_optimizer()
        module.forward(X)
        with pytest.raises(nbnn.TrainingError, match="backward first"):
            module.update()
        with pytest.raises(nbnn.DataError, match=r'gradient of .* for the output "fc"'):
            module.backward()
        with pytest.raises(nbnn.TrainingError, match="inputs_need_grad=True"):
            module.get_input_grads()

    module.dispose()
    for call in (module.update, module.get_params, module.get_outputs, lambda: module.forward(X)):
        with pytest.raises(nbnn.NbnnError, match="disposed"):
            call()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data_shapes": {"date": (6, 4)}}, r"'date'.*\['data'\]"),
        ({"data_shapes": {"data": (4,)}}, "include the batch"),
        ({"data_shapes": {"data": (0, 4)}}, "positive"),
        ({"data_shapes": {}}, "empty"),
        ({"label_shapes": {"softmax_label": (6,)}}, "Unknown label"),
        ({"label_shapes": {"a": (6,), "b": (6,)}, "loss": "mse"}, "one label for each"),
        ({"grad_req": "sum"}, "write, add, null"),
        ({"grad_req": {"fc_wait": "add"}}, "fc_wait"),
        ({"initializer": lambda shape, random: np.ones(2)}, "gave"),
    ],
)
def test_a_wrong_binding_is_refused_and_draws_no_weights(settings, message):
    model = dense()

    with pytest.raises(ValueError, match=message):
        Module(model, **{"data_shapes": X.shape, **settings})

    assert all(parameter.value is None for parameter in model.all_parameters())


@pytest.mark.parametrize(
    ("data", "labels", "message"),
    [
        (X[:5], Y[:5], r"fixed at \(6, 4\)"),
        (np.where(X > 1, None, X), Y, "Row 1"),
        ([X, Y, X], None, "Got 3"),
        (X, Y + 1, "from 0 to 2"),
        (X, Y[:5], "has 5"),
    ],
)
def test_wrong_data_is_refused_and_leaves_the_last_pass(data, labels, message):
    module = Module(dense(), X.shape, loss="cross_entropy")
    module.forward(X, Y)
    before = module.get_outputs()

    with pytest.raises(nbnn.NbnnError, match=message):
        module.forward(data, labels)

    assert_array_equal(module.get_outputs(), before)


def test_training_waits_until_the_layers_are_adapted():
    model = nbnn.Sequential([nbnn.Input((4,)), L.Normalization(name="scaled")], device="reference")
    module = Module(model, X.shape)

    with pytest.raises(nbnn.TrainingError, match=r'"scaled".*adapt'):
        module.forward(X)
    model["scaled"].adapt(X)
    module.forward(X)

    assert_close(module.get_outputs()[0], (X - X.mean(0)) / X.std(0))


def test_a_loss_that_a_layer_adds_is_not_dropped_beside_a_loss_head():
    class Penalized(L.Layer):
        def build(self, x):
            factors = self.param("factors", x.shape[1:], "ones")
            self.add_loss((factors * factors).sum())
            return x * factors

    head = L.Operator("LinearRegressionOutput", label="target")
    module = Module(nbnn.Sequential([nbnn.Input((4,)), Penalized(), head], device="reference"), X.shape)
    module.forward(X, X)

    with pytest.raises(nbnn.TrainingError, match="adds to the loss"):
        module.backward()


def test_training_waits_for_the_scale_of_the_targets():
    model = nbnn.Sequential([nbnn.Input((4,)), L.Dense(3), L.TargetScaling()], device="reference")

    with pytest.raises(nbnn.TrainingError, match=r"adapt\(y\)"):
        Module(model, X.shape, loss="mse").forward(X, DY)


@pytest.mark.parametrize(
    ("last", "rows", "cause"), [(L.Softmax, 2, "one value"), (L.BatchNormalization, 1, "a batch has only one")]
)
def test_what_cannot_learn_is_refused_at_the_first_update(last, rows, cause):
    model = nbnn.Sequential([nbnn.Input((4,)), L.Dense(1), last()], device="reference")
    module = Module(model, (None, 4), loss="mse")
    module.init_optimizer()
    module.forward(X[:rows], X[:rows, :1])
    module.backward()

    with pytest.raises(nbnn.TrainingError, match=cause):
        module.update()


def test_labels_are_checked_for_a_loss_of_the_users_own():
    def loss(labels, scores):
        return -(nbnn.ops.one_hot(labels, 3) * nbnn.ops.log_softmax(scores)).sum(-1)

    with pytest.raises(nbnn.DataError, match=r"Row 1 .* from 0 to 2"):
        Module(dense(), (2, 4), loss=loss).forward(X[:2], [0, 3])

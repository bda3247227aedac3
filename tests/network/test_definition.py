"""A connected layer computes one thing, whatever happens later to what its code reads."""

import dataclasses
import logging
import os
import sys
import threading
import types

import numpy as np
import onnxruntime
import pytest
import torch
from nbnn.optimizers import SGD
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import MaxAbsScaler

import nbnn
from nbnn import Input, Model, NbnnError, Sequential, ops
from nbnn import layers as L
from tests.api.samples import Gate

FACTOR = 2.0
X = np.arange(1, 8, dtype=np.float32)[:, None]


class Options:
    factor = 2.0


def times_factor(x):
    return x * FACTOR


class Multiplier:
    def __call__(self, x):
        return x * FACTOR


class Scale(nbnn.Layer):
    def __init__(self, factor=2.0):
        self.factor = factor

    def build(self, x):
        return x * self.factor


class Applying(nbnn.Layer):
    function: object

    def build(self, x):
        return self.function(x)


class ByGlobal(nbnn.Layer):
    def build(self, x, training=False):
        return self.scaled(x)

    def scaled(self, x):
        return times_factor(x)


class Inheriting(ByGlobal):
    def build(self, x):
        return super().build(x) + 0


def model_of(*layers):
    return Sequential([Input((1,), name="x"), *layers], seed=0, device="reference")


def rebinding(patch):
    return lambda: patch.setattr(sys.modules[__name__], "FACTOR", 3.0)


def a_list(patch):
    layer = Applying(None)
    layer.factors = [2.0]
    layer.function = lambda x, factors=layer.factors: x * factors[0]
    return layer, lambda: layer.factors.__setitem__(0, 3.0)


def an_array(patch):
    layer = Scale(np.array([2.0]))
    return layer, lambda: layer.factor.fill(3)


def a_closure(patch):
    factor = 2.0

    def change():
        nonlocal factor
        factor = 3.0

    return L.Activation(lambda x: x * factor), change


def an_object(patch):
    options = dataclasses.make_dataclass("Options", ["factor"], namespace={"__module__": __name__})(2.0)
    return Applying(lambda x: x * options.factor), lambda: setattr(options, "factor", 3.0)


def a_class_attribute(patch):
    class Shared(nbnn.Layer):
        factor = 2.0

        def build(self, x):
            return x * self.factor

    return Shared(), lambda: setattr(Shared, "factor", 3.0)


def a_module(patch):
    module = types.ModuleType("options")
    module.factor, module.__file__ = 2.0, __file__
    return Applying(lambda x: x * module.factor), lambda: setattr(module, "factor", 3.0)


def a_list_of_layers(patch):
    class Stack(nbnn.Layer):
        def __init__(self):
            self.blocks = [Scale()]

        def build(self, x):
            for block in self.blocks:
                x = block(x)
            return x

    layer = Stack()
    return layer, lambda: layer.blocks.append(Scale())


def an_operators_attributes(patch):
    layer = L.Operator("_mul_scalar", {"scalar": 2.0})
    return layer, lambda: layer.attributes.update(scalar=3.0)


def a_large_array(patch):
    table = np.full(2**22, 2.0)
    return Applying(lambda x: x * table[5]), lambda: table.fill(3)


def a_torch_tensor(patch):
    factor = torch.tensor([2.0])
    return Applying(lambda x: x * factor.numpy()), lambda: factor.add_(1)


def a_fitted_scaler(patch):
    scaler = MaxAbsScaler().fit([[2.0]])
    return Applying(lambda x: x * scaler.scale_), lambda: scaler.fit([[3.0]])


def objects_as_keys(patch):
    key = Multiplier()
    factors, known = {key: 1.0, times_factor: 2.0}, {key}
    layer = Applying(lambda x: x * factors[key] * factors[times_factor] if key in known else x)
    return layer, known.clear


def a_closure_over_self(patch):
    class Closed(nbnn.Layer):
        def __init__(self):
            self.factors = [2.0]
            self.scale = lambda x: x * self.factors[0]

        def build(self, x):
            return self.scale(x)

    layer = Closed()
    return layer, lambda: layer.factors.insert(0, 3.0)


DOUBLING = {
    "global": lambda patch: (ByGlobal(), rebinding(patch)),
    "global in a base class": lambda patch: (Inheriting(), rebinding(patch)),
    "global in a held layer": lambda patch: (Applying(Sequential([ByGlobal()])), rebinding(patch)),
    "global in a layer that build makes": lambda patch: (Applying(lambda x: ByGlobal()(x)), rebinding(patch)),
    "global in an activation": lambda patch: (L.Dense(1, times_factor, False, "ones"), rebinding(patch)),
    "global in an activation layer": lambda patch: (
        L.Dense(1, L.Activation(times_factor), False, "ones"),
        rebinding(patch),
    ),
    "global in a callable object": lambda patch: (L.Activation(Multiplier()), rebinding(patch)),
    "class of options": lambda patch: (
        Applying(lambda x: x * Options.factor),
        lambda: patch.setattr(Options, "factor", 3.0),
    ),
    **{
        each.__name__: each
        for each in (a_list, an_array, a_closure, an_object, a_class_attribute, a_module, a_list_of_layers)
    },
    **{
        each.__name__: each
        for each in (a_large_array, a_torch_tensor, a_fitted_scaler, objects_as_keys, a_closure_over_self)
    },
    "attributes": an_operators_attributes,
}


@pytest.mark.parametrize("case", DOUBLING)
def test_a_later_change_of_what_build_reads_reaches_no_batch_size_copy_or_file(case, monkeypatch, tmp_path):
    layer, change = DOUBLING[case](monkeypatch)
    model = model_of(L.Dense(1, kernel_initializer="ones", name="first"), layer)
    model.predict(X[:1])

    change()
    model.save(tmp_path / "m.nbnn")
    model.export_onnx(tmp_path / "m.onnx")
    model.export_mxnet(tmp_path / "m")
    exported = nbnn.load(tmp_path / "m-symbol.json", tmp_path / "m-0000.params", {"x": X.shape}, device="reference")

    assert_array_equal(model.predict(X[:1]), 2 * X[:1])
    for each in (model, model.clone(), nbnn.load(tmp_path / "m.nbnn", device="reference"), exported):
        assert_array_equal(each.predict(X), 2 * X)
    assert_array_equal(onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": X})[0], 2 * X)
    model["first"].configure(activation="relu")
    assert_array_equal(model.predict(X), 2 * X)


@pytest.mark.parametrize("case", ["global", "a_large_array", "a_torch_tensor", "a_fitted_scaler"])
def test_a_run_goes_on_with_the_values_that_its_layers_were_connected_with(case, monkeypatch):
    layer, change = DOUBLING[case](monkeypatch)
    model, gate = model_of(L.Dense(1, kernel_initializer="ones"), layer), Gate()
    run = model.fit(X, 2 * X, loss="mae", optimizer=SGD(0.0), epochs=2, callbacks=[gate], scale_targets=False)

    change()
    gate.opened.set()

    assert list(run.history["loss"]) == [0, 0]
    assert_array_equal(run.snapshot().predict(X[:3]), 2 * X[:3])


def test_each_layer_keeps_the_value_of_its_own_turn_of_a_loop():
    models = [model_of(L.Activation(lambda x: x * factor)) for factor in (1.0, 2.0)]  # noqa: B023
    assert [each.predict([[1]]).item() for each in models] == [1, 2]


def test_a_change_that_cannot_be_shut_out_is_refused(monkeypatch):
    monkeypatch.setenv("FACTOR", "2")
    model = model_of(Applying(lambda x: x * float(os.environ["FACTOR"])))

    monkeypatch.setenv("FACTOR", "3")
    with pytest.raises(NbnnError, match=r"(?s)no longer computes.*configure"):
        model.predict(X)
    with pytest.raises(NbnnError, match="no longer computes"):
        model.to_config()

    monkeypatch.setenv("FACTOR", "2")
    assert_array_equal(model.predict(X), 2 * X)


def test_copies_that_would_compute_something_else_are_not_used():
    options = Options()
    place = id(options)
    assert_array_equal(model_of(Applying(lambda x: 2 * x if id(options) == place else x)).predict(X), 2 * X)


def test_a_layer_may_keep_a_count_a_log_a_lock_and_a_cache():
    class Watched(nbnn.Layer):
        def __init__(self):
            self.count, self.shapes, self.cache = 0, [], {}
            self.lock, self.logger = threading.Lock(), logging.getLogger("watched")

        def build(self, x):
            with self.lock:
                self.count += 1
                self.shapes.append(x.shape)
                self.logger.debug("built")
            return x * self.cache.setdefault(x.shape[1], np.random.default_rng().normal())

    model = model_of(layer := Watched())
    layer.count = 0
    layer.shapes.clear()

    assert_allclose(model.predict(X), X * layer.cache[1], rtol=1e-6)
    assert layer.count > 0
    assert any(type(rows) is int for rows, _ in layer.shapes)
    assert_array_equal(model.clone().predict(X[:2]), model.predict(X)[:2])


@pytest.mark.parametrize("is_held", [False, True])
def test_methods_and_closures_among_the_attributes_follow_the_layer_into_its_copies(is_held, tmp_path):
    class Stepwise(nbnn.Layer):
        def __init__(self, units):
            self.dense = L.Dense(units, kernel_initializer="ones")
            self.steps = [self.doubled, lambda x: self.dense(x)]

        def doubled(self, x):
            return x * self.param("factor", 1, 2.0)

        def build(self, x):
            return self.steps[1](self.steps[0](x))

    model = model_of(layer := Applying(Stepwise(1)) if is_held else Stepwise(1))
    model.save(tmp_path / "m.nbnn")
    for each in (model, model.clone(), nbnn.load(tmp_path / "m.nbnn", device="reference")):
        assert_array_equal(each.predict(X), 2 * X)

    layer.configure(**{"function": Stepwise(3)} if is_held else {"units": 3})
    assert_array_equal(model.predict(X), np.tile(2 * X, 3))
    assert model.count_params() == 7


def test_a_parameter_that_build_keeps_is_the_clones_own_or_is_refused():
    class Keeping(nbnn.Layer):
        change: object

        def build(self, x):
            if not hasattr(self, "weight"):
                self.weight = self.change(self.param("weight", 1, 2.0))
            return x * self.weight

    assert_array_equal(model_of(Keeping(lambda w: w)).clone().predict(X), 2 * X)
    with pytest.raises(NbnnError, match=r"self\.param each time"):
        model_of(Keeping(ops.square)).clone().predict(X)


def test_a_layer_may_have_slots():
    class Slotted(Scale):
        __slots__ = ("factor",)

    assert_array_equal(model_of(Slotted()).clone().predict(X), 2 * X)


def test_a_layer_that_reads_nothing_from_outside_is_traced_once_for_each_use(capsys):
    class Noisy(Scale):
        def build(self, x):
            print("built")
            return ops.tanh(super().build(x)) * np.sqrt(FACTOR)

    model_of(Noisy())
    assert capsys.readouterr().out == "built\n"


def test_numpys_random_numbers_may_start_a_parameter_but_are_no_constant():
    class Projection(nbnn.Layer):
        def build(self, x):
            return x @ self.param("weight", (1, 2), np.random.default_rng().normal(size=(1, 2)))

    model = model_of(Projection())
    assert_allclose(model.predict(X), X * model.predict(X[:1]), rtol=1e-6)
    with pytest.raises(NbnnError, match="random numbers"):
        model_of(Applying(lambda x: x @ np.random.default_rng().normal(size=(1, 2)))).predict(X)


@pytest.mark.parametrize(
    ("make", "inner", "name"),
    [
        (Scale, lambda layer: layer, "factor"),
        (lambda: L.Dense(2), lambda layer: layer, "units"),
        (lambda: L.Dense(2), lambda layer: layer, "build"),
        (lambda: Applying(Scale()), lambda layer: layer.function, "factor"),
        (lambda: Applying(Sequential([L.Dropout(0.5)])), lambda layer: layer.function.layers[0], "rate"),
        (lambda: L.Dense(2, L.LeakyReLU()), lambda layer: layer.activation, "negative_slope"),
        (lambda: L.TimeDistributed(L.Dense(2)), lambda layer: layer.layer, "units"),
        (lambda: L.Bidirectional(L.GRU(2)), lambda layer: layer.layer, "go_backwards"),
    ],
)
def test_an_assignment_is_refused_once_the_layer_is_connected(make, inner, name):
    layer = make()
    setattr(inner(layer), name, value := getattr(inner(layer), name))
    layer(Input((3, 2)))

    for change in (lambda: setattr(inner(layer), name, value), lambda: delattr(inner(layer), name)):
        with pytest.raises(AttributeError, match=rf"configure\({name}="):
            change()
    inner(layer).note = "What no build reads may be assigned."


def test_a_held_sequential_takes_no_more_layers_and_its_layers_no_edit():
    held = Sequential([L.Dropout(0.5)])
    model_of(Applying(held))
    with pytest.raises(ValueError, match="already connected"):
        held.add(L.ReLU())
    with pytest.raises(NbnnError, match="Give that layer a new one"):
        held.layers[0].configure(rate=0.1)


def test_configure_changes_an_attribute_at_all_batch_sizes_and_undo_takes_it_back():
    class Heated(nbnn.Layer):
        shift = 0.0

        def __init__(self):
            self.heat = [2.0]

        def build(self, x):
            return x * self.heat[0] + self.shift

    model = model_of(layer := Heated())
    model.predict(X[:1])

    layer.heat[0] = 3.0
    layer.configure(heat=layer.heat, shift=1.0)
    assert_array_equal([model.predict(X[:1])[0], model.predict(X)[0]], [[4], [4]])
    model.undo()
    assert_array_equal(model.predict(X), 2 * X)
    assert layer.shift == 0


def test_configure_runs_a_written_constructor_again():
    class Block(nbnn.Layer):
        def __init__(self, width, *, gain=1.0):
            self.dense, self.gain, self.shift = L.Dense(width, kernel_initializer="ones"), gain, 0.0

        def build(self, x):
            return self.dense(x) * self.gain + self.shift

    block = Block(2, gain=3.0)
    block.shift = 1.0
    model = model_of(block)

    assert block.configure(width=4).reset == ["block1_dense_weight", "block1_dense_bias"]
    assert_array_equal(model.predict(X), np.tile(3 * X + 1, 4))
    assert model.undo().restored == ["block1_dense_weight", "block1_dense_bias"]
    assert model.predict(X).shape == (7, 2)


def test_configure_goes_through_a_property():
    class Doubled(Scale):
        half = property(lambda self: self.factor / 2, lambda self, value: setattr(self, "factor", 2 * value))

    model = model_of(layer := Doubled())
    layer.configure(half=3.0)
    assert_array_equal(model.predict(X), 6 * X)


def test_code_that_asks_for_types_sees_the_true_ones():
    class Picky(nbnn.Layer):
        def build(self, x):
            return x * {Picky: 2.0}[type(self)] if isinstance(options, Options) else x

    options = Options()
    assert_array_equal(model_of(Picky()).predict(X), 2 * X)


def test_a_layer_that_reads_another_follows_its_edits():
    dense = L.Dense(2, kernel_initializer="ones")
    model = model_of(dense, L.Activation(lambda x: x * dense.units))
    dense.configure(units=3)
    assert_array_equal(model.predict(X), np.tile(3 * X, 3))


def test_code_and_settings_name_the_users_own_function_in_a_clone_too():
    clone = model_of(L.Activation(times_factor)).clone()
    assert "L.Activation(times_factor)" in clone.to_code()
    assert clone.layers[0].settings == {"activation": times_factor}


@pytest.mark.parametrize("method", ["call", "forward", "__call__", "train_step", "test_step", "compute_loss"])
@pytest.mark.parametrize(
    ("base", "arguments"), [(Scale, ()), (L.Dense, (2,)), (Sequential, ()), (Model, (x := Input((1,)), x))]
)
def test_a_method_that_nbnn_would_not_use_is_refused(method, base, arguments):
    mixin = type("Mixin", (), {method: lambda self, x: x})
    with pytest.raises(NbnnError, match=rf"(?s)Mine has a method {method} .*(build|loss=)"):
        type(base)("Mine", (mixin, base), {})(*arguments)


def test_such_a_method_is_refused_on_an_object_too():
    with pytest.raises(NbnnError, match=r"fit\(x, y, train_step="):
        model_of().train_step = lambda batch: {}


@pytest.mark.parametrize("base", [nbnn.Layer, L.ReLU, Sequential])
def test_keras_build_is_refused(base):
    with pytest.raises(NbnnError, match=r"build\(self, x\)"):
        type(base)("Mine", (base,), {"build": lambda self, input_shape: None})()


class Amplified(Sequential):
    def __init__(self, *layers):
        super().__init__([Input((1,), name="x"), *layers], seed=0, device="reference")
        self.gain = [0.5]

    def build(self, x):
        return super().build(x)[0] * self.gain[0] * FACTOR * 2


def test_the_build_of_a_model_is_used_wherever_it_runs(monkeypatch, tmp_path):
    model = Amplified()
    model.add(L.Dense(1, use_bias=False, kernel_initializer="ones"))
    model.predict(X[:1])
    rebinding(monkeypatch)()
    model.gain[0] = 7
    with pytest.raises(AttributeError, match="Make a new Amplified"):
        model.gain = [7]

    for each in (model, model.clone(), outer := model_of(model)):
        assert_array_equal(each.predict(X), 2 * X)
    for each in (model, outer):
        each.export_onnx(tmp_path / "m.onnx")
        assert_array_equal(onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": X})[0], 2 * X)
    assert model.evaluate(X, X, loss="mae")["loss"] == 4
    model.fit(X, 0 * X, loss="mae", optimizer=SGD(0.01), steps=1, scale_targets=False).wait()
    assert_allclose(model.get_params()["dense1_weight"], 1 - 0.01 * 2 * X.mean())


@pytest.mark.parametrize(
    "use",
    [
        lambda model, path: model.save(path / "m.nbnn"),
        lambda model, path: model_of(model).to_config(),
        lambda model, path: model_of(model).export_mxnet(path / "m"),
        lambda model, path: model.pack(),
    ],
)
def test_the_build_of_a_model_is_refused_where_only_its_layers_count(use, tmp_path):
    with pytest.raises(nbnn.FormatError, match="Amplified has a build of its own"):
        use(Amplified(L.Dense(1)), tmp_path)


def test_the_build_of_a_model_makes_no_parameters():
    class Weighted(Sequential):
        def build(self, x):
            return L.Dense(1, name="extra")(x)

    with pytest.raises(NbnnError, match="would not train"):
        Weighted([Input((1,))], device="reference").predict(X)


def test_a_method_called_forward_may_help_build():
    class Helped(nbnn.Layer):
        def build(self, x):
            return self.forward(x)

        def forward(self, x):
            return ops.square(x)

    assert_array_equal(model_of(Helped()).predict(X), X**2)


def test_bidirectional_refuses_a_build_that_it_would_pass_by():
    class Doubled(L.GRU):
        def build(self, x):
            return [2 * y for y in super().build(x)]

    with pytest.raises(NbnnError, match="would not use the build"):
        L.Bidirectional(Doubled(2))

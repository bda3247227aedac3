"""Calls as users of MXNet and DJL write them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbnn
from nbnn import CachedOp, Input, Module, NbnnError, ParameterStore, Predictor, Sequential, ShapeError
from nbnn import layers as L
from tests.support import assert_close

X, DATA = np.ones((5, 4), np.float32), {"data": (5, 4)}


def summing(*first):
    return Sequential([*first, L.Dense(1, use_bias=False, kernel_initializer="ones", name="fc")], device="reference")


@pytest.mark.parametrize("first", [[], [Input((4,))]])
def test_the_one_unnamed_input_is_called_data(first):
    module = Module(summing(*first), DATA)

    module.forward({"data": X})

    assert_array_equal(module.get_outputs()[0], np.full((5, 1), 4))


def test_a_binding_that_fails_leaves_a_sequential_without_an_input():
    model = summing()

    with pytest.raises(ValueError, match="grad_req"):
        Module(model, {"data": (5, 9)}, grad_req="?")

    assert Module(model, DATA).get_params()["fc_weight"].shape == (1, 4)


def test_is_train_decides_for_one_pass():
    module = Module(Sequential([L.Dropout(0.5)], seed=0), DATA)

    module.forward(X, is_train=False)
    assert_array_equal(module.get_outputs()[0], X)
    module.forward(X)
    assert set(module.get_outputs()[0].flat) == {0, 2}


def test_set_params_takes_the_keys_of_a_checkpoint():
    module = Module(summing(), DATA)

    module.set_params({"arg:fc_weight": [[1, 2, 3, 4]]}, allow_missing=True)

    assert_array_equal(module.get_params()["fc_weight"], [[1, 2, 3, 4]])
    with pytest.raises(ShapeError, match="missing: fc_weight"):
        module.set_params({}, allow_missing=False)


def test_a_module_refuses_a_file_whose_names_only_end_like_its_own(tmp_path):
    module = Module(summing(L.Dense(4, name="body")), DATA)
    before = module.get_params()
    nbnn.write_params(tmp_path / "w.params", {f"arg:teacher_{name}": each + 1 for name, each in before.items()})

    with pytest.raises(nbnn.FormatError, match=r"(?s)No array has the name.*teacher_fc_weight"):
        module.load_params(tmp_path / "w.params")

    np.testing.assert_equal(module.get_params(), before)


def test_an_optimizer_takes_lr_and_a_negative_clip_for_none():
    module = Module(summing(), DATA)
    module.init_optimizer("sgd", lr=0.1, clip_gradient=-1)

    module.forward(X)
    module.backward(np.full((5, 1), 3))
    module.update()

    assert_close(module.get_params()["fc_weight"], np.full((1, 4), 0.7))


def test_a_store_is_given_by_name_and_can_be_closed():
    with ParameterStore() as store:
        op = CachedOp(summing(Input((4,))), parameter_store=store)
        op(data=X)
        assert store.devices == ["reference"]

    with pytest.raises(NbnnError, match="ParameterStore was closed"):
        op(X)
    with pytest.raises(TypeError, match="set_params"):
        ParameterStore({"fc_weight": X})


def test_a_predictor_takes_a_batch_size():
    assert_array_equal(Predictor(summing(Input((4,)))).predict(X, batch_size=2), np.full((5, 1), 4))

"""Data and weights that lie on the GPU give what the same ones on the host give."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbnn
from nbnn import layers as L
from nbnn.backends import selection
from nbnn.graph.gpu_arrays import on_host
from tests.backends.cuda.cupy_kernels import replace_kernels
from tests.backends.cuda.test_sharing import X, Y, model_of, trained


@pytest.fixture
def to_gpu(cuda, monkeypatch):
    monkeypatch.setattr(selection, "_open", lambda name: cuda)
    if cuda.description == "CPU shim":
        replace_kernels(cuda._gpu.cupy, monkeypatch)
    return cuda._gpu.cupy.asarray


def losses(model, *data, **options):
    return trained(model, *data, steps=3, **options).history["step_loss"]


def scores(model, put):
    return list(model.evaluate(put(X), put(Y), loss="cross_entropy", metrics=["accuracy", "f1"]).values())


def named_classes(model, put):
    trained(model, X, np.array(["a", "b", "c"])[Y], steps=1).wait()
    return model.predict_classes(put(X))


def set_params(model, put):
    model.set_params({name: put(each * 2) for name, each in model.get_params().items()})
    return model.predict(X)


def set_weights(model, put):
    model.set_weights([put(each * 2) for each in model.get_weights()])
    return model.predict(X)


def input_gradients(model, put):
    with nbnn.Module(model, [X.shape], inputs_need_grad=True) as module:
        module.forward(put(X))
        module.backward([put(X[:, :3])])
        return module.get_input_grads()[0]


def sample_of_a_view(model, put):
    """Imported here, as the report runs without the views' packages."""
    from nbnn.views.graph.measurements import sample_rows

    return np.concatenate([np.asarray(sample_rows(model, put(rows))[0]) for rows in (X, X[0])])


def activation_map(_, put):
    layers = [nbnn.Input((4, 2, 5)), L.Conv2D(4, 1), L.Flatten(), L.Dense(3)]
    return nbnn.Sequential(layers, seed=0, device="cuda").class_activation_map(put(X.reshape(2, 4, 2, 5)))


USES = {
    "fit": lambda model, put: losses(model, put(X), put(Y), sample_weight=put(Y + 0.5), validation_split=0.25),
    "fit on strided doubles": lambda model, put: losses(model, put(X.T.astype(float, order="C")).T, Y),
    "fit on lists of rows": lambda model, put: losses(model, list(put(X)), list(put(Y))),
    "predict in batches": lambda model, put: model.predict(put(X), batch_size=6),
    "evaluate": scores,
    "named classes": named_classes,
    "column shares": lambda model, put: model.column_shares(put(X[:2])).shares,
    "class activation map": activation_map,
    "profile": lambda model, put: len(model.profile(put(X)).seconds),
    "a view's sample": sample_of_a_view,
    "set_params": set_params,
    "set_weights": set_weights,
    "Module": input_gradients,
}


@pytest.mark.parametrize("use", USES)
def test_it_makes_no_difference_where_arrays_lie(to_gpu, use):
    wanted, got = (USES[use](model_of(9, 3), put) for put in (np.asarray, to_gpu))

    assert_array_equal(on_host(got), wanted)


def test_a_bad_value_is_named_by_its_row(to_gpu):
    with pytest.raises(nbnn.DataError, match=r"Row 7 of .* has nan at \[0\]"):
        trained(model_of(9, 3), to_gpu(np.where(np.arange(16)[:, None] == 7, np.nan, X)), steps=1)


def test_the_users_stream_stays_current_and_a_run_waits_for_its_work(to_gpu, cuda):
    streams, wanted = cuda._gpu.cupy.cuda, losses(model_of(9, 3))
    own = streams.Stream(non_blocking=True).use()
    try:
        got = losses(model := model_of(9, 3), to_gpu(X), to_gpu(Y))
        model.predict(X)
        assert streams.get_current_stream() == own
    finally:
        streams.Stream.null.use()

    assert_array_equal(got, wanted)

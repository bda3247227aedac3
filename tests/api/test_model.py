import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbnn
from nbnn import FormatError, ops
from nbnn import layers as L
from nbnn.backends.selection import choose
from nbnn.runtime.cache import BoundedCache
from tests.api.samples import assert_same, blobs, classifier, fit, linear, stateful_classifier
from tests.support import assert_close


def by_numpy(model, x):
    w1, b1, w2, b2 = model.get_params().values()
    return np.tanh(x @ w1.T + b1) @ w2.T + b2


@pytest.fixture
def compiled(monkeypatch):
    """The programs that the CPU is asked to compile."""
    device, programs = choose("cpu").device, []
    original = device.compile
    monkeypatch.setattr(device, "compile", lambda program, *rest: programs.append(program) or original(program, *rest))
    return programs


@pytest.mark.parametrize("rows", [0, 1, 3, 17, 256, 600])
def test_predict_takes_any_number_of_rows(device_name, rows):
    model, (x, _) = classifier(device=device_name), blobs(rows)

    assert_close(model.predict(x), by_numpy(model, x))


def test_inputs_may_be_a_dict_whose_keys_are_their_names():
    a, b = nbnn.Input((1,), name="a"), nbnn.Input((1,), name="b")

    assert nbnn.Model({"b": b, "a": a}, a - b).predict({"a": [[5.0]], "b": [[2.0]]}) == 3
    with pytest.raises(ValueError, match="its key as name="):
        nbnn.Model({"b": a, "a": b}, a - b)


def test_predict_takes_lists_dicts_and_other_types():
    model, (x, _) = classifier(), blobs(4)

    for form in (x.tolist(), [x], {"x": x}, x.astype(">f8"), np.asfortranarray(x), x[:, None, :], x.astype(object)):
        assert_close(model.predict(form), by_numpy(model, x))


def test_all_row_counts_share_a_few_programs(compiled):
    model, (x, y) = classifier(), blobs(700)

    for rows in range(1, 700, 7):
        model.predict(x[:rows])
        model.evaluate(x[:rows], y[:rows], loss="cross_entropy")

    assert len(compiled) <= 10


def test_a_costly_model_is_padded_to_less_than_twice_its_rows(compiled):
    model = nbnn.Sequential([nbnn.Input((400,)), nbnn.layers.Dense(400)], device="cpu")

    for rows in (17, 32, 260):
        assert model.predict(np.ones((rows, 400))).shape == (rows, 400)

    assert [program[0].target.shape[0] for program in compiled] == [32, 256, 4]


def test_rows_are_not_padded_where_they_affect_each_other():
    x = nbnn.Input((1,))
    model = nbnn.Model(x, x - ops.mean(x, axis=0), device="cpu")

    assert_close(model.predict([0, 0, 6]), [[-2], [-2], [4]])
    assert linear(1).evaluate([0, 0, 6], [0, 0, 0], loss=lambda y_true, y_pred: y_pred.mean()) == {"loss": 2}


def test_sizes_that_vary_are_taken_from_the_data():
    image = nbnn.Input((None, None, 1))
    model = nbnn.Model(image, L.GlobalAveragePooling2D()(image), device="cpu")

    for shape in [(2, 3, 5, 1), (3, 4, 2), (1, 1, 7)]:
        x = np.random.default_rng(0).normal(size=shape)
        assert_close(model.predict(x), x.reshape(len(x), -1).mean(1, keepdims=True))


def test_predict_is_safe_from_several_threads():
    model, batches = classifier(), [blobs(1 + seed % 4, seed)[0] for seed in range(200)]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.predict, batches))

    assert_close(np.concatenate(results), by_numpy(model, np.concatenate(batches)))


def test_predict_follows_new_weights_and_its_results_stay():
    model = linear(2)
    before = model.predict([1])

    model.set_params({"line_weight": [[5]]})

    assert (model.predict([1]).item(), before.item()) == (5, 2)


def test_the_cache_forgets_what_went_unused_for_longest():
    cache, made = BoundedCache(2), []

    for key in "abacab":
        cache.get(key, lambda key=key: made.append(key))

    assert made == list("abcb")
    assert len(cache) == 2


def test_a_clone_has_the_same_weights_and_shares_nothing():
    model = stateful_classifier()
    fit(model)

    clone = model.clone()

    before = model.get_params()
    assert_same(clone.get_params(), before)
    assert clone.evaluate(*blobs()) == model.evaluate(*blobs())
    trained_clone = fit(clone).history
    assert_same(model.get_params(), before)
    assert_same(fit(model).history, trained_clone)


def test_a_clone_keeps_shared_layers_nested_models_and_branches():
    tower = nbnn.Sequential([nbnn.Input((4,)), L.Dense(3)])
    model = nbnn.Sequential([L.Merge([tower, tower], mode="concat"), L.Dense(2)], seed=0, device="cpu")
    tower.changed.connect(threading.Lock().locked)  # A listener that cannot be copied.
    x = [blobs(4, seed)[0] for seed in (0, 1)]

    clone = model.clone()

    assert clone.count_params() == (4 * 3 + 3) + (6 * 2 + 2)
    assert not set(clone.all_layers()) & set(model.all_layers())
    assert_array_equal(clone.predict(x), model.predict(x))


def test_a_deep_model_and_a_part_of_it_can_be_cloned():
    start = middle = nbnn.Input((1,))
    for _ in range(1200):
        middle = L.Activation("relu")(middle)
    end = L.Dense(2)(middle)

    assert len(nbnn.Model(start, end).clone().layers) == 1202
    assert list(nbnn.Model(middle, end).clone().get_params()) == ["dense1_weight", "dense1_bias"]


def test_reset_lets_the_same_training_happen_again():
    model = stateful_classifier()
    first = fit(model).history

    model.reset()

    assert_same(fit(model).history, first)


def test_summary_lists_shapes_and_counts_and_draws_no_weights(capsys):
    model = stateful_classifier()

    model.summary()

    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["bn1", "BatchNormalization", "(None,", "8)", "32", "dense1"] in lines
    assert " ".join(lines[-1]) == "99 parameters, of which 83 are trainable"
    assert all(parameter.value is None for parameter in model.all_parameters())


def test_saved_weights_are_a_checkpoint_that_loads_back(tmp_path):
    trained, fresh, path = stateful_classifier(), stateful_classifier(1), tmp_path / "model.params"
    fit(trained)

    trained.save_params(path)
    fresh.load_params(str(path))

    learned = ["dense1_weight", "dense1_bias", "bn1_gamma", "bn1_beta", "dense2_weight", "dense2_bias"]
    stored = nbnn.read_params(path)
    assert list(stored) == [*(f"arg:{name}" for name in learned), "aux:bn1_moving_mean", "aux:bn1_moving_var"]
    assert stored["arg:dense1_weight"].shape == (8, 4)
    assert_array_equal(fresh.predict(blobs()[0]), trained.predict(blobs()[0]))


def test_bare_names_and_sparse_arrays_load_too(tmp_path):
    sparse = pytest.importorskip("scipy.sparse")
    model = linear(1)
    nbnn.write_params(tmp_path / "bare.params", {"line_weight": sparse.csr_array([[7.0]])})

    model.load_params(tmp_path / "bare.params")

    assert model.predict([1]).item() == 7


GOOD = classifier(1).get_params()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (GOOD | {"scores_bias": np.zeros(4)}, r"scores_bias is \(4,\), and the model needs \(3,\)"),
        (GOOD | {"arg:extra": np.zeros(4)}, "unused: extra"),
        ({"arg:dense1_bias": GOOD["dense1_bias"]}, "missing: dense1_weight; scores_weight; scores_bias"),
        (GOOD | {"arg:scores_bias": np.zeros(3)}, '"scores_bias" twice'),
        (list(GOOD.values()), "without names"),
        ([], "missing"),
    ],
)
def test_a_file_that_does_not_fit_is_named_and_changes_nothing(tmp_path, arrays, message):
    model = classifier()
    nbnn.write_params(tmp_path / "other.params", arrays)

    with pytest.raises(FormatError, match=f"(?s)other.params.*{message}"):
        model.load_params(tmp_path / "other.params")

    assert_same(model.get_params(), classifier().get_params())


def test_a_damaged_file_is_named_and_changes_nothing(tmp_path):
    model, path = classifier(), tmp_path / "cut.params"
    classifier(1).save_params(path)
    path.write_bytes(path.read_bytes()[:-5])

    with pytest.raises(FormatError, match=r"cut\.params"):
        model.load_params(path)

    assert_same(model.get_params(), classifier().get_params())


def test_a_partial_load_sets_what_matches(tmp_path):
    model, wanted = classifier(), {"scores_weight": GOOD["scores_weight"]}
    nbnn.write_params(tmp_path / "part.params", wanted | {"extra": np.zeros(2)})

    model.load_params(tmp_path / "part.params", partial=True)

    assert_same(model.get_params(), classifier().get_params() | wanted)

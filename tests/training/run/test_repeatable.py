"""Weights, data, settings and seeds decide a run. What was done with the model before does not."""

import copy

import numpy as np
import pytest
from nbnn.optimizers import SGD

import nbnn
from nbnn import layers as L
from nbnn.views.graph.view import GraphView
from tests.api.samples import Gate, assert_same, assert_same_run, blobs, classifier, fit, stateful_classifier


def loaded(model, folder):
    model.save(folder / "model.nbnn")
    return nbnn.load(folder / "model.nbnn", device="cpu")


def rebuilt(model, folder):
    model.save_params(folder / "weights.params")
    twin = stateful_classifier()
    twin.load_params(folder / "weights.params")
    return twin


def used(model, _):
    (view := GraphView(model)).still()
    view.close()
    model.predict(blobs()[0])
    return model


DETOURS = {
    "used": used,
    "loaded": loaded,
    "rebuilt": rebuilt,
    "cloned": lambda model, _: copy.deepcopy(model),
    "wrapped": lambda model, _: nbnn.Model(model.inputs, model.outputs, device="cpu"),
    "wrapped and loaded": lambda model, folder: loaded(nbnn.Model(model.inputs, model.outputs), folder),
    "nested": lambda model, _: nbnn.Sequential([model], seed=0, device="cpu"),
}


@pytest.mark.parametrize("is_trained", [False, True], ids=["new", "trained"])
@pytest.mark.parametrize("detour", DETOURS)
def test_a_detour_does_not_change_how_a_model_trains(detour, is_trained, tmp_path):
    plain, other = stateful_classifier(), stateful_classifier()
    for model in (plain, other) * is_trained:
        fit(model).wait()

    assert_same(fit(DETOURS[detour](other, tmp_path)).history, fit(plain).history)


def test_a_second_fit_gets_other_batches():
    model = classifier()
    seeds = [fit(model).seed for _ in range(3)]
    # With a rate of 0, a step's loss tells its batch.
    losses = [fit(model, optimizer=SGD(0), seed=seed).history["step_loss"] for seed in seeds]

    assert len({each.tobytes() for each in losses}) == 3


def test_untrained_models_with_one_seed_get_the_same_batches():
    seeds = [fit(model).seed for model in (classifier(), stateful_classifier(), classifier(seed=1))]

    assert seeds[0] == seeds[1] == np.random.SeedSequence(0, spawn_key=[0]).generate_state(1)[0] != seeds[2]


def test_a_queued_run_trains_as_one_that_was_started_later():
    patient, hasty, gate = stateful_classifier(), stateful_classifier(), Gate()
    fit(patient).wait()
    fit(hasty, callbacks=gate)

    queued = fit(hasty)

    assert queued.state == "queued"
    gate.opened.set()
    later = fit(patient)
    assert queued.seed == later.seed
    assert_same_run(queued, later)


def test_a_run_that_replaces_another_trains_as_if_that_had_never_been():
    model = stateful_classifier()
    fit(model, epochs=10**6)

    (run := fit(model)).replace_previous()

    assert_same_run(run, fit(stateful_classifier()))


@pytest.mark.parametrize(
    "extend",
    [
        lambda base: nbnn.Model(base.inputs, L.Dense(2)(base.output), seed=5),
        lambda base: nbnn.Sequential([nbnn.Input((4,)), *base.layers, L.Dense(2)], seed=5),
        lambda base: nbnn.Model(base["dense1"].output, base.output),
    ],
    ids=["extended", "restacked", "cut"],
)
def test_shared_layers_start_alike_whichever_model_is_used_first(extend):
    early, late = classifier(), classifier()
    expected = early.get_params()

    assert_same(extend(late).get_params(), extend(early).get_params())
    assert_same(late.get_params(), expected)


def test_a_part_without_a_seed_follows_its_model_even_if_it_is_used_first():
    def weights(uses_part):
        part = nbnn.Sequential([nbnn.Input((4,)), L.Dense(3)])
        model = nbnn.Sequential([part, L.Dense(2)], seed=0)
        if uses_part:
            part.predict(blobs()[0])
        return model.get_params()

    assert_same(weights(uses_part=True), weights(uses_part=False))


def test_the_code_of_a_loaded_copy_starts_from_the_seed_as_the_originals_does(tmp_path):
    original, twin = classifier(), loaded(classifier(), tmp_path)

    codes = [fit(model, name="same").wait().to_code() for model in (original, twin)]

    assert "model.reset()" in codes[0]
    assert codes[0] == codes[1]

"""A run of a user's step does all that other runs do, and mistakes in the step show in `fit`."""

import numpy as np
import pandas as pd
import pytest
import torch
from nbnn.optimizers import SGD, Adam
from numpy.testing import assert_allclose, assert_array_equal

import nbnn
from nbnn import layers as L
from nbnn import ops
from tests.api.samples import assert_same, assert_same_run, blobs, classifier, linear, stateful_classifier, weight_of

X, Y = blobs()


def gan():
    generator = nbnn.Sequential([nbnn.Input((2,)), L.Dense(8, "tanh"), L.Dense(4)], seed=1)
    return nbnn.group(generator=generator, critic=stateful_classifier())


def gan_step(step, real):
    generator, critic = step["generator"], step["critic"]
    fake = generator(step.random_normal((real.shape[0], 2)))
    critic_loss = step.minimize(ops.softplus(critic(fake)) + ops.softplus(-critic(real)), critic)
    step.minimize(ops.softplus(-critic(fake)), generator)
    step.show("points", fake[:, :2])
    return {"critic_loss": critic_loss, "number": step.number}


def gan_run(**settings):
    optimizer = {
        "generator": Adam(0.01, use_ema=True, ema_momentum=0.5, global_clipnorm=0.1),
        "critic": Adam(nbnn.schedules.Cosine(0.04, 30), gradient_accumulation_steps=2),
    }
    usual = {"optimizer": optimizer, "steps": 12, "batch_size": 16, "validation_split": 0.2}
    return gan().fit(X, train_step=gan_step, **usual | settings)


def test_it_rewinds_forks_resumes_and_repeats_to_the_same_bits(tmp_path):
    changes = {7: {"learning_rate": 0.005}}
    whole, run = gan_run(changes=changes).wait(), gan_run(changes=changes).wait()

    assert list(whole.history) == ["loss", "critic_loss", "number", "val_loss", "val_critic_loss", "val_number"]
    assert_array_equal(whole.history["val_number"], [3, 6, 9, 12])
    assert_same_run(run.fork(5).wait(), whole)
    assert_same_run(run.rewind(4).wait(), whole)
    exec(whole.to_code(), names := {"model": gan(), "x": X, "y": None, "gan_step": gan_step})
    assert_same_run(names["run"], whole)

    run.rewind(5).save(tmp_path / "gan")
    run.stop()
    with pytest.raises(ValueError, match="Give train_step= again"):
        nbnn.resume(tmp_path / "gan", X)
    with pytest.raises(nbnn.ShapeError, match=r'^The step calls "generator" on \(16, 4\)'):
        nbnn.resume(tmp_path / "gan", X, train_step=lambda step, x: step.minimize(step["generator"](x)))
    assert_same_run(nbnn.resume(tmp_path / "gan", X, train_step=gan_step), whole)


def test_samples_have_the_latest_weights_and_always_the_same_noise():
    run = gan_run().wait()
    last = run.samples()

    assert (last.step, last["points"].shape) == (12, (10, 2))
    assert_same(run.samples(), last)
    assert not np.array_equal(run.rewind(6).samples()["points"], last["points"])
    assert_same(run.wait().samples(), last)
    health = run.inspect().layers
    assert health[run.model["dense1"]].gradient_size > 0
    assert health[run.model["dense4"]].gradient_size > 0
    assert run.report() is None


def descent(step, x):
    step.minimize(step["a"](x) + step["b"](x))


def test_the_rates_of_several_optimizers_change_in_proportion():
    both = nbnn.group(a=linear(0), b=linear(0))
    run = both.fit(
        [1], train_step=descent, optimizer={"a": SGD(1), "b": SGD(10)}, epochs=2, changes={1: {"learning_rate": 2}}
    )

    assert [each.item() for each in both.get_params().values()] == [-3, -30]
    assert run.learning_rate == 2
    fork = run.fork(1, learning_rate=4)
    assert [each.item() for each in fork.model.get_params().values()] == [-5, -50]
    assert "b.learning_rate" in repr(nbnn.compare(run, fork))


def test_the_usual_step_written_by_hand_is_that_of_fit():
    def usual(step, x, y):
        step.minimize(ops.sparse_categorical_crossentropy(y, step.model(x), from_logits=True))

    settings = {"epochs": 2, "seed": 0, "validation_split": 0.2, "optimizer": SGD(0.1, use_ema=True)}
    own = stateful_classifier().fit(X, Y, train_step=usual, **settings)
    built_in = stateful_classifier().fit(X, Y, loss="cross_entropy", **settings)

    assert_allclose(own.history["val_loss"], built_in.history["val_loss"], rtol=1e-5)
    for ours, theirs in zip(own.model.get_params().values(), built_in.model.get_params().values(), strict=True):
        assert_allclose(ours, theirs, atol=1e-6)


def test_the_data_keeps_its_nesting_and_may_come_from_a_source():
    def nested(step, x, y, weight):
        step.minimize(
            step.model(L.Flatten()(x["a"][:, None, None] - x["b"][:, None, None])) * (y[0] * y[1] * weight)[:, None]
        )

    def plain(step, x, y):
        return {"loss": step.minimize(step.model(x) * y), "number": step.number}

    x, model = {"a": np.array([1, 3], np.uint8), "b": np.array([5, 5], np.uint8)}, linear(0)
    model.fit(x, [np.ones(2), np.full(2, 2)], sample_weight=[1, 1], train_step=nested, optimizer=SGD(1))
    assert weight_of(model) == 6

    def batches():
        return iter([(np.ones((size, 1)), np.ones((size, 1))) for size in (2, 3)])

    run = model.fit(batches, train_step=plain, optimizer=SGD(1), epochs=2, validation_data=batches)
    assert_array_equal(run.history["val_number"], [2, 4])
    assert_array_equal(run.history["val_loss"], [4, 2])


def test_text_labels_get_the_numbers_that_the_teacher_has_for_them():
    teacher = classifier(1)
    teacher.classes = ["cat", "ant", "bee"]

    def train_step(step, x, y):
        step.minimize(step["student"](x))
        return {"label": y}

    batches = [(X[:2], np.array(["bee", "bee"])), (X[:2], np.array(["cat", "ant"]))]
    run = nbnn.group(student=classifier(), teacher=teacher).fit(batches, train_step=train_step)

    assert run.history["label"] == [1.25]


def test_a_sweep_takes_a_step_with_several_optimizers():
    def build(start):
        return nbnn.group(a=linear(start), b=linear(0))

    sweep = nbnn.sweep(
        build, {"start": [3, 1]}, X[:, :1], train_step=descent, optimizer={"a": "sgd", "b": "adam"}, validation_data=[1]
    )

    assert sweep.best_trial.settings == {"start": 1}


def test_a_step_calls_single_layers_and_gives_each_its_own_optimizer():
    def by_layer(step, x, y):
        scores = step["scores"](step["dense1"](x))
        step.minimize(ops.sparse_categorical_crossentropy(y, scores, from_logits=True))

    own = classifier().fit(X, Y, train_step=by_layer, optimizer={"dense1": SGD(0.1), "scores": SGD(0.3)}, seed=0)
    usual = classifier().fit(X, Y, loss="cross_entropy", optimizer=SGD(0.1, rate_factors={"scores": 3}), seed=0)

    assert_allclose(own.model.predict(X), usual.model.predict(X), atol=1e-5)


def test_a_step_keeps_the_variables_that_it_had_when_fit_was_called():
    factor, model = 1, linear(0)
    run = model.fit([1], train_step=lambda step, x: step.minimize(step.model(x) * factor), optimizer=SGD(1), epochs=2)
    factor = 100

    assert weight_of(run.wait().fork(1).model) == -2


def test_a_group_shares_the_weights_of_models_with_equal_names_and_is_saved_whole(tmp_path):
    first, second = classifier(0), classifier(1)
    second.given_name = "mine"
    both = nbnn.group(student=first, teacher=second)
    both.save(tmp_path / "both.nbnn")

    loaded = nbnn.load(tmp_path / "both.nbnn")

    assert second.name == "mine"
    assert_array_equal(loaded["student"].predict(X), classifier(0).predict(X))
    assert_array_equal(loaded["teacher"].predict(X), second.predict(X))


def test_imported_models_may_have_the_same_names_for_their_weights(tmp_path):
    modules = {name: torch.nn.Sequential(torch.nn.Linear(4, 3)) for name in ("student", "teacher")}
    both = nbnn.group(**{name: nbnn.from_torch(each, X[:2]) for name, each in modules.items()})

    def imitate(step, x):
        step.minimize((step["student"](x) - step["teacher"](x)) ** 2, step["student"])

    (run := both.fit(X, train_step=imitate, epochs=2)).save(tmp_path / "run")

    assert_same_run(nbnn.resume(tmp_path / "run", X, train_step=imitate), run)
    assert list(both.get_params()) == list(both.state_dict()) == list(torch.nn.ModuleDict(modules).state_dict())
    assert list(both["student"].state_dict()) == ["0.weight", "0.bias"]


def stale(step, x, y):
    loss = step.model(x)
    step.minimize(loss)
    step.minimize(loss)


OUTSIDE = classifier()


@pytest.mark.parametrize(
    ("train_step", "settings", "message"),
    [
        (lambda step, x, y: step.model(x), {}, "does not update any weights"),
        (lambda step, x, y: step.minimize(step.model(x)) if step.number % 5 == 0 else 0, {}, "every=5"),
        (lambda step, x, y: step.minimize(step.model(x)[:, :1] - y), {}, "pairs every row with every other"),
        (lambda step, x, y: step.minimize(step.model(x)), {"y": Y.astype(str)}, "need a model with classes"),
        (None, {"loss": "mse", "optimizer": {"scores": "sgd"}}, "Several optimizers need a train_step"),
        (stale, {}, "after that model's last update"),
        (lambda step, x, y: step.minimize(ops.argmax(step.model(x))), {}, "No gradient gets"),
        (lambda step, x, y: step.minimize(OUTSIDE(x)), {}, r'step\["name"\]'),
        (lambda step, x, y: step.minimize(L.Dense(2)(step.model(x))), {}, "cannot use Dense"),
        (lambda step, x, y: step.minimize(step.model(x), OUTSIDE), {}, "a fork or a resumed run trains a copy"),
        (lambda step, x, y: step.minimize(step.model(x) * np.random.default_rng().random()), {}, "step.random_normal"),
        (lambda step, x, y: step.minimize(step.gradients(step.model(x), x[:, :2])), {}, "does not depend on"),
        (lambda step, x, y: step.minimize(step.model(x[:, :2])), {}, r"calls .* on \(32, 2\), but that was built for"),
        (lambda step, x, y: {"val_loss": step.minimize(step.model(x))}, {}, "its own use for the name"),
        (lambda step, x, y: step.minimize(step.model(x)), {"optimizer": {"scores": "sgd"}}, 'updates "dense1_weight"'),
        (lambda step, x, y: step.minimize(step.model(x)), {"loss": "mse"}, "leave loss= out"),
        (lambda step, x, y: step.minimize(step.model(x)), {"x": pd.DataFrame(X)}, "model.encode"),
        (lambda step, x, y: step.minimize(step.model(x)), {"x": X * np.nan}, "Row 0 of the x"),
        (lambda step, x, y: step.minimize(step.model(x)), {"y": Y[:7]}, "50 rows in the x, but 7 in the y"),
        (lambda step, x, y: step.minimize(step.model(x)), {"validation_data": ([X, X], Y)}, "validation data must be"),
        (lambda step, x, y: step.minimize(step.model(x) * ops.one_hot(y, 3)), {"y": Y + 1}, "Row 2 of the y has 3"),
    ],
)
def test_a_mistake_shows_in_fit(train_step, settings, message):
    with pytest.raises((nbnn.NbnnError, TypeError, ValueError), match=message):
        classifier().fit(**{"x": X, "y": Y} | settings, train_step=train_step)


def test_a_layer_that_has_not_been_adapted_is_refused():
    model = nbnn.Sequential([nbnn.Input((4,)), L.Normalization(), L.Dense(1)])

    with pytest.raises(nbnn.TrainingError, match=r"Call its adapt\(x\) first"):
        model.fit(X, train_step=lambda step, x: step.minimize(step.model(x)))


def test_a_model_with_keras_train_step_is_told_the_way():
    class Custom(nbnn.Sequential):
        def train_step(self, data):
            pass

    with pytest.raises(nbnn.NbnnError, match=r"fit\(x, y, train_step=\.\.\.\)"):
        Custom()

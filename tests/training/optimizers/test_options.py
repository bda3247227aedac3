"""The options that all optimizers share, against Keras, and under rewind, fork, resume and `to_code`."""

import numpy as np
import pytest
import torch
from nbnn.optimizers import SGD, Adam, AdamW
from numpy.testing import assert_allclose, assert_array_equal

import nbnn
from nbnn import layers as L
from tests.api.samples import assert_same, assert_same_run, blobs, full_run, stateful_classifier, walk, weight_of

X, Y = (np.random.default_rng(columns).normal(size=(14, columns)).astype(np.float32) for columns in (3, 2))
IN_ORDER = {"batch_size": 4, "shuffle": False, "epochs": 3}


def model(device="cpu"):
    body = nbnn.Sequential([nbnn.Input((3,)), L.Dense(4, "tanh", name="first"), L.Dense(4, name="second")], name="body")
    return nbnn.Sequential([nbnn.Input((3,)), body, L.Dense(2, name="head")], seed=0, device=device)


def trained(optimizer, device="cpu"):
    return model(device).fit(X, Y, loss="mse", optimizer=optimizer, **IN_ORDER).wait().model


def assert_weights(ours, expected):
    for (name, value), theirs in zip(ours.get_params().items(), expected, strict=True):
        assert_allclose(value, theirs, atol=2e-5, err_msg=name)


def in_keras(keras, optimizer):
    dense = keras.layers.Dense
    theirs = keras.Sequential([keras.Input((3,)), dense(4, "tanh"), dense(4), dense(2)])
    theirs.set_weights([each.T for each in model().get_params().values()])
    theirs.compile(optimizer, "mse")
    theirs.fit(X, Y, verbose=0, **IN_ORDER)
    return [each.T for each in theirs.get_weights()]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("SGD", {"clipnorm": 0.3}),
        ("SGD", {"global_clipnorm": 0.8, "momentum": 0.5}),
        ("Adam", {"gradient_accumulation_steps": 5, "epsilon": 1e-7}),
        ("SGD", {"gradient_accumulation_steps": 2, "clipvalue": 0.1}),
        ("Adam", {"use_ema": True, "ema_momentum": 0.8, "epsilon": 1e-7}),
        ("SGD", {"use_ema": True, "ema_momentum": 0.7, "ema_overwrite_frequency": 5}),
        ("SGD", {"use_ema": True, "ema_momentum": 0.7, "gradient_accumulation_steps": 3, "global_clipnorm": 0.5}),
    ],
)
def test_an_option_trains_as_in_keras(keras, kind, options):
    ours = trained(getattr(nbnn.optimizers, kind)(0.05, **options))

    assert_weights(ours, in_keras(keras, getattr(keras.optimizers, kind)(0.05, **options)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("names", [["bias"], ["kernel", "gamma"]])
def test_parameters_are_excluded_from_weight_decay_as_in_keras(keras, names):
    ours, theirs = (kind(0.05, weight_decay=0.5, epsilon=1e-7) for kind in (AdamW, keras.optimizers.AdamW))
    for each in (ours, theirs):
        each.exclude_from_weight_decay(var_names=names)

    assert_weights(trained(ours), in_keras(keras, theirs))


def test_rates_by_layer_and_a_global_norm_are_pytorchs_groups_and_clipping(device_name):
    weights = [torch.tensor(each, requires_grad=True) for each in model().get_params().values()]
    groups = [
        {"params": [each], "lr": 0.2 * factor} for each, factor in zip(weights, [0.1, 0, 2, 2, 1, 1], strict=True)
    ]
    optimizer = torch.optim.SGD(groups)
    for start in [0, 4, 8, 12] * 3:
        x, y = (torch.tensor(each[start : start + 4]) for each in (X, Y))
        hidden = torch.tanh(x @ weights[0].T + weights[1]) @ weights[2].T + weights[3]
        optimizer.zero_grad()
        torch.mean((hidden @ weights[4].T + weights[5] - y) ** 2).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.5)
        optimizer.step()

    factors = {"first_bias": 0, "second": 2, "body": 0.1}
    ours = trained(SGD(0.2, rate_factors=factors, global_clipnorm=1.5), device_name)

    assert_weights(ours, [each.detach().numpy() for each in weights])


def test_the_parts_of_an_imported_module_go_by_their_paths():
    inner = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.LayerNorm(4))
    ours = nbnn.from_torch(torch.nn.Sequential(inner, torch.nn.Linear(4, 2)), X[:2])
    before, optimizer = ours.state_dict(), SGD(0.1, rate_factors={"0": 0, "0.1.bias": 1}, use_ema=True)

    ours.fit(X, Y, loss="mse", optimizer=optimizer)

    changed = [name for name, each in ours.state_dict().items() if not torch.equal(each, before[name])]
    assert changed == ["0.1.bias", "1.weight", "1.bias"]


def test_the_limit_of_a_norm_is_on_the_rescaled_gradient():
    assert weight_of(walk(optimizer=SGD(1, rescale_grad=10, clipnorm=2), epochs=1).model) == pytest.approx(6)


def test_an_average_leaves_training_as_it_is_and_is_what_gets_validated():
    plain, averaged = (full_run(optimizer=Adam(0.05, use_ema=each), epochs=4) for each in (False, True))

    assert_array_equal(averaged.history["step_loss"], plain.history["step_loss"])
    x, y = (each[averaged.split.validation_rows] for each in blobs())
    assert averaged.history["val_loss"][-1] == pytest.approx(averaged.model.evaluate(x, y)["loss"], rel=1e-5)
    assert averaged.history["val_loss"][-1] != plain.history["val_loss"][-1]
    sizes = [[each.gradient_size for each in run.inspect().layers.values()] for run in (plain, averaged)]
    assert sizes[0] == sizes[1]


def test_under_an_average_training_goes_on_from_weights_that_were_set():
    run = walk(optimizer=SGD(1, use_ema=True, ema_momentum=0.5), epochs=2).wait()
    assert weight_of(run.model) == 6.5

    run.model.set_params({"line_weight": [[20]]})

    assert weight_of(run.extend(1).model) == 19.5


def with_all_options():
    options = {"global_clipnorm": 0.5, "gradient_accumulation_steps": 4, "use_ema": True, "ema_momentum": 0.8}
    optimizer = AdamW(nbnn.schedules.OneCycle(0.05, 30), weight_decay=0.1, rate_factors={"dense1": 0.5}, **options)
    optimizer.exclude_from_weight_decay(var_names=["bias", "^bn"])
    return optimizer


def test_all_options_rewind_fork_extend_and_repeat_to_the_same_bits():
    optimizer = with_all_options()
    run, whole = full_run(optimizer=optimizer), full_run(optimizer=optimizer).wait()
    optimizer.exclude_from_weight_decay(var_names=["weight"])

    assert_same_run(run.wait().fork(10).wait(), whole)
    assert_same_run(run.rewind(7).wait(), whole)
    assert_same_run(full_run(optimizer=with_all_options(), steps=9).wait().extend(steps=21), whole)
    names = dict(zip("xy", blobs(), strict=True), model=stateful_classifier())
    exec(whole.to_code(), names)
    assert_same_run(names["run"], whole)


def test_a_module_clips_and_accumulates_as_fit_does():
    optimizer = SGD(0.1, global_clipnorm=0.5, gradient_accumulation_steps=2, rate_factors={"head": 3})
    module = nbnn.Module(ours := model(), (None, 3), (None, 2), loss="mse")
    module.init_optimizer(optimizer)
    for start in [0, 4, 8, 12] * 3:
        module.forward(X[start : start + 4], Y[start : start + 4])
        module.backward()
        module.update()

    assert_weights(ours, trained(optimizer).get_params().values())
    with pytest.raises(ValueError, match="use_ema is for fit"):
        module.init_optimizer(SGD(use_ema=True))


@pytest.mark.parametrize(("steps", "share"), [(50, 0.3), (7, 0.5), (10, 0.05)])
def test_one_cycle_is_pytorchs(steps, share):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    theirs = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, steps, pct_start=share, cycle_momentum=False)
    ours = nbnn.schedules.OneCycle(0.1, steps, share)

    for done in range(steps):
        assert ours(done) == pytest.approx(theirs.get_last_lr()[0], rel=1e-5)
        optimizer.step()
        theirs.step()
    assert ours(steps + 5) == ours(steps - 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clipnorm": 1, "clipvalue": 1}, "clipvalue or clipnorm, not both"),
        ({"global_clipnorm": 0}, "would zero every gradient"),
        ({"gradient_accumulation_steps": 1.5}, "must be an integer"),
        ({"ema_momentum": 1}, "below 1"),
        ({"rate_factors": {"head": -1}}, 'factor of "head"'),
        ({"rate_factors": {"haed": 1}}, "names 'haed'.*body, first, second, head"),
        ({"no_weight_decay": ["norm"]}, "would exclude nothing.*first_weight"),
        ({"no_weight_decay": ["*bias"]}, "no regular expression"),
    ],
)
def test_a_wrong_option_is_refused_before_the_run(options, message):
    untouched = model()

    with pytest.raises(ValueError, match=message):
        untouched.fit(X, Y, loss="mse", optimizer=Adam(**options))

    assert_same(untouched.get_params(), model().get_params())


def test_excluding_embeddings_from_decay_spares_those_of_a_table_encoder():
    table = [{"town": town} for town in "abac"]
    net = nbnn.Sequential([L.TableEncoder(table, types={"town": "embedding"}), L.Dense(1)], device="reference")
    before, optimizer = net.get_params(), SGD(0.5, weight_decay=0.5, no_weight_decay=["bias", "embeddings"])

    after = net.fit(table, net.predict(table), loss="mse", optimizer=optimizer, steps=1).model.get_params()

    assert_allclose(after["table_encoder1_embedding0"], before["table_encoder1_embedding0"], atol=1e-7)
    assert_allclose(after["dense1_weight"], before["dense1_weight"] * 0.75, atol=1e-7)

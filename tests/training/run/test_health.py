"""Samples of a run's health."""

import numpy as np
import pytest
import torch

from nbnn import Input, Sequential, TrainingError, optimizers
from nbnn import layers as L
from nbnn.training.run.health_watch import Pacer
from nbnn.training.step.health import Probe
from tests.api.samples import ENDLESS, Gate, assert_same, blobs, classifier, fit, linear, stateful_classifier, until

X, Y = blobs()


def test_sampling_changes_no_bit():
    plain, watched, samples = stateful_classifier(), stateful_classifier(), []
    expected = fit(plain, epochs=6)
    run = fit(watched, epochs=6, callbacks=[lambda run: samples.append(run.inspect())])
    run.watch()
    run.inspect()

    assert_same(run.history, expected.history)
    assert_same(watched.get_params(), plain.get_params())
    assert [each.step for each in samples] == [4, 8, 12, 16, 20, 24]


def test_the_measures_agree_with_pytorch(device_name):
    model = Sequential([Input((4,)), L.Dense(8, "relu"), L.Dense(3)], seed=0, device=device_name)
    model.set_params({"dense1_bias": [-100, -100, 1, 1, 1, 1, 1, 1]}, partial=True)
    run = fit(model, optimizer=optimizers.SGD(0.01), batch_size=50, steps=2).wait()

    health = run.inspect()

    w1, b1, w2, b2 = (torch.tensor(each, requires_grad=True) for each in model.get_params().values())
    hidden = torch.relu(torch.tensor(X) @ w1.T + b1)
    torch.nn.functional.cross_entropy(hidden @ w2.T + b2, torch.tensor(Y)).backward()
    slope, weights = (torch.cat([w.ravel(), b]).detach() for w, b in ((w1.grad, b1.grad), (w1, b1)))
    found = health.layers[model["dense1"]]
    assert (health.step, run.health(), found.low, found.dead_share, found.flag) == (2, health, 0, 0.25, None)
    assert found.high == pytest.approx(hidden.max().item(), rel=1e-5)
    assert found.gradient_size == pytest.approx(slope.square().mean().sqrt().item(), rel=1e-4)
    assert found.update_ratio == pytest.approx((0.01 * slope.norm() / weights.norm()).item(), rel=1e-3)


def flags(model, **settings):
    layers = fit(model, steps=1, optimizer=optimizers.SGD(1e-30), **settings).wait().inspect().layers
    return {layer.name: each.flag for layer, each in layers.items() if each.flag}


def test_vanishing_and_dead_layers_are_flagged_and_healthy_ones_are_not():
    deep = Sequential(
        [Input((4,)), *(L.Dense(4, "sigmoid") for _ in range(12)), L.Dense(3)], seed=0, device="reference"
    )
    found = flags(deep)
    assert (found["dense1"], found.get("dense13")) == ("vanishing", None)

    dead = Sequential([Input((4,)), L.Dense(4, "relu"), L.Dense(3)], seed=0, device="reference")
    dead.set_params({"dense1_bias": np.full(4, -100)}, partial=True)
    assert flags(dead)["dense1"] == "dead"
    assert flags(classifier(device="reference")) == {}


def test_a_run_that_diverged_shows_where():
    model = linear(1.0)
    run = model.fit(np.full((4, 1), 10.0), np.zeros(4), loss="mse", optimizer=optimizers.SGD(1), steps=100)
    with pytest.raises(TrainingError):
        run.wait()
    found = run.inspect().layers[model["line"]]
    assert (found.flag, found.update_ratio) == ("exploding", None)


def test_samples_come_until_the_last_watcher_has_left():
    run = fit(classifier(), epochs=ENDLESS)
    until(lambda: run.step)
    assert run.health() is None
    first, second = run.watch(), run.watch()
    first()
    first()
    until(run.health)
    second()
    run.stop()
    run.join()

    last = run.health()
    run._watch._pacer.due = 0
    assert run.extend(steps=5).wait().health() is last


@pytest.mark.parametrize("sampling", [0.0001, 0.01, 1.0])
def test_the_pace_keeps_samples_and_their_compile_within_a_small_share(sampling):
    pacer, compiling = Pacer(), 2.0
    pacer.note(compiling + sampling, sampling, compiling)
    spent = compiling + sampling
    while pacer.due < 200:
        spent += sampling
        pacer.note(pacer.due + sampling, sampling, 0)
    assert spent / pacer.due < 0.025


def test_the_run_goes_on_while_the_first_sample_compiles(monkeypatch):
    run, gate, open_probe = fit(classifier(device="reference"), epochs=ENDLESS), Gate(), Probe.open
    until(lambda: run.step > 8)
    monkeypatch.setattr(Probe, "open", lambda *arguments: (gate(run), open_probe(*arguments)))
    run.watch()
    until(gate.reached.is_set)

    step = run.step
    until(lambda: run.step > step)
    gate.opened.set()

    until(run.health)
    assert run.health().step > step


def test_the_update_ratio_of_a_fork_counts_from_its_new_optimizer():
    settings = {"x": [1], "y": [0], "loss": "mse", "steps": 50}
    parent = linear(4, "reference").fit(**settings, optimizer=optimizers.SGD(0)).wait()
    fork = parent.fork(optimizer=optimizers.Adam(0.01), steps=1).wait()

    # Under a steady gradient, Adam moves a weight by the rate.
    assert fork.inspect().layers[fork.model["line"]].update_ratio == pytest.approx(0.01 / 3.99, rel=1e-3)

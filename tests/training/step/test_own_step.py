"""A run plays any step: here one with two optimizers, clipping, and state and measures of its own."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from nbnn.optimizers import SGD, Adam
from numpy.testing import assert_allclose

import nbnn
from nbnn import layers as L
from nbnn import ops
from nbnn.api.fit_setup import prepare
from nbnn.formats.native.nbnn_file import keys_of, parameters_by_key
from nbnn.formats.native.run_file import read_run
from nbnn.graph.program import Assignment
from nbnn.runtime.store import assign_values
from nbnn.training.optimizers.updates import Update
from nbnn.training.run import autosave, stored_run
from nbnn.training.run.callbacks import Callbacks
from nbnn.training.run.changes import checked_plan
from nbnn.training.run.prepared_run import Past, PreparedRun
from nbnn.training.slots import Slot
from nbnn.training.step.fit_step import FitStep, gradients_of
from nbnn.training.step.step import Step
from tests.api.samples import assert_same, assert_same_run

X, Y = (np.random.default_rng(columns).normal(size=(12, columns)).astype(np.float32) for columns in (3, 2))
LIMIT, TOTAL = 0.25, Slot("total")
CHANGES = {3: {"head_rate": 0.02}, 5: {"body_rate": 0.3}}


def clipped(gradients):
    norm = ops.sqrt(sum((each * each).sum() for each in gradients.values()))
    return {parameter: each * ops.minimum(LIMIT / norm, 1.0) for parameter, each in gradients.items()}


BODY, HEAD = Update(SGD(momentum=0.5), hook=clipped, name="body"), Update(Adam(epsilon=1e-12), name="head")


class LossAndTotal:
    names, width = ["loss", "total"], 2

    def whole_columns(self, training):
        return []

    def summary(self, means):
        return means


@dataclass(frozen=True, eq=False)
class TwoOptimizers(Step):
    """It also measures the sum of the losses before it."""

    measures = LossAndTotal()
    hyperparameters = {"body_rate": 0.1, "head_rate": 0.05}  # noqa: RUF012

    @property
    def slots(self):
        return [*BODY.slots(self.learned[:2]), TOTAL, *HEAD.slots(self.learned[2:])]

    def __call__(self, batch, state):
        loss, total = self.objective(batch)[0].mean(), state.variables[TOTAL]
        slopes, assignments = (
            gradients_of(loss, {each: each.node for each in self.learned}),
            [Assignment(total, total + loss)],
        )
        for update, parameters in ((BODY, self.learned[:2]), (HEAD, self.learned[2:])):
            rate = state.hyperparameters[f"{update.name}_rate"]
            assignments += update({each: slopes[each] for each in parameters}, state.variables, state.done, rate)
        return assignments, [loss, total]


def model(device="cpu"):
    layers = [nbnn.Input((3,)), L.Dense(4, "tanh", name="body"), L.Dense(2, name="head")]
    return nbnn.Sequential(layers, seed=0, device=device)


def prepared(model, make_step, changes=None):
    given = {"x": X, "y": Y, "loss": "mse", "batch_size": 6, "shuffle": False, "steps": 8, "seed": 0}
    usual = prepare(model, nbnn.Model.fit.__kwdefaults__ | given)
    recipe = replace(usual.recipe, step=make_step(usual.recipe.objective))
    plan = checked_plan(changes, recipe.step.hyperparameters, 0, 8)
    return PreparedRun.of("own", recipe, Past.empty(recipe, usual.past.record.timetable, plan), Callbacks())


def played(model, make_step=TwoOptimizers, changes=CHANGES):
    return nbnn.Run(model, prepared(model, make_step, changes)).launch().wait()


def in_pytorch(make_optimizers, clips, changes):
    weights = {name: torch.tensor(value, requires_grad=True) for name, value in model().get_params().items()}
    listed, losses = list(weights.values()), []
    optimizers = make_optimizers(listed)
    for step in range(8):
        for name, rate in changes.get(step, {}).items():
            optimizers[name].param_groups[0]["lr"] = rate
        x, y = (torch.tensor(each[step % 2 * 6 :][:6]) for each in (X, Y))
        loss = torch.mean((torch.tanh(x @ listed[0].T + listed[1]) @ listed[2].T + listed[3] - y) ** 2)
        loss.backward()
        assert torch.nn.utils.clip_grad_norm_(listed[clips], LIMIT) > LIMIT or step
        for optimizer in optimizers.values():
            optimizer.step()
            optimizer.zero_grad()
        losses.append(loss.item())
    return {name: each.detach().numpy() for name, each in weights.items()}, np.array(losses)


def assert_weights(run, expected):
    for name, value in run.model.get_params().items():
        assert_allclose(value, expected[name], atol=2e-5, err_msg=name)


def test_a_step_with_two_optimizers_trains_as_in_pytorch(device_name):
    # PyTorch's momentum leaves the rate out of the velocity, which differs once the rate changes.
    changes = {3: CHANGES[3]}
    run = played(model(device_name), changes=changes)

    def optimizers(weights):
        return {
            "body_rate": torch.optim.SGD(weights[:2], 0.1, momentum=0.5),
            "head_rate": torch.optim.Adam(weights[2:], 0.05, eps=1e-12),
        }

    weights, losses = in_pytorch(optimizers, slice(2), changes)
    assert_weights(run, weights)
    assert_allclose(run.history["step_loss"], losses, rtol=1e-4)
    assert_allclose(run.history["total"], (np.cumsum(losses) - losses).reshape(4, 2).mean(1), rtol=1e-4)
    assert run.changes == [(3, {"head_rate": 0.02}, "Head rate 0.02")]


def test_the_step_of_fit_takes_a_hook_from_gradients_to_gradients():
    run = played(model(), lambda objective: FitStep(objective, Update(SGD(0.5), hook=clipped)), None)

    assert_weights(run, in_pytorch(lambda weights: {"only": torch.optim.SGD(weights, 0.5)}, slice(4), {})[0])


def test_its_run_rewinds_and_forks_to_the_same_bits():
    run, whole = played(model()), played(model())

    assert_same_run(run.fork(4).wait(), whole)
    assert_same_run(run.rewind(6).wait(), whole)
    assert set(run.inspect().layers) >= {run.model["body"], run.model["head"]}
    with pytest.raises(TypeError, match="no optimizer that a fork"):
        run.fork(4, learning_rate=0.1)


def test_its_state_is_saved_and_goes_on_from_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(nbnn.settings, "runs_folder", tmp_path)
    monkeypatch.setattr(autosave, "SECONDS_BETWEEN_SAVES", 0)
    stopped = played(model(), changes=CHANGES | {4: {"stop": True}})
    stopped.join()
    document, arrays = read_run(stopped.saved_to)
    again = model()
    fresh = prepared(again, TwoOptimizers)

    keys = stored_run.StateKeys(parameters_by_key(keys_of(again)), fresh.recipe)
    past = stored_run.read_past(document | {"plan": CHANGES.items()}, arrays, fresh.recipe, keys)
    assert past.record.step == 4
    assign_values(past.checkpoints[-1].values)
    resumed, whole = nbnn.Run(again, replace(fresh, past=past)).launch().wait(), played(model())

    assert_same(resumed.history, whole.history)
    assert_same(again.get_params(), whole.model.get_params())
    resumed.join()
    whole.join()

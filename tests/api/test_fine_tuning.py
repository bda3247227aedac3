import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_equal
from safetensors.torch import save_file

import nbnn
from nbnn import layers as L
from nbnn.graph.node import ancestry
from nbnn.training.step.programs import StepGraph
from tests.api.resnets import random_state, resnet, torch_features
from tests.support import assert_close

X = np.random.default_rng(0).normal(size=(8, 64, 64, 3)).astype(np.float32)
Y = np.arange(8) % 3


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    save_file(random_state(), path := tmp_path_factory.mktemp("weights") / "model.safetensors")
    return path


def with_new_head(path, way, device="reference"):
    whole = resnet(width=4)
    whole.load_params(path)
    base = nbnn.Model(whole.inputs, whole["features"].output)
    base.trainable = False
    head = L.Dense(3, name="head")
    if way == "nested":
        return nbnn.Sequential([base, head], seed=0, device=device)
    return nbnn.Model(base.inputs, head(base.output), seed=0, device=device)


def thaw(model, start):
    for layer in model.all_layers():
        if layer.name.startswith(start):
            layer.trainable = True


def changed(before, after):
    return {name for name in before if before[name].tobytes() != after[name].tobytes()}


def step(model, **settings):
    return model.fit(X, Y, loss="cross_entropy", batch_size=len(X), **settings).wait()


@pytest.mark.parametrize("way", ["extended", "nested"])
@pytest.mark.parametrize("thawed", ["head", "layer4"])
def test_frozen_layers_have_no_backward_work_and_no_optimizer_state(path, way, thawed, monkeypatch):
    steps, program_of = [], StepGraph.program

    def recorded(graph, batch):
        steps.append((graph, batch, program_of(graph, batch)))
        return steps[-1][-1]

    monkeypatch.setattr(StepGraph, "program", recorded)
    thaw(model := with_new_head(path, way), thawed)

    step(model)

    graph, batch, program = steps[0]
    named = {name: each.parameter for name, each in model.named_parameters().items()}
    live = {parameter for name, parameter in named.items() if name.startswith(("head", thawed))}
    assert {slot.parameter for slot in graph.slots} == {parameter for parameter in live if parameter.kind == "learned"}
    assert {each.target for each in program}.isdisjoint(each.node for each in named.values() if each not in live)
    # A gradient through a layer would read its weight, or a map inside it, a second time.
    forward = graph.forward(batch)
    ahead = set(ancestry([*forward.measures, *forward.updates.values()]))
    read_again = {x for node in ancestry(each.value for each in program) if node not in ahead for x in node.inputs}
    results = {call.layer: outputs[0] for call, outputs in forward.results}
    (boundary,) = model["head" if thawed == "head" else "layer4.0.conv1"].calls[0].inputs
    inside = {named["conv1_weight"].node}
    for node in ancestry([results[boundary.layer]])[:-1]:
        inside |= {node} if inside.intersection(node.inputs) else set()
    assert results[model["layer2.0.conv1"]] in inside
    assert read_again.isdisjoint(inside)
    assert read_again.isdisjoint(each.node for each in named.values() if each not in live)


@pytest.mark.parametrize(("way", "device"), [("extended", "cpu"), ("nested", "reference")])
def test_both_stages_follow_pytorch_and_frozen_layers_keep_their_bits(path, way, device):
    model, state = with_new_head(path, way, device), random_state()
    first = model.get_params()
    state |= {f"head.{role}": torch.tensor(first[f"head_{role}"]) for role in ("weight", "bias")}

    def torch_step(starts, rate):
        learned = [v.requires_grad_() for n, v in state.items() if n.startswith(starts) and n.endswith(("ght", "bias"))]
        features = torch_features(state, torch.tensor(X).permute(0, 3, 1, 2), training=starts)
        optimizer = torch.optim.SGD(learned, rate)
        optimizer.zero_grad()
        F.cross_entropy(F.linear(features, state["head.weight"], state["head.bias"]), torch.tensor(Y)).backward()
        optimizer.step()

    step(model, optimizer=nbnn.optimizers.SGD(0.01))
    torch_step(("head",), 0.01)
    assert changed(first, model.get_params()) == {"head_weight", "head_bias"}

    thaw(model, "layer4.1")
    step(model, optimizer=nbnn.optimizers.SGD(0.1))
    torch_step(("head", "layer4.1"), 0.1)

    last = model.get_params()
    assert changed(first, last) == {name for name in first if name.startswith(("head", "layer4.1"))}
    assert_close(last["head_weight"], state["head.weight"].detach())
    assert_close(last["layer4.1.conv1_weight"], state["layer4.1.conv1.weight"].detach())
    # The loaded statistics move by a tenth. Debiasing from the start would put the batch's in their place.
    assert_close(last["layer4.1.bn1_moving_mean"], state["layer4.1.bn1.running_mean"])


def test_loaded_statistics_still_count_after_saving_and_cloning(tmp_path):
    model = nbnn.Sequential([nbnn.Input((1,)), L.BatchNormalization(momentum=0.9, trainable=False), L.Dense(1)])
    model.set_params({"bn1_moving_mean": [10], "bn1_moving_var": [20]}, partial=True)
    model.save(tmp_path / "m.nbnn")

    for each in (model.clone(), nbnn.load(tmp_path / "m.nbnn")):
        each.device, each.trainable = "reference", True
        each.fit([-1, 1], [0, 0], loss="mse")

        assert_allclose([each.get_params()[f"bn1_moving_{name}"][0] for name in ("mean", "var")], [9, 18.1], 1e-6)


def test_a_tuned_model_is_saved_with_what_is_frozen(path, tmp_path):
    (model := with_new_head(path, "nested")).save(tmp_path / "tuned.nbnn")

    loaded = nbnn.load(tmp_path / "tuned.nbnn")

    assert_equal(loaded.get_params(), model.get_params())
    assert [parameter.shape for parameter in loaded.learned_parameters()] == [(3, 32), (3,)]

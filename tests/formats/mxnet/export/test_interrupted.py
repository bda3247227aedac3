"""An export that stops at any point leaves the old pair, the new pair, or no pair."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest

import nbnn
from nbnn import layers as L

X = np.array([[-1.0, 2.0]], np.float32)
OLD, NEW = np.maximum(X, 0), np.tanh(2 * X)


def model_of(activation, gain):
    model = nbnn.Sequential([nbnn.Input((2,)), L.Dense(2, activation, use_bias=False)], device="reference")
    model.set_params({"dense1_weight": gain * np.eye(2)})
    return model


def prediction(symbol, params):
    return nbnn.load(symbol, params, device="reference").predict(X) if symbol.exists() and params.exists() else None


def states_during(export, folder, monkeypatch):
    """Copies of the folder before each rename or removal: all that a kill could leave."""
    copies = []

    def copying(method):
        def changed(*args, **kwargs):
            copies.append(shutil.copytree(folder, folder.with_name(f"{folder.name}-{len(copies)}")))
            return method(*args, **kwargs)

        return changed

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(Path, name, copying(getattr(Path, name)))
        export(folder / "net")
    return copies


def holds_pair(folder, wanted, endings=("", ".nbnn-old")):
    pairs = itertools.product(endings, repeat=2)
    found = (prediction(folder / f"net-symbol.json{a}", folder / f"net-0000.params{b}") for a, b in pairs)
    return any(y is not None and np.allclose(y, wanted) for y in found)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "out").mkdir()
    model_of("relu", 1).export_mxnet(tmp_path / "out" / "net")
    return tmp_path / "out"


@pytest.mark.parametrize("epoch", [0, 1])
def test_no_state_has_a_mixed_pair_or_has_lost_the_old_one(epoch, folder, monkeypatch):
    def export(prefix):
        model_of("tanh", 2).export_mxnet(prefix, epoch)

    states = states_during(export, folder, monkeypatch)
    # A second export may be killed in what the first has left.
    for state in states[1:-2]:
        states += states_during(export, shutil.copytree(state, state.with_name(f"{state.name}-again")), monkeypatch)

    assert len(states) > 8
    for state in states:
        y = prediction(state / "net-symbol.json", state / f"net-{epoch:04d}.params")
        is_new = y is not None and np.allclose(y, NEW)
        assert y is None or is_new or np.allclose(y, OLD)
        assert is_new or holds_pair(state, OLD)
    assert not list(folder.glob("*old"))


def test_new_weights_for_the_same_graph_always_leave_a_pair(folder, monkeypatch):
    states = states_during(model_of("relu", 3).export_mxnet, folder, monkeypatch)

    assert [holds_pair(each, OLD, [""]) for each in states] == [True]
    assert holds_pair(folder, 3 * OLD, [""])


@pytest.mark.parametrize("failing", range(4))
def test_an_interrupt_puts_the_old_pair_back(failing, folder, monkeypatch):
    before, replace, turns = {each: each.read_bytes() for each in folder.iterdir()}, Path.replace, itertools.count()

    def interrupted(source, target):
        if next(turns) == failing:
            raise KeyboardInterrupt
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model_of("tanh", 2).export_mxnet(folder / "net")

    assert {each: each.read_bytes() for each in folder.iterdir()} == before

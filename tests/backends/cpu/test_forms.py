"""What is remembered by a kernel's form gives the program that a new process would make."""

import numpy as np
import pytest

from nbnn.backends.cpu import chain_assignment, schedule, winograd
from nbnn.backends.cpu.constant_weights import Prologue
from nbnn.backends.cpu.image import ImageWriter, to_bytes
from nbnn.backends.cpu.slices import in_slices
from nbnn.backends.cpu.target import Target
from nbnn.compiler import forms
from nbnn.compiler.digests import ProgramContent
from nbnn.compiler.narrowing import narrowed
from nbnn.compiler.plan import plan
from nbnn.compiler.precision import in_precision
from nbnn.graph import ops
from nbnn.graph.autodiff import gradients
from nbnn.graph.node import made_by, variable
from nbnn.graph.program import Assignment

EDITS = [
    {"scale": 0.25},
    {"width": 48},
    {"rows": 7},
    {"activation": ops.tanh},
    {"fill": 1.0},
    {"precision": "bfloat16"},
    {"lanes": 8},
    {"threads": 24},
    {"trains": False},
]


def image_of(
    blocks=2,
    rows=8,
    width=32,
    scale=0.5,
    fill=0.0,
    activation=ops.relu,
    precision="float32",
    lanes=16,
    threads=2,
    trains=True,
):
    """The tables of a program, which name each kernel by its digest."""
    x, weights = variable((rows, 16, 16, width)), [variable((3, 3, width, width)) for _ in range(blocks)]
    with made_by("a layer"):
        for weight in weights:
            x = activation(ops.conv(ops.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], fill), weight) * scale)
        results = gradients([(x, x)], weights) if trains else [x]
    program = in_precision([Assignment(variable(y.shape), y) for y in results], precision)
    target, steps = (
        Target("x86_64-unknown-linux-gnu", "haswell", lanes=lanes, registers=2 * lanes),
        narrowed(plan(program)),
    )
    prologue = Prologue.of_inference(steps, () if trains else weights)
    phases = in_slices(schedule.schedule(steps, target, prologue), target, threads)
    prepared = prologue.results(schedule.storages_in(phases))
    numbers = {node: number for number, node in enumerate(ProgramContent(program).variables)}
    return to_bytes([ImageWriter(phases, numbers, prepared, threads).image])


def afresh(monkeypatch, **settings):
    """With the passes called on the kernels themselves."""
    with monkeypatch.context() as patch:
        for module, name in ((forms, "rewritten_by_form"), (chain_assignment, "by_form")):
            patch.setattr(module, name, lambda function, *given: function(*given))
        return image_of(**settings)


@pytest.mark.parametrize("edit", EDITS, ids=lambda edit: next(iter(edit)))
def test_an_edit_gets_nothing_stale(edit, monkeypatch):
    before = image_of()

    after = image_of(**edit)

    assert after == afresh(monkeypatch, **edit)
    assert after != before
    assert image_of() == before


def test_another_threshold_gets_nothing_stale(monkeypatch):
    before = image_of()
    monkeypatch.setattr(winograd, "_LEAST_GAIN", np.inf)

    assert image_of() == afresh(monkeypatch) != before


def test_equal_blocks_are_rewritten_once(monkeypatch):
    rewritten, original = [], schedule._rewritten
    monkeypatch.setattr(schedule, "_rewritten", lambda *given: rewritten.append(given) or original(*given))
    image_of(blocks=4)
    assert rewritten
    rewritten.clear()

    image_of(blocks=12)

    assert not rewritten

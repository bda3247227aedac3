"""Each form of kernel is checked before its first use, and one that fails is done without."""

import numpy as np
import pytest

import nbnn
from benchmarks.workloads import dense
from nbnn.backends import selection
from nbnn.backends.cuda.card import Card, Form
from nbnn.backends.cuda.gpu import Gpu
from nbnn.backends.cuda.self_check import CheckedDevice, trial_card, trial_program
from nbnn.backends.reference import ReferenceDevice
from nbnn.errors import DeviceError
from tests.backends.cpu.test_cpu_device import after
from tests.backends.cuda import shim
from tests.backends.cuda.count_launches import launches
from tests.backends.cuda.mock_runtime import mocked_cupy
from tests.backends.cuda.test_host import counting
from tests.backends.cuda.test_schedule import recurrent
from tests.support import assert_close

# What a card might get wrong in one form alone: words of the source, and what they then stand for.
FAULTS = {
    Form.LANES: ("distance /= 2", "distance /= 4"),
    Form.TILES: ("spare ^ 1]", "spare]"),
    Form.LARGE_TILES: ("= sums[each][j]", "= sums[0][j]"),
    Form.BFLOAT16: (".x4.trans.", ".x4."),
    Form.TF32: ("{%8, %9}", "{%9, %8}"),
    Form.ATTENTION: ("(!__syncthreads_or", "(__syncthreads_or"),
    Form.TENSOR_ATTENTION: ("k / 2 * 8 + lane / 4", "k % 2 * 8 + lane / 4"),
    Form.ROW_SCATTERS: ("total += values[i]", "total = values[i]"),
    Form.SHARED_LAUNCHES: ("turn++", "turn += 2"),
}


@pytest.fixture
def checked(runtime):
    return CheckedDevice(Gpu(mocked_cupy()))


def break_form(monkeypatch, form):
    build = shim.build
    monkeypatch.setattr(shim, "build", lambda source, options: build(source.replace(*FAULTS[form]), options))


def test_a_sound_card_keeps_every_form(cuda):
    device = CheckedDevice(cuda._gpu)

    assert [form for form in Form if not device.allows(form)] == []
    assert "failed" not in device.description


@pytest.mark.parametrize("form", FAULTS)
def test_a_form_that_fails_is_named_and_its_work_is_done_in_another_way(checked, monkeypatch, form):
    break_form(monkeypatch, form)
    program = trial_program(form)

    assert not checked.allows(form)
    assert checked.description == f"CPU shim (not used, after a failed check: {form})"
    sources = "".join(x.source for launch in launches(program, checked._card) for x in (launch, *launch.routines))
    assert FAULTS[form][0] not in sources


def test_the_check_of_shared_launches_has_a_chain_a_loop_and_a_level_with_a_product():
    form = Form.SHARED_LAUNCHES
    found = launches(trial_program(form), trial_card(form, Card()))

    strands = [strand for launch in found for strand in launch.strands]
    assert any(x.loop for x in strands) and any(x.routines[1:] and not x.loop for x in strands)
    assert any(x.form == "product" for launch in found if launch.strands[1:] for x in launch.routines)


def test_the_plain_forms_alone_can_train(checked):
    checked.faults = dict.fromkeys(Form, "Wrong.")
    step = recurrent(mixes_rows=False)

    for got, want in zip(after(checked, 1, *step), after(ReferenceDevice(), 1, *step), strict=True):
        assert_close(got, want)


def test_graphs_that_the_driver_refuses_give_way_to_plain_launches(checked, runtime):
    runtime.on_call = lambda name: 801 * (name == "cuGraphAddChildGraphNode")

    assert after(checked, 30, *counting())[0] == 30
    assert checked.description.endswith("graph replay)") and not runtime.calls["cuGraphLaunch"]


def test_a_form_gives_way_whatever_its_libraries_raise(checked, monkeypatch):
    def missing(*arguments):
        raise RuntimeError('Function "cuGraphAddKernelNode_v2" not found')

    monkeypatch.setattr(checked._gpu.driver, "cuGraphAddKernelNode", missing)

    assert after(checked, 30, *counting())[0] == 30
    assert "not found" in checked.verdict(Form.GRAPHS)


def test_a_lack_of_memory_condemns_no_form(checked, runtime):
    runtime.capacity = 0
    with pytest.raises(DeviceError, match="out of memory"):
        checked.allows(Form.LANES)

    runtime.reset()

    assert checked.allows(Form.LANES)


def test_a_run_says_what_failed_and_checks_only_what_it_wants(checked, monkeypatch):
    break_form(monkeypatch, Form.TILES)
    monkeypatch.setattr(selection, "_open", lambda name: checked if name == "cuda" else ReferenceDevice())
    x = np.random.default_rng(0).standard_normal((16, 5), np.float32)

    def trained(device):
        model = nbnn.Model(given := nbnn.Input((5,)), dense(given, 9, 3), seed=0, device=device)
        return model.fit(x, np.arange(16) % 3, loss="cross_entropy", batch_size=8, steps=3)

    run = trained("cuda")

    assert_close(run.history["step_loss"], trained("reference").history["step_loss"])
    assert run.progress().device == "CPU shim (not used, after a failed check: tiled products)"
    assert not {Form.LARGE_TILES, Form.ROW_SCATTERS} & checked.faults.keys()

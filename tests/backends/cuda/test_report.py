"""The command that reports on a GPU, as far as it can be rehearsed."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from scripts import gpu_report
from tests.backends.cuda import shim
from tests.support import ROOT


def rehearsed(tmp_path, *arguments):
    shim.need_tools()
    report = tmp_path / "report.md"
    command = [sys.executable, ROOT / "scripts/gpu_report.py", "--rehearse", "--output", report, *arguments]
    return subprocess.run(command, cwd=tmp_path, capture_output=True).returncode, report.read_text()


@pytest.mark.wide
def test_a_rehearsal_says_that_it_is_one_and_needs_few_packages(tmp_path):
    status, report = rehearsed(tmp_path, "--only", "machine", "repeats")

    assert status == 0, report
    assert report.startswith("# REHEARSAL")
    assert all(
        words in report for words in ("llvmlite does not load", "CPU shim, which passed", "us a step", "6 passed")
    )


def test_a_python_that_lacks_packages_is_told_which(tmp_path):
    command = [sys.executable, "-S", ROOT / "scripts/gpu_report.py"]

    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert result.returncode == 1 and "lacks: CuPy, cuda-bindings, ml-dtypes, numpy" in result.stderr


def test_speeds_are_judged_against_the_fastest_peer_in_float32_and_shown_at_its_defaults_too(monkeypatch):
    monkeypatch.setattr(gpu_report, "TARGETS", {"mlp": (2, 5)})
    times = {("mlp", each): {"step": 6} for each in gpu_report.CONTENDERS}
    times["mlp", "nbnn float32"] = {"step": 1, "busy": 1, "busy from the start": 1}
    times["mlp", "jax loop float32"], times["mlp", "jax loop default"] = {"step": 3}, {"step": 0.5}

    verdict, lines = gpu_report.speed_tables(times)

    assert verdict == "passed" and "| mlp | 3.00 (2) | 6.00 (5) | 0.50 | 1.00 (0.9) | 1.00 (0.9) |" in lines
    assert gpu_report.speed_tables(times | {("mlp", "torch graph float32"): {"step": 1.9}})[0] == "MISSED"
    del times["mlp", "jax step default"]
    assert gpu_report.speed_tables(times)[0] == "INCOMPLETE"


def test_bfloat16_is_judged_against_the_fastest_peer(monkeypatch):
    monkeypatch.setattr(gpu_report, "BFLOAT16_TARGETS", {"minilm": 1})
    times = {("minilm", each): {"step": 2} for each in gpu_report.BFLOAT16_CONTENDERS}

    verdict, lines = gpu_report.bfloat16_table(times | {("minilm", "torch graph bfloat16"): {"step": 1}})

    assert verdict == "MISSED" and lines[-1].startswith("| minilm | 0.50 (1) |")
    assert gpu_report.bfloat16_table(times)[0] == "passed"
    del times["minilm", "nbnn bfloat16"]
    assert gpu_report.bfloat16_table(times)[0] == "INCOMPLETE"


def test_a_small_machine_times_its_first_workloads_in_heats_that_fit_and_names_the_rest(monkeypatch):
    heats, clock = [], [0]

    def measured(entries, deadline, notes):
        heats.append((entries, deadline - clock[0]))
        clock[0] = deadline
        return {}

    monkeypatch.setattr(gpu_report, "measured", measured)
    monkeypatch.setattr(gpu_report, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=5 * 2**30))
    monkeypatch.setenv("PATH", "")

    _, lines = gpu_report.race(100, ["mlp", "gru", "lenet", "resnet18"], ["ours", "theirs"], lambda times: ("", []))

    assert heats == [([(name, "ours"), (name, "theirs")], seconds) for name, seconds in [("mlp", 60), ("gru", 40)]]
    assert "--workloads lenet resnet18" in lines[1]


def test_a_part_that_runs_out_of_time_does_not_pass_and_the_next_one_starts(tmp_path):
    status, report = rehearsed(tmp_path, "--only", "repeats", "first", "--seconds", "0")

    assert (status, report.count("| INCOMPLETE |")) == (1, 2)

"""The command that reports on a GPU, as far as it can be rehearsed."""

import subprocess
import sys

from tests.backends.cuda import shim
from tests.support import ROOT


def rehearsed(tmp_path, *arguments):
    shim.need_tools()
    report = tmp_path / "report.md"
    command = [sys.executable, ROOT / "scripts/gpu_report.py", "--rehearse", "--output", report, *arguments]
    return subprocess.run(command, cwd=tmp_path, capture_output=True).returncode, report.read_text()


def test_a_rehearsal_says_that_it_is_one_and_needs_few_packages(tmp_path):
    status, report = rehearsed(tmp_path, "--only", "machine", "replay")

    assert status == 0, report
    assert report.startswith("# REHEARSAL")
    assert all(words in report for words in ("llvmlite does not load", "CPU shim, which passed", "3 passed"))


def test_a_part_that_runs_out_of_time_does_not_pass_and_the_next_one_starts(tmp_path):
    status, report = rehearsed(tmp_path, "--only", "replay", "first", "--seconds", "0")

    assert (status, report.count("| INCOMPLETE |")) == (1, 2)

import os
import shutil
import subprocess
import sys

import pytest

from scripts import start
from tests.support import ROOT

# It stands in for the environment's Python, and as JupyterLab it gets a Ctrl+C, which it answers slowly.
PYTHON = """#!/bin/sh
echo "$2"
if [ "$2" = jupyterlab ]; then
    trap '' INT
    kill -INT "$PPID"
    /bin/sleep 0.5
    echo "shut down"
fi
"""


@pytest.mark.skipif(os.name == "nt", reason="the stand-in is a shell script")
def test_an_sdist_starts_without_node_and_leaves_ctrl_c_to_jupyterlab(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    programs = tmp_path / ".venv/bin"
    programs.mkdir(parents=True)
    for path in (tmp_path / "PKG-INFO", programs / "pip"):
        path.touch()
    (programs / "python").touch(0o755)
    (programs / "python").write_text(PYTHON)

    command = [sys.executable, tmp_path / "scripts/start.py", "lab"]
    result = subprocess.run(command, env=os.environ | {"PATH": ""}, capture_output=True, text=True)

    assert (result.returncode, result.stdout, result.stderr) == (0, "pip\njupyterlab\nshut down\n", "")


@pytest.mark.parametrize(("given", "passed"), [([], ("-m", "not wide")), (["--all", "-q"], ("-q",))])
def test_the_quick_tests_run_unless_all_are_asked_for(given, passed, tmp_path, monkeypatch):
    calls = []
    (tmp_path / "pip").touch()
    monkeypatch.setattr(start, "PROGRAMS", tmp_path)
    monkeypatch.setattr(start, "python", lambda *arguments: calls.append(arguments))
    monkeypatch.setattr(start.shutil, "which", lambda name: name)
    monkeypatch.setattr(start.signal, "signal", lambda *_: None)
    monkeypatch.setattr(sys, "argv", ["start.py", "test", *given])

    start.main()

    assert calls[-1] == (*start.TASKS["test"][1], *passed)

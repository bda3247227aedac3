"""Installs this checkout into .venv, then opens the quickstart in JupyterLab or runs the tests."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")

# The extra that each task needs, and the module that it runs.
TASKS = {
    "lab": ("examples", ["jupyterlab", "examples/01_quickstart.ipynb"]),
    "test": ("test", ["pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal"]),
}


def python(*arguments: str) -> None:
    # As activating would, so that the kernel is this environment's too.
    environment = os.environ | {"PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"}
    if status := subprocess.run([PROGRAMS / "python", "-m", *arguments], cwd=ROOT, env=environment).returncode:
        sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other arguments go to JupyterLab or pytest.", allow_abbrev=False
    )
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--extra", action="append", default=[], help="install this extra too, such as cuda13")
    parser.add_argument("--all", action="store_true", help="run the tests that are marked wide too")
    chosen, rest = parser.parse_known_args()
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"nbnn needs Python 3.11 or later, but this is {sys.version.split()[0]}.")
    # An sdist, which has that file, comes with its widgets built.
    if not (ROOT / "PKG-INFO").exists() and not shutil.which("npm"):
        sys.exit("A checkout needs Node.js 20.19 or later to build its widgets, and npm was not found.")
    # An attempt that failed, as on Debian without python3-venv, leaves a folder without pip.
    if not any(PROGRAMS.glob("pip*")):
        venv.create(PROGRAMS.parent, with_pip=True, symlinks=os.name != "nt")
    # Ctrl+C reaches the child too, and JupyterLab asks before it stops. An exception here would kill it at once.
    signal.signal(signal.SIGINT, lambda *_: None)
    extra, command = TASKS[chosen.task]
    python("pip", "install", "--editable", f".[{','.join([extra, *chosen.extra])}]")
    quick = ["-m", "not wide"] if chosen.task == "test" and not chosen.all else []
    python(*command, *quick, *rest)


if __name__ == "__main__":
    main()

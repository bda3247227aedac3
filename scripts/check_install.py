"""Builds the last commit, checks what the packages hold, and runs the quickstart from clean installs in a browser.

It needs git, Node.js, Chromium and `pip install -e ".[release]"`, and takes a few minutes.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ("wheel", "sdist", "git")

_BUILT = ("nbnn/views/static/", "nbnn/labextension/")
_NEEDED = (
    "/licenses/LICENSE",
    "nbnn/py.typed",
    "nbnn/views/static/uplot-license",
    "nbnn/labextension/static/third-party-licenses.json",
    "share/jupyter/labextensions/nbnn-lab/package.json",
)


def run(*command: str | Path, cwd: Path, **variables: str) -> str:
    environment = os.environ | {"PYTHONPATH": ""} | variables
    result = subprocess.run(command, cwd=cwd, env=environment, stdout=subprocess.PIPE, text=True)
    if result.returncode:
        sys.exit(f"{result.stdout}\nThis failed: {' '.join(map(str, command))}")
    return result.stdout


def uv(*arguments: str | Path, cwd: Path, **variables: str) -> str:
    return run(sys.executable, "-m", "uv", "--quiet", *arguments, cwd=cwd, **variables)


def build(folder: Path) -> tuple[Path, Path]:
    """The wheel and the sdist, each straight from a fresh clone."""
    clone = folder / "clone"
    run("git", "clone", "--quiet", ROOT, clone, cwd=folder)
    tracked = set(run("git", "ls-files", cwd=clone).splitlines())
    (clone / "notes.txt").write_text("A stray file, which no package may take.")
    uv("build", "--wheel", "--sdist", "--out-dir", folder, cwd=clone)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    faults = [*wheel_faults(wheel, tracked, folder), *sdist_faults(sdist, tracked, folder)]
    if faults:
        sys.exit("\n".join(faults))
    return wheel, sdist


def wheel_faults(wheel: Path, tracked: set[str], folder: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    package = {name: content for name, content in files.items() if not name.startswith("nbnn-")}
    faults = [f"The wheel lacks {end}." for end in _NEEDED if not any(name.endswith(end) for name in files)]
    faults += _differences("wheel", set(package), {name for name in tracked if name.startswith("nbnn/")})
    return faults + _traces(files, folder)


def sdist_faults(sdist: Path, tracked: set[str], folder: Path) -> list[str]:
    with tarfile.open(sdist) as archive:
        files = {each.name.split("/", 1)[1]: archive.extractfile(each).read() for each in archive if each.isfile()}
    wanted = {name for name in tracked if not name.startswith(".ci/")} | {"PKG-INFO"}
    return _differences("sdist", set(files), wanted) + _traces(files, folder)


def _differences(kind: str, names: set[str], wanted: set[str]) -> list[str]:
    strays = [f"The {kind} holds the stray {name}." for name in sorted(names - wanted) if not name.startswith(_BUILT)]
    return strays + [f"The {kind} lacks {name}." for name in sorted(wanted - names)]


def _traces(files: dict[str, bytes], folder: Path) -> list[str]:
    """Of the machine that built them."""
    registry = run(shutil.which("npm") or "npm", "config", "get", "registry", cwd=folder).strip()
    traces = [folder.name, str(ROOT), f"{Path.home()}{os.sep}", registry]
    return [
        f"{name} holds {trace}." for name, content in files.items() for trace in traces if trace.encode() in content
    ]


def install(source: str, package: Path, folder: Path, base: str, lowest: bool) -> str:
    """Returns the new environment's Python."""
    prefix = folder / "environment"
    uv("venv", "--clear", "--seed", "--no-python-downloads", "--python", base, prefix, cwd=folder)
    programs = prefix / ("Scripts" if os.name == "nt" else "bin")
    python = str(shutil.which("python", path=programs))
    into = ["pip", "install", "--python", python]
    # Only what a requirements file names counts as direct, so the dependencies come first.
    dependencies = ["--requirements", folder / "clone/pyproject.toml", "--extra", "examples", "--only-binary", ":all:"]
    uv(*into, *dependencies, "--resolution", "lowest-direct" if lowest else "highest", cwd=folder)
    if source == "git":
        run(python, "-m", "pip", "install", "--quiet", f"git+{(folder / 'clone').as_uri()}", cwd=folder)
    else:
        uv(*into, "--no-cache", package, cwd=folder, PATH=str(programs))
    return python


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", action="append", choices=SOURCES, help="install from this (default: from each)")
    parser.add_argument("--python", default=sys.executable, help="the interpreter of the clean environments")
    parser.add_argument("--lowest", action="store_true", help="take the lowest declared version of each dependency")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="nbnn-install-") as name:
        folder = Path(name)
        wheel, sdist = build(folder)
        print(f"{wheel.name} and {sdist.name} hold what they should.", flush=True)
        for source in chosen.source or SOURCES:
            python = install(source, wheel if source == "wheel" else sdist, folder, chosen.python, chosen.lowest)
            run(
                sys.executable,
                "-m",
                "pytest",
                "-q",
                "tests/browser/installed.py",
                cwd=ROOT,
                NBNN_TEST_PYTHON=python,
                CI="1",
            )
            print(f"{source}: the quickstart runs on {run(python, '-V', cwd=folder)}", end="", flush=True)


if __name__ == "__main__":
    main()

"""An environment in which nbnn is installed from a wheel, as a user has it."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests.support import ROOT

BUILT_EXTENSION = ROOT / "nbnn/labextension/package.json"


def python_with_wheel(folder):
    """The wheel holds the front ends that the checkout last built. All other packages are this environment's."""
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    subprocess.run(build, cwd=ROOT, env=os.environ | {"SKIP_JUPYTER_BUILDER": "1"}, check=True, capture_output=True)
    prefix = folder / "venv"
    venv.create(prefix, symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", {"base": prefix})
    python = shutil.which("python", path=paths["scripts"])
    install = ["install", "--quiet", "--no-deps", "--no-index", "--no-compile", *folder.glob("*.whl")]
    subprocess.run([sys.executable, "-m", "pip", "--python", python, *install], check=True)
    Path(paths["purelib"], "others.pth").write_text(sysconfig.get_path("purelib"))
    for part in ("share/jupyter", "etc/jupyter"):
        _link_what_is_missing(Path(sys.prefix, part), prefix / part)
    return python


def _link_what_is_missing(source, target):
    for each in source.iterdir():
        if not (own := target / each.name).exists() and "nbnn" not in each.name:
            own.symlink_to(each)
        elif each.is_dir() and "nbnn" not in each.name:
            _link_what_is_missing(each, own)

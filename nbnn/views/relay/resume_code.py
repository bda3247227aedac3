"""The code that goes on with a run in the notebook's next kernel."""

import os
from pathlib import Path

from nbnn.api.run import Run
from nbnn.formats.native.python_source import quoted
from nbnn.offers.code import UNKNOWN, Successor, offered
from nbnn.offers.names import name_of
from nbnn.training.run.stored_run import NeedsCode, decoded, encoded

_DATA = ("y", "validation_data", "sample_weight")
_MAY_BE_CODE = ("loss", "metrics", "optimizer", "train_step")


def resume_code(run: Run, path: Path) -> str:
    """It ends by putting the resumed model in the place of the fresh one, which later cells would save or evaluate."""
    controller = run._controller
    written, fit_arguments = controller.lineage.written, run._loop.recipe.step.arguments
    needed = [name for name in _DATA if name in written] if written else ["y"]
    needed += [name for name in _MAY_BE_CODE if _is_code(fit_arguments.get(name))]
    needed += ["callbacks"] * bool(controller.callbacks)
    arguments = ["x", *(name if name == "y" else f"{name}={name}" for name in needed)]
    values: dict[str, object] = {name: written.get(name, UNKNOWN) for name in ("x", *needed)}
    if not controller.saver.holds_model:
        arguments.append("model=model")
    listed = "".join(f"    {each},\n" for each in (quoted(_from_notebook(path)), *arguments))
    lines = [f"run = nbnn.resume(\n{listed})", *["model = run.model"] * _can_be_assigned(run), "run"]
    return offered("\n".join(lines), run=Successor(run), model=run.model, **values)


def _is_code(argument: object) -> bool:
    try:
        decoded(encoded(argument))
    except NeedsCode:
        return True
    return False


def _can_be_assigned(run: Run) -> bool:
    """Not if the way to its model leads through a run or a form, which the next kernel will not have."""
    name = name_of(run.model)
    return name is not None and not name.endswith(".model") and not name.startswith("Out[")


def _from_notebook(path: Path) -> str:
    """The next kernel starts in the notebook's folder, wherever this one has gone since."""
    home = Path(os.environ.get("JPY_SESSION_NAME", "")).parent
    return (path.relative_to(home) if path.is_relative_to(home) else path).as_posix()

"""Writes docs/reference.md from the signatures and docstrings of nbnn's public names."""

import inspect
import re
from pathlib import Path

import nbnn

PAGE = Path(__file__).resolve().parent.parent / "docs" / "reference.md"

INTRODUCTION = """# API reference

Every public name, with its arguments and the start of its docstring; `help(name)` gives the rest, and the types.
What is not listed here is internal. `python scripts/reference.py` writes this page from the code."""

MODULES = {
    "nbnn": "The classes with members of their own have sections below.",
    "nbnn.layers": "Each layer also takes `name`, `trainable` and `input_shape`. See [layers](layers.md), "
    "[tables](tables.md), [sequences](sequences.md), [images](images.md) and [binary networks](binary.md).",
    "nbnn.ops": "They have the meanings of NumPy and Keras. See [your own layer](own-layers.md#the-ops).",
    "nbnn.optimizers": "See [optimizers](training.md#optimizers).",
    "nbnn.losses": "See [losses with options](recipes.md#losses-with-options).",
    "nbnn.regularizers": "See [regularizers](recipes.md#regularizers).",
    "nbnn.schedules": "See [schedules](training.md#schedules).",
    "nbnn.callbacks": "See [stopping early](steering.md#stopping-early-and-the-best-epoch).",
    "nbnn.sklearn": "See [scikit-learn](ecosystem.md#scikit-learn).",
    "nbnn.initializers": "An `Initializer` is any function of a shape and a NumPy generator. "
    "See [initializers](low-level.md#initializers).",
    "nbnn.shapes": "See [configs](files.md#configs).",
}
SETTINGS = """## nbnn.settings

| setting | variable | decides |
|---|---|---|
| `runs_folder` | `NBNN_RUNS` | Where long runs [save themselves](steering.md#surviving-the-kernel) |
| | `NBNN_THREADS` | How many threads the CPU uses. By default, one for each core that the process may use |"""

# For each class: what to say first, and the members that only the rest of nbnn calls.
CLASSES = {
    "Model": (
        "A model is also a [layer](#layer). It has the attributes `inputs`, `outputs`, `seed`, `class_names` and "
        '`columns`, and `model["name"]` finds a layer. See [training](training.md), [files](files.md) and '
        "[inspecting](inspecting.md).",
        "family prefix wiring input_nodes declared_inputs output_count connect build inherited_mask output_layouts "
        "named_parameters learned_parameters initialize is_model",
    ),
    "Sequential": ("It has all that a [model](#model) has.", "connect"),
    "StepContext": (
        'It has the attributes `model`, `number` and `training`, and `step["name"]` finds a model or a layer. '
        "See [your own training step](own-steps.md).",
        "",
    ),
    "Layer": (
        "See [layers](layers.md) and [your own layer](own-layers.md).",
        "is_input may_be_source family prefix kind title naming_model named_by parts held_by holders wiring all_layers "
        "all_parameters declared_inputs inputs_for infer locate can_trace output_count obstacle label_names is_fresh "
        "connect output_layouts trace trace_call inherited_mask rearrange_for size_awaited params_were_set "
        "knows_its_size arguments_for_next is_model data_settings",
    ),
    "Tensor": ("What flows between layers. It takes Python's operators and slices.", "become uses has_shape"),
    "Run": (
        "`fit`, `fork` and `resume` give one. It has the attributes `model`, `parent` and `forks`. "
        "See [training](training.md#the-run) and [steering](steering.md).",
        "launch join",
    ),
    "Comparison": ("`nbnn.compare` gives one. See [comparing](steering.md#comparing-and-reporting).", ""),
    "Sweep": (
        "`nbnn.sweep` gives one. It has the attributes `name`, `seed`, `monitor` and `error`. See [sweeps](sweeps.md).",
        "",
    ),
    "Module": ("See [Module](low-level.md#module), which also lists its attributes.", ""),
    "CachedOp": ("Calling it calls `forward`. See [CachedOp](low-level.md#cachedop).", ""),
    "Predictor": ("See [Predictor](low-level.md#predictor).", ""),
    "ParameterStore": ("See [ParameterStore](low-level.md#parameterstore).", "require_open on"),
}
LISTED_WITH = {nbnn.Model: nbnn.Layer, nbnn.Sequential: nbnn.Model}
NOT_MADE_BY_USERS = (nbnn.ImageFolder, nbnn.Run, nbnn.Sweep, nbnn.Comparison, nbnn.StepContext, nbnn.Tensor)


def public_names(module):
    if module is nbnn.ops:
        own = [name for name, each in vars(module).items() if getattr(each, "__module__", "") == module.__name__]
        return sorted(name for name in {*module.BY_NAME, *own} if not name.startswith("_"))
    # `Initializer` is only a type for annotations.
    return sorted(set(module.__all__) - {"Initializer"}, key=lambda name: (name[0].islower(), name.lower()))


def public_members(cls, internal):
    listed = LISTED_WITH.get(cls, object).__mro__
    names = {name for base in cls.__mro__ if base not in listed for name in vars(base) if not name.startswith("_")}
    return sorted(names - set(internal.split()))


def arguments(function):
    """Without types, and without those that every layer takes."""
    is_layer = isinstance(function, type) and issubclass(function, nbnn.Layer)
    common = ("name", "trainable", "input_shape") if is_layer else ()
    shown = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self" and not (each.name in common and each.kind == each.KEYWORD_ONLY)
    ]
    return (
        re.sub(r"dtype\(('\w+')\)", r"\1", str(inspect.Signature(shown))).replace("'", '"').replace("<factory>", "{}")
    )


def row(names, thing):
    is_error = isinstance(thing, type) and issubclass(thing, Exception)
    is_called = callable(thing) and not is_error and thing not in NOT_MADE_BY_USERS
    others = "".join(f" Also `{name}`." for name in names[1:])
    summary = " ".join((inspect.getdoc(thing) or "").split("\n\n")[0].split()) + others
    # Outside code, Markdown would take the stars of a formula for emphasis.
    summary = re.sub(r"`[^`]*`|([*<])", lambda found: rf"\{found[1]}" if found[1] else found[0], summary)
    cells = (f"`{names[0]}{arguments(thing) if is_called else ''}`", summary.strip())
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def section(title, introduction, things):
    """Several names for one thing share a row."""
    names = {}
    for name, thing in things.items():
        names.setdefault(thing, []).append(name)
    rows = [row(sorted(each, key=len, reverse=True), thing) for thing, each in names.items()]
    return "\n".join([f"## {title}", "", introduction, "", "| name | |", "|---|---|", *rows])


def reference():
    sections = {}
    for title, introduction in MODULES.items():
        module = getattr(nbnn, title.removeprefix("nbnn."), nbnn)
        things = {name: getattr(module, name) for name in public_names(module)}
        sections[title] = section(title, introduction, {n: x for n, x in things.items() if not inspect.ismodule(x)})
    sections["nbnn.settings"] = SETTINGS
    for title, (introduction, internal) in CLASSES.items():
        cls = getattr(nbnn, title)
        sections[title] = section(title, introduction, {n: getattr(cls, n) for n in public_members(cls, internal)})
    contents = " · ".join(f"[{title}](#{title.lower().replace('.', '')})" for title in sections)
    return "\n\n".join([INTRODUCTION, contents, *sections.values()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8", newline="\n")

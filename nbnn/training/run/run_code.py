"""Writes the Python that repeats a run."""

import keyword
import textwrap
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from nbnn.errors import TrainingError
from nbnn.formats.native.python_source import Speller, Unspellable, quoted
from nbnn.network.network import Network
from nbnn.offers.code import UNKNOWN, Successor, offered
from nbnn.offers.names import running_shell
from nbnn.training.optimizers import optimizers, schedules
from nbnn.training.run import callbacks
from nbnn.training.run.changes import OUTSIDE_WEIGHTS, ChangeLog, Plan, merged
from nbnn.training.run.lineage import Account, CallCode
from nbnn.training.step.recipe import Recipe

_WIDTH = 100
_OWN_NAMES = ("nbnn", "model", "x", "y", "source", "run")


def public_name(value: object) -> str | None:
    """The name under `nbnn` of the class of a built-in optimizer, schedule or callback."""
    name = type(value).__name__
    found = (each for each in (optimizers, schedules, callbacks) if getattr(each, name, None) is type(value))
    return next((f"{module.__name__.rpartition('.')[2]}.{name}" for module in found), None)


class Supplied(str):
    """An argument that the user has to supply, under this name."""


def fit_arguments(recipe: Recipe, name: str) -> dict[str, Any]:
    weighted = recipe.objective.weighted
    held_out = tuple(map(Supplied, ("x_val", "y_val", "sample_weight_val")[: 2 + weighted.validation]))
    is_streamed = not recipe.training.is_replayable
    is_usual_precision = recipe.precision == getattr(recipe.step.network, "precision", None) == "float32"
    arguments = recipe.step.arguments | {
        "sample_weight": Supplied("sample_weight") if weighted.training and not is_streamed else None,
        "batch_size": recipe.batch_size,
        "validation_split": recipe.split and recipe.split.share,
        "shuffle": None if recipe.shuffle else False,
        "validation_data": (held_out if recipe.validation.is_replayable else Supplied("validation_source"))
        if recipe.has_validation_data
        else None,
        "precision": None if is_usual_precision else recipe.precision,
        "seed": recipe.seed,
        "name": name,
    }
    return {argument: value for argument, value in arguments.items() if value is not None}


def plan_of(log: ChangeLog, *, goes_on: bool) -> Plan:
    """The changes that repeat a run whose length is given from the start. Its past stops need no repeating."""
    past = merged(log.made)
    plan = {step: {key: past[step][key] for key in past[step] if key not in ("total_steps", "stop")} for step in past}
    for step, settings in log.still_planned().items() if goes_on else ():
        plan[step] = plan.get(step, {}) | settings
    return plan


def call_code(arguments: Mapping[str, Any] | None, total_steps: int, first_step: int, plan: Plan) -> CallCode:
    if arguments is None:
        return CallCode(
            (), (), "it is a fork that was resumed from a file, which does not tell how its parent was made."
        )
    if outside := [step for step, settings in plan.items() if OUTSIDE_WEIGHTS in settings]:
        return CallCode((), (), f"something else set its weights after step {outside[0]:,}, before it was extended.")
    changes = {step: settings for step, settings in sorted(plan.items()) if settings}
    try:
        return _spelled({**arguments, "steps": total_steps - first_step, **({"changes": changes} if changes else {})})
    except Unspellable:
        return CallCode((), (), "one of its settings is neither a number nor text.")


def _spelled(arguments: Mapping[str, Any]) -> CallCode:
    assumed: dict[int, str] = {}
    own: dict[str, None] = {}

    def special(value: Any) -> str | None:
        if name := public_name(value):
            given = ((each, getattr(value, each.name)) for each in fields(value))
            telling = {each.name: its for each, its in given if its != each.default or each.name == "learning_rate"}
            return f"nbnn.{name}({speller.arguments(**telling)})"
        if not (callable(value) or isinstance(value, Supplied | optimizers.Optimizer)):
            return None
        own[argument] = None
        if id(value) not in assumed:
            name = value if isinstance(value, Supplied) else getattr(value, "__name__", "")
            usable = (
                name.isidentifier() and not keyword.iskeyword(name) and name not in (*_OWN_NAMES, *assumed.values())
            )
            assumed[id(value)] = str(name) if usable else speller.variable(f"my_{argument}")
        return assumed[id(value)]

    speller, spelled = Speller(special), []
    for argument, value in arguments.items():
        if argument == "changes":
            lines = "".join(f"        {step}: {speller.value(settings)},\n" for step, settings in value.items())
            spelled.append(f"changes={{\n{lines}    }}")
        else:
            spelled.append(f"{argument}={speller.value(value)}")
    return CallCode(tuple(spelled), tuple(assumed.values()), None, tuple(own))


def code_of(account: Account, network: Network, note: str, recipe: Recipe, model: Network, *, on_a_copy: bool) -> str:
    """`model` is the user's. In a notebook the code trains a copy where it would cost that model its weights."""
    chain = [account]
    while chain[-1].earlier is not None:
        chain.append(chain[-1].earlier)
    from_seed = account.first.is_from_seed
    if not from_seed:
        # Nothing could take the model back to before the earlier runs, so they would train it twice.
        chain = chain[: 1 + next(place for place, each in enumerate(chain) if each.forked_at is None)]
    chain.reverse()
    for each in chain:
        if each.call.obstacle:
            raise TrainingError(f'No code can repeat the run "{each.name}": {each.call.obstacle}')

    in_notebook, is_streamed = running_shell() is not None, not recipe.training.is_replayable
    # A script's code takes `y` in any case, and a notebook's only if the call had one.
    data = ["source"] if is_streamed else ["x"] if account.written and "y" not in account.written else ["x", "y"]
    assumed = dict.fromkeys(["model", *data, *(name for each in chain for name in each.call.assumed)])
    trained = "twin" if in_notebook and on_a_copy else "model"
    the_model, the_source = ("The model", "The source") if in_notebook else ("`model`", "`source`")
    header = [
        f"Repeats {quoted(account.name)} bit for bit on the same device.",
        f"It assumes {', '.join(f'`{name}`' for name in assumed)}." * (not in_notebook),
        f"{the_model} must hold the weights that {quoted(chain[0].name)} started from." * (not from_seed),
        note.replace("`model`", the_model),
        f"{the_source} must give the same batches in the same order." * is_streamed,
    ]
    lines = textwrap.wrap(" ".join(filter(None, header)), _WIDTH, initial_indent="# ", subsequent_indent="# ")
    lines += ["import nbnn", ""] * (not in_notebook) + ["twin = model.clone()"] * (trained == "twin")
    lines += [f"{trained}.seed = {network.seed}", *[f"{trained}.reset()"] * from_seed]
    if network.class_names:
        lines.append(f"{trained}.class_names = {Speller().value(network.class_names)}")
    if network.columns:
        lines.append(f"{trained}.columns = {Speller().value(network.columns)}")
    values = {name: account.written.get("x" if name == "source" else name, UNKNOWN) for name in data}
    for each in chain:
        if each.forked_at is not None:
            call, first = "run.wait().fork", [str(each.forked_at)]
        else:
            call, first = f"{trained}.fit" if each is chain[0] else "run.model.fit", data
        arguments = _as_written(each, values) if in_notebook else each.call.arguments
        lines += [f"run = {call}(", *(f"    {argument}," for argument in (*first, *arguments)), ")"]
    run = Successor(UNKNOWN if on_a_copy else account.run())
    return offered("\n".join(lines) + "\n", model=model, run=run, **values)


def _as_written(account: Account, values: dict[str, object]) -> list[str]:
    """Its arguments, with a variable for each that holds data or code of the user's. It adds these to `values`."""
    arguments = []
    for spelt in account.call.arguments:
        if (argument := spelt.partition("=")[0]) in account.call.own:
            variable = argument if argument not in values else f"{argument}_{len(values)}"
            values[variable], spelt = account.written.get(argument, UNKNOWN), f"{argument}={variable}"
        arguments.append(spelt)
    return arguments

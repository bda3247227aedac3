"""Joins models that are trained together."""

from nbnn.api.model import Model
from nbnn.compiler.precision import PRECISIONS
from nbnn.network.inputs import input_like
from nbnn.network.layer import as_tensors
from nbnn.network.tensor import Tensor


def group(**models: Model) -> Model:
    """One model that holds these side by side, under these names, for a `train_step` that uses them all.

    It shares their weights, and has the seed and the device of the first that was given one.
    """
    if not models or not all(isinstance(each, Model) for each in models.values()):
        raise TypeError(f"group takes models by name, as in group(student=a, teacher=b), but got {models!r:.200}.")
    if len(set(models.values())) < len(models):
        raise ValueError("The group has one model under two names. For a second with the same weights, use clone().")
    inputs: list[Tensor] = []
    outputs: list[Tensor] = []
    for name, model in models.items():
        model.require_runnable()
        if model.given_name not in (None, name):
            model = _under_another_name(model)
        model.given_name = name
        own = [input_like(x) for x in model.inputs]
        for x, input_name in zip(own, model.input_names, strict=True):
            x.layer.given_name = f"{name}_{input_name}"
        inputs, outputs = [*inputs, *own], [*outputs, *as_tensors(model(own), "group")]
    seed = next((each.seed for each in models.values() if each._seed_was_given), None)
    device = next((each.device for each in models.values() if each.device != "auto"), "auto")
    joined = Model(inputs, outputs, seed, device)
    joined.precision = min((each.precision for each in models.values()), key=PRECISIONS.index)
    joined.given_name = "_and_".join(models) if len(models) > 1 else None
    return joined


def _under_another_name(model: Model) -> Model:
    inputs = model.declared_inputs() or []
    return Model(inputs, model(inputs))

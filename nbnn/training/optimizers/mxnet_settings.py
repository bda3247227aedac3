"""Optimizers by MXNet's names, with MXNet's formulas."""

from dataclasses import fields, replace
from typing import Any

from nbnn.training.optimizers.optimizers import Optimizer, get

_BY_MXNET_NAME = {
    "lr": "learning_rate",
    "wd": "weight_decay",
    "clip_gradient": "clipvalue",
    "beta1": "beta_1",
    "beta2": "beta_2",
    "gamma1": "rho",
    "gamma2": "momentum",
    "eps": "epsilon",
}


def mxnet_optimizer(optimizer: str | Optimizer, /, **settings: Any) -> Optimizer:
    """An optimizer as it is, or one by name. Its settings may have Keras's names or MXNet's."""
    if isinstance(optimizer, Optimizer):
        if settings:
            raise ValueError(f"Give {', '.join(settings)} to the optimizer itself, or name the optimizer by a text.")
        return optimizer
    if str(optimizer).lower() == "nag":
        optimizer, settings = "sgd", {"nesterov": True, **settings}
    default = get(optimizer)
    known = [each.name for each in fields(default)]
    renamed: dict[str, Any] = {}
    for given, value in settings.items():
        key = _BY_MXNET_NAME.get(given, given)
        if key not in known:
            hint = " Give a schedule as the learning_rate." if key == "lr_scheduler" else ""
            raise ValueError(f'"{optimizer}" has no setting {given!r}. It takes: {", ".join(known)}.{hint}')
        if key in renamed:
            raise ValueError(f'"{optimizer}" got {key} twice, once under the name that MXNet gives it.')
        is_off = given == "clip_gradient" and isinstance(value, int | float) and value < 0
        renamed[key] = None if is_off else value
    return replace(default, **with_mxnet_defaults(renamed))


def with_mxnet_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    if "centered" in settings and settings.get("momentum") is None:
        settings = settings | {"momentum": 0.9 if settings["centered"] else 0.0}
    return {"decay_as_mxnet": bool(settings.get("weight_decay"))} | settings

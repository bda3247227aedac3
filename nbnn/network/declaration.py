"""Turns the typed fields of a layer class into its constructor."""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import MISSING, Field, dataclass
from functools import lru_cache, wraps
from types import MethodType
from typing import Any, dataclass_transform

from nbnn.capture import is_nbnns, original_of
from nbnn.errors import LayerError
from nbnn.graph.build_context import build_context
from nbnn.network import sublayers
from nbnn.network.definition import define_model, is_fixed, state_names
from nbnn.network.overrides import FOREIGN_METHODS, has_own_build, refuse_overrides, refuse_unless_used
from nbnn.network.tensor import Tensor
from nbnn.network.trace import is_tracing
from nbnn.offers.source import note_origin

COMMON_NAMES = {"name": None, "trainable": True, "input_shape": None}
_COMMON = [
    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default) for name, default in COMMON_NAMES.items()
]


@dataclass_transform(eq_default=False)
class LayerType(type):
    """Makes each layer class a dataclass, and gives all of them the arguments `name`, `trainable` and `input_shape`."""

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> Any:
        """Without slots, since copies of a layer take its `vars`."""
        members = {key: each for key, each in namespace.items() if key != "__slots__"}
        # A call of `type` names no module, and this one would pass the class off as nbnn's own.
        members.setdefault("__module__", sys._getframe(1).f_globals.get("__name__"))
        return super().__new__(cls, name, bases, members)

    def __init__(cls: Any, *args: Any) -> None:
        type.__init__(cls, *args)
        # Set on each class, so that a user's own @dataclass leaves them alone.
        for method in ("__eq__", "__hash__", "__repr__"):
            setattr(cls, method, getattr(cls, method))
        is_root = not any(isinstance(base, LayerType) for base in cls.__bases__)
        if is_root:
            cls.__setattr__, cls.__delattr__ = _set_unless_fixed, _delete_unless_fixed
        if inspect.isfunction(build := vars(cls).get("build")) and "training" in _after_self(build):
            cls.build = _told_the_mode(build)
        has_init = "__init__" in vars(cls)
        # Without fields of its own, a class keeps a written constructor that it inherits.
        if has_init or any("ClassVar" not in str(each) for each in inspect.get_annotations(cls).values()):
            cls._init_is_written = has_init and not is_root
        generate = not (has_init or cls._init_is_written)
        declared = {name: each for name, each in vars(cls).items() if isinstance(each, Field)}
        dataclass(cls, eq=False, repr=False, init=generate)
        # dataclass removes these, and a user's own @dataclass would then take them for required.
        for name, each in declared.items():
            if each.default is MISSING:
                setattr(cls, name, each)
        if generate:
            cls.__init__ = with_checked_arguments(cls.__init__)

    def __call__(cls: Any, *args: Any, **settings: Any) -> Any:
        refuse_overrides(cls)
        layer = cls.__new__(cls, *args, **settings)
        if not isinstance(layer, cls):
            return layer
        common = _take_common(layer, settings)
        # A written constructor gets those that it asks for, or its defaults would replace them.
        asked = parameters_of(layer.__init__) if common else {}
        layer.__init__(*args, **settings, **{key: value for key, value in common.items() if key in asked})
        _note_arguments(layer, args, settings | {key: value for key, value in common.items() if key in asked})
        note_origin(layer)
        if has_own_build(layer):
            define_model(layer)
        return layer

    @property
    def __signature__(cls: Any) -> inspect.Signature:
        """What a notebook's help shows."""
        _, *own = inspect.signature(cls.__init__).parameters.values()
        common = [each for each in _COMMON if each.name not in {mine.name for mine in own}]
        return inspect.Signature(sorted(own + common, key=lambda each: each.kind))


def _note_arguments(layer: Any, args: tuple[Any, ...], settings: dict[str, Any]) -> None:
    """Nothing else tells what a constructor of the user's was given, and `configure` calls it again."""
    given: dict[str, Any] = {}
    if layer._init_is_written and not (is_nbnns(layer.__init__) or layer.is_model):
        layer._arguments = args, settings
        given = dict(zip(parameters_of(layer.__init__), args, strict=False)) | settings
    layer._assigned = frozenset(name for name, value in given.items() if vars(layer).get(name, MISSING) is value)


def _set_unless_fixed(layer: Any, name: str, value: Any) -> None:
    """Shapes, parameters and compiled programs follow from the settings. Only `connect` and `build` may fill one in."""
    if name in FOREIGN_METHODS:
        refuse_unless_used(type(layer), name, value)
    if layer._assigned is not None and not (build_context().is_connecting or is_tracing()):
        if name == "_trainable":
            sublayers.refuse_change_if_held(layer)
        elif name not in state_names(type(layer)):
            _refuse_if_fixed(layer, name)
            layer._assigned |= {name}
    object.__setattr__(layer, name, value)


def _delete_unless_fixed(layer: Any, name: str) -> None:
    if not is_tracing():
        _refuse_if_fixed(layer, name)
    object.__delattr__(layer, name)


def _refuse_if_fixed(layer: Any, name: str) -> None:
    if is_fixed(layer, name):
        sublayers.refuse_change_if_held(layer)
        if layer.is_model:
            raise LayerError(f"{layer.title}.build reads {name}, so it cannot be assigned.\nMake a new {layer.title}.")
        whose = "" if layer.calls else ", on it or on the layer that holds it"
        raise LayerError(
            f'{layer.title} "{layer.name}" is connected, so its {name} cannot be assigned.\n'
            f"Use configure({name}=...){whose}, which passes the new shapes on and keeps the weights that fit."
        )


def _told_the_mode(build: Callable[..., Any]) -> Callable[..., Any]:
    """As in Keras, an argument `training` gets the mode. It is no input, so the signature leaves it out."""
    signature = inspect.signature(build)
    shown = signature.replace(parameters=[each for each in signature.parameters.values() if each.name != "training"])

    @wraps(build)
    def told(layer: Any, *inputs: Any, training: bool | None = None, **keywords: Any) -> Any:
        call = signature.bind_partial()
        call.arguments.update(shown.bind(layer, *inputs, **keywords).arguments)
        call.arguments["training"] = layer.training if training is None else training
        return build(*call.args, **call.kwargs)

    vars(told)["__signature__"] = shown
    return told


def parameters_of(method: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Those after `self`. They are remembered, since reading a signature costs as much as tracing a small layer."""
    return (
        _after_self(original_of(method.__func__)) if inspect.ismethod(method) else inspect.signature(method).parameters
    )


@lru_cache(maxsize=256)
def _after_self(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(MethodType(function, object)).parameters


def refuse_tensors(receiver: str, *settings: Any) -> None:
    """Catch `Flatten(x)`, written for `Flatten()(x)`."""
    for setting in settings:
        if any(isinstance(each, Tensor) for each in (setting if isinstance(setting, list | tuple) else [setting])):
            raise TypeError(f"{receiver} got a tensor as a setting. Make the layer, then call it: {receiver}(...)(x).")


def _take_common(layer: Any, settings: dict[str, Any]) -> dict[str, Any]:
    common = {name: settings.pop(name) for name in COMMON_NAMES if name in settings}
    layer._set_common(**common)
    return common


def with_checked_arguments(init: Callable[..., None]) -> Callable[..., None]:
    signature = inspect.signature(init)

    @wraps(init)
    def checked(layer: Any, *args: Any, **settings: Any) -> None:
        # A subclass's own constructor may pass them up.
        _take_common(layer, settings)
        refuse_tensors(type(layer).__name__, *args, *settings.values())
        try:
            init(layer, *args, **settings)
        except TypeError:
            _refuse_unless_bound(signature, layer, args, settings)
            raise

    return checked


def _refuse_unless_bound(signature: inspect.Signature, layer: Any, args: Any, settings: dict[str, Any]) -> None:
    try:
        signature.bind_partial(layer, *args, **settings)  # A misspelt argument says more than a missing one.
        signature.bind(layer, *args, **settings)
    except TypeError as error:
        accepted = ", ".join(dict.fromkeys([*list(signature.parameters)[1:], *COMMON_NAMES]))
        raise TypeError(f"{type(layer).__name__}: {error}. It takes: {accepted}.") from None

"""The part of a layer that knows what it was made with, and so can be made again with other settings."""

from collections.abc import Mapping
from dataclasses import fields
from inspect import signature
from typing import Any, Self, cast

from nbnn.capture import Capture, is_nbnns, original_of
from nbnn.network.declaration import COMMON_NAMES, parameters_of
from nbnn.network.definition import Defined, as_defined, own_attributes, settled_attributes, state_names


class Settings(Defined):
    _assigned: frozenset[str] | None = None
    """The attributes that are an argument of its constructor, or were assigned after it. None during it."""

    def _start(self) -> None:
        self._arguments: tuple[tuple[Any, ...], dict[str, Any]] | None = None
        """What a constructor of the user's was called with."""
        self._assigned = None

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that are particular to its class."""
        held, settled = vars(self), Capture(code=False)
        names = (each.name for each in fields(cast(Any, self)) if each.name in held)
        computed = settled_attributes(self)
        return {name: original_of(held[name]) if callable(held[name]) else settled(computed[name]) for name in names}

    @property
    def _setup(self) -> dict[str, Any]:
        """All that an edit replaces."""
        return own_attributes(self) | {name: getattr(self, name) for name in ("_arguments", "_assigned", "_definition")}

    def _take_setup(self, setup: Mapping[str, Any]) -> None:
        for name in own_attributes(self).keys() - setup.keys():
            del vars(self)[name]
        vars(self).update(setup)

    def _configurable(self) -> dict[str, Any]:
        """All that `configure` takes but `trainable`."""
        return self._plain_attributes() | self._constructor_arguments()

    def _constructor_arguments(self) -> dict[str, Any]:
        """By name. A field, or an attribute that was assigned later, has the last word."""
        layer, held = cast(Any, self), settled_attributes(self)
        taken = {
            name: each
            for name, each in parameters_of(layer.__init__).items()
            if name not in COMMON_NAMES and each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        }
        given: dict[str, Any] = {}
        if self._arguments is not None:
            bound = signature(layer.__init__).bind_partial(*self._arguments[0], **self._arguments[1])
            bound.apply_defaults()
            given = {name: value for name, value in bound.arguments.items() if name in taken}
        latest = [*(each.name for each in fields(layer) if each.init), *(self._assigned or ())]
        return given | {
            name: held.get(name, getattr(self, name)) for name in latest if name in taken and hasattr(self, name)
        }

    def _plain_attributes(self) -> dict[str, Any]:
        """Of a user's layer: those that are no fields, and that its `build` may read."""
        if is_nbnns(type(self)) or cast(Any, self).wiring is not None:
            return {}
        kind = (self._definition and self._definition.kind) or type(self)
        inherited = next(each for each in kind.__mro__ if is_nbnns(each))
        others = {*state_names(type(self)), *dir(inherited), *(each.name for each in fields(cast(Any, self)))}
        shared = {name: getattr(kind, name, None) for name in dir(kind) if name not in others}
        found = {name: each for name, each in shared.items() if not hasattr(each, "__get__")}
        settable = (name for name, each in shared.items() if isinstance(getattr(type(self), name, None), property))
        found |= {name: getattr(as_defined(self), name) for name in settable if getattr(type(self), name).fset}
        found |= settled_attributes(self)
        return {name: value for name, value in found.items() if name not in others and not name.startswith("_")}

    def _remade(self, settings: Mapping[str, Any]) -> Self:
        """A new layer like this one but for `settings`. So its own constructor checks them."""
        layer, known = cast(Any, self), self._configurable()
        if unknown := [name for name in settings if name not in known]:
            accepted = ", ".join([*known, "trainable"])
            raise TypeError(
                f'{layer.title} "{layer.name}" has no setting {unknown[0]!r} to change. It has: {accepted}.'
            )
        return self._made_with(settings)

    def _made_with(self, settings: Mapping[str, Any]) -> Self:
        arguments, held = Capture(code=False)((self._constructor_arguments(), settled_attributes(self)))
        plain = {name: value for name, value in settings.items() if name not in arguments}
        if plain and len(plain) == len(settings):
            twin = object.__new__(type(self))
            twin._start()
            vars(twin).update(held, _arguments=self._arguments, _assigned=self._assigned)
        else:
            twin = self._constructed(arguments | {name: settings[name] for name in settings if name in arguments})
            plain = {
                name: held[name] for name in self._assigned or () if name in held and name not in arguments
            } | plain
        cast(Any, twin)._identity = cast(Any, self)._identity  # Its closures mean the layer that it stands for.
        for name, value in plain.items():
            setattr(twin, name, value)
        return twin

    def _constructed(self, named: dict[str, Any]) -> Self:
        if self._arguments is None:
            return type(self)(**named)
        bound = signature(cast(Any, self).__init__).bind_partial(*self._arguments[0], **self._arguments[1])
        bound.arguments.update(named)
        return type(self)(*bound.args, **bound.kwargs)

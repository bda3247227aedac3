"""The built-in initializers or regularizers: users give them by name or as objects, and files hold their settings."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Function = Callable[..., Any]


class Choices(NamedTuple):
    kind: str
    classes: Mapping[str, Callable[..., Function]]
    by_name: Mapping[str, Function]

    def describe(self, given: object) -> dict[str, Any] | None:
        """The plain settings that `get` makes it from again, or None for anything but a built-in one."""
        return {self.kind: type(given).__name__, **vars(given)} if type(given) in self.classes.values() else None

    def get(self, given: str | Mapping[str, Any] | Function) -> Function:
        """From a name, the result of `describe`, or a function."""
        if isinstance(given, type):
            raise TypeError(f"The {self.kind} must be an instance. Write {given.__name__}().")
        if callable(given):
            return given
        if isinstance(given, Mapping) and str(given.get(self.kind)) in self.classes:
            settings = dict(given)
            return self.classes[settings.pop(self.kind)](**settings)
        if not isinstance(given, str) or given not in self.by_name:
            raise ValueError(f"Unknown {self.kind} {given!r}. Choose from: {', '.join(self.by_name)}.")
        return self.by_name[given]

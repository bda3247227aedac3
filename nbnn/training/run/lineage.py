"""Where a run's first weights came from: from the seed, from the end of another run, or from a step of its parent."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from nbnn.graph.node import Array
from nbnn.offers.expressions import Arguments, written_arguments
from nbnn.runtime.store import Values
from nbnn.training.step.recipe import Recipe


class CallCode(NamedTuple):
    """One call of `fit` or `fork`, as code."""

    arguments: tuple[str, ...]
    assumed: tuple[str, ...]
    """The user's variables that the arguments name."""
    obstacle: str | None
    """Why no code can repeat it."""
    own: tuple[str, ...] = ()
    """The arguments that name such variables."""


@dataclass(frozen=True, eq=False)
class Account:
    """A run at one moment. It outlives the run, so it holds neither data nor weights nor the user's objects."""

    run: weakref.ref[Any]
    name: str
    last_step: int
    """Counted from the start of the first of the runs that led to it."""
    call: CallCode
    forked_at: int | None
    earlier: Account | None
    """A fork's parent, or else the run that it continued with the same model and data."""
    is_from_seed: bool
    setup: object
    """Equal for two runs only if their layers and their data certainly are."""
    written: Arguments

    @property
    def first(self) -> Account:
        """Of the runs that led to it."""
        account = self
        while account.earlier is not None:
            account = account.earlier
        return account


class _Origin(NamedTuple):
    account: Account
    trained: list[weakref.ref[Array]]
    used: list[weakref.ref[Array]]
    can_be_repeated: bool


# By the identity of one array that a run has left in its model, and for as long as that array lives.
_ORIGINS: dict[int, _Origin] = {}


class Lineage:
    def __init__(self, recipe: Recipe, arguments: dict[str, Any] | None) -> None:
        self.arguments = arguments
        """Those of the call that made the run, but for its length and its changes. None if they are not known."""
        self.written = written_arguments()
        """How the notebook wrote them."""
        self.resumed_from: Path | None = None
        self._network = network = recipe.objective.network
        self.data = recipe.training.checksum()
        self.validation_data = recipe.validation.checksum() if recipe.has_validation_data else None
        self.layers: Mapping[str, tuple[str, dict[str, Any]]] = {
            name: (layer.kind, {**layer.settings, "trainable": layer.trainable})
            for layer, name in network.wiring.names.items()
        }
        """The kind and the settings of each, since they may be edited later."""
        layers = [(weakref.ref(layer), layer.revision, layer.trainable) for layer in network.wiring.names]
        data = [each for each in (self.data, self.validation_data) if each is not None]
        is_known = all(each.is_whole for each in data)
        self._setup = (layers, network.output_names, network.seed, data) if is_known else object()
        self.offset = 0
        """How many steps other runs took before its history begins."""
        self.continued: Account | None = None
        self.earlier: Account | None = None
        self.forked_at: int | None = None
        self.forks = 0
        """How many runs have branched from this one."""
        self.is_from_seed = False
        """Whether its first weights follow from the model's seed, and from the data that layers adapt to."""

    def begin(self, values: Values) -> None:
        """Find out where these come from."""
        self.is_from_seed = self.is_from_seed or self._network._would_draw(values)
        found = (origin for value in values.values() if (origin := _ORIGINS.get(id(value))))
        present = set(map(id, values.values()))
        whole = [origin for origin in found if present.issuperset(id(each()) for each in origin.trained)]
        if whole:
            account, _, used, can_be_repeated = max(whole, key=lambda origin: origin.account.last_step)
            self.continued, self.offset = account, account.last_step
            untouched = present == {id(each()) for each in used}
            if can_be_repeated and untouched and account.setup == self._setup:
                self.earlier = account

    def branch_from(self, parent: Account, step: int, *, at_its_end: bool) -> None:
        self.earlier, self.forked_at, self.offset = parent, step, parent.last_step - step
        self.continued = parent if at_its_end else None
        self.written = {**parent.written, **self.written}

    def account(self, run: weakref.ref[Any], name: str, step: int, call: CallCode) -> Account:
        origin = (self.forked_at, self.earlier, self.is_from_seed)
        return Account(run, name, self.offset + step, call, *origin, self._setup, self.written)


def mark_origin(account: Account, trained: Values, used: Values, *, can_be_repeated: bool) -> None:
    """Let a run that starts from these very arrays know whose they are."""
    marker = next(iter(trained.values()))
    if id(marker) not in _ORIGINS:
        weakref.finalize(marker, _ORIGINS.pop, id(marker), None)
    trained_refs, used_refs = ([weakref.ref(value) for value in values.values()] for values in (trained, used))
    _ORIGINS[id(marker)] = _Origin(account, trained_refs, used_refs, can_be_repeated)

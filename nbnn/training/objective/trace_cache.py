"""Keeps what a trace has shown of a network until that is wired anew, since tracing costs more than a small batch."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from nbnn.network.network import Network
from nbnn.network.wiring import Wiring

T = TypeVar("T")

_MOST_FACTS = 256
_FACTS: WeakKeyDictionary[Wiring, dict[Hashable, Any]] = WeakKeyDictionary()


def remembered(network: Network, key: Hashable, find: Callable[[], T]) -> T:
    """Neither the key nor the result may refer to the network, which would then live for ever."""
    facts = _FACTS.setdefault(network.wiring, {})
    found: T | None = facts.get(key)
    if found is None:
        if len(facts) >= _MOST_FACTS:
            facts.clear()
        found = facts[key] = find()
    return found

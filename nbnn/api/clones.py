"""Copies a network, so that the copy shares no layer or parameter with it."""

from dataclasses import replace
from typing import TypeVar

from nbnn.network.copies import copy_of
from nbnn.network.network import Network
from nbnn.runtime.store import Values

N = TypeVar("N", bound=Network)


def clone_network(network: N, values: Values) -> N:
    """Parameters that are not in `values` have no value in the copy."""
    return copy_of(network, lambda each: replace(each, value=values.get(each), keeper=None))

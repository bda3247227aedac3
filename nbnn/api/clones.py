"""Copies a network, so that the copy shares no layer or parameter with it."""

from dataclasses import replace
from typing import TypeVar

from nbnn.network.copies import copy_of
from nbnn.network.network import Network
from nbnn.runtime.store import Values, present_values
from nbnn.training.run.lineage import sample_of

N = TypeVar("N", bound=Network)


def clone_network(network: N, values: Values) -> N:
    """Parameters that are not in `values` have no value in the copy."""
    return copy_of(network, lambda each: replace(each, value=values.get(each), keeper=None))


def seed_sample(network: Network) -> bytes:
    """Of the weights that it gets from its seed."""
    fresh = clone_network(network, {})
    fresh.initialize()
    return sample_of(present_values(fresh.all_parameters()).values())

"""Reads a network's parameters without waiting for its runs."""

from nbnn.graph.node import Array
from nbnn.layers.network import Network
from nbnn.runtime.store import present_values
from nbnn.training.scheduler import SCHEDULER


def peek_weights(network: Network) -> dict[str, Array]:
    named = {name: each.parameter for name, each in network.named_parameters().items()}
    values = present_values(named.values())
    for job in SCHEDULER.touching(named.values()):
        if job.state == "running":
            values |= job.latest_values()
    return {name: parameter.to_public(values[parameter]) for name, parameter in named.items() if parameter in values}

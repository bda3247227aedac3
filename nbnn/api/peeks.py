"""Reads a network's parameters without waiting for its runs."""

from collections.abc import Collection

from nbnn.graph.node import Array
from nbnn.network.network import Network
from nbnn.network.parameter import Parameter
from nbnn.runtime.store import present_values
from nbnn.training.run.scheduler import SCHEDULER


def peek_values(parameters: Collection[Parameter]) -> dict[Parameter, Array]:
    values = present_values(parameters)
    for run in SCHEDULER.touching(parameters):
        if run.state == "running":
            with run.thread.between_steps():
                values |= run.loop.latest_values()
    return values


def peek_weights(network: Network) -> dict[str, Array]:
    named = {name: each.parameter for name, each in network.named_parameters().items()}
    values = peek_values(named.values())
    return {name: parameter.to_public(values[parameter]) for name, parameter in named.items() if parameter in values}

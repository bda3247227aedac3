"""Where each layer with parameters stands in a network, seen straight through nested models."""

from dataclasses import dataclass, field
from functools import partial

from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.tensor import Call


@dataclass(eq=False)
class Position:
    """A layer with parameters. Its sets hold only other such layers."""

    layer: Layer
    name: str
    holders: tuple[str, ...]
    """The given names of the nested models around it, outermost first."""
    parameters: dict[str, str]
    """The network's name for each role."""
    neighbours: set["Position"] = field(default_factory=set, repr=False)
    """Those that it feeds or is fed by, with none in between."""
    earlier: set["Position"] = field(default_factory=set, repr=False)
    later: set["Position"] = field(default_factory=set, repr=False)


def layer_positions(network: Network) -> list[Position]:
    """In graph order."""
    roles: dict[Layer, dict[str, str]] = {}
    for name, (layer, role, _) in network.named_parameters().items():
        roles.setdefault(layer, {})[role] = name
    positions: dict[Layer, Position] = {}

    def through(holders: tuple[str, ...], call: Call, sources: list[set[Position]]) -> list[set[Position]]:
        """For each output, the last positions that it came through."""
        if isinstance(layer := call.layer, Network):
            inside = (*holders, layer.given_name) if layer.given_name else holders
            return layer.wiring.follow(sources, partial(through, inside))
        feeding: set[Position] = set().union(*sources)
        if layer in roles:
            position = positions.setdefault(layer, Position(layer, network.wiring.names[layer], holders, roles[layer]))
            for source in feeding:
                position.earlier |= {source, *source.earlier}
                position.neighbours.add(source)
                source.neighbours.add(position)
            feeding = {position}
        return [feeding] * len(call.outputs)

    network.wiring.follow([set[Position]() for _ in network.inputs], partial(through, ()))
    for position in positions.values():
        for source in position.earlier:
            source.later.add(position)
    return list(positions.values())

"""Where each layer with parameters stands in a network, seen straight through nested models."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.tensor import Tensor
from nbnn.network.wiring import Wiring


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

    def follow(
        wiring: Wiring, arriving: Sequence[set[Position]], holders: tuple[str, ...]
    ) -> dict[Tensor, set[Position]]:
        """For each tensor, the last positions that it came through."""
        last = dict(zip(wiring.inputs, arriving, strict=False))
        for call in wiring.calls:
            layer, sources = call.layer, [last.get(x, set()) for x in call.inputs]
            feeding: set[Position] = set().union(*sources)
            if isinstance(layer, Network):
                inner = follow(layer.wiring, sources, (*holders, layer.given_name) if layer.given_name else holders)
                last |= {y: inner.get(end, set()) for y, end in zip(call.outputs, layer.outputs, strict=True)}
                continue
            if layer in roles:
                position = positions.setdefault(
                    layer, Position(layer, network.wiring.names[layer], holders, roles[layer])
                )
                for source in feeding:
                    position.earlier |= {source, *source.earlier}
                    position.neighbours.add(source)
                    source.neighbours.add(position)
                feeding = {position}
            last |= dict.fromkeys(call.outputs, feeding)
        return last

    follow(network.wiring, (), ())
    for position in positions.values():
        for source in position.earlier:
            source.later.add(position)
    return list(positions.values())

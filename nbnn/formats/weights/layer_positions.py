"""Where each layer with parameters stands in a network, seen straight through nested models."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from nbnn.network.layer import Layer
from nbnn.network.network import Network
from nbnn.network.tensor import Tensor
from nbnn.network.wiring import Wiring


@dataclass(eq=False)
class Spot:
    """A layer with parameters. Its sets hold only other such layers."""

    layer: Layer
    name: str
    holders: tuple[str, ...]
    """The given names of the nested models around it, outermost first."""
    parameters: dict[str, str]
    """The network's name for each role."""
    neighbours: set["Spot"] = field(default_factory=set, repr=False)
    """Those that it feeds or is fed by, with none in between."""
    earlier: set["Spot"] = field(default_factory=set, repr=False)
    later: set["Spot"] = field(default_factory=set, repr=False)


def lineup(network: Network) -> list[Spot]:
    """In graph order."""
    roles: dict[Layer, dict[str, str]] = {}
    for name, (layer, role, _) in network.named_parameters().items():
        roles.setdefault(layer, {})[role] = name
    spots: dict[Layer, Spot] = {}

    def follow(wiring: Wiring, arriving: Sequence[set[Spot]], holders: tuple[str, ...]) -> dict[Tensor, set[Spot]]:
        """For each tensor, the last spots that it came through."""
        last = dict(zip(wiring.inputs, arriving, strict=False))
        for call in wiring.calls:
            layer, sources = call.layer, [last.get(x, set()) for x in call.inputs]
            feeding: set[Spot] = set().union(*sources)
            if isinstance(layer, Network):
                inner = follow(layer.wiring, sources, (*holders, layer.given_name) if layer.given_name else holders)
                last |= {y: inner.get(end, set()) for y, end in zip(call.outputs, layer.outputs, strict=True)}
                continue
            if layer in roles:
                spot = spots.setdefault(layer, Spot(layer, network.wiring.names[layer], holders, roles[layer]))
                for source in feeding:
                    spot.earlier |= {source, *source.earlier}
                    spot.neighbours.add(source)
                    source.neighbours.add(spot)
                feeding = {spot}
            last |= dict.fromkeys(call.outputs, feeding)
        return last

    follow(network.wiring, (), ())
    for spot in spots.values():
        for source in spot.earlier:
            source.later.add(spot)
    return list(spots.values())

"""Lets whatever was made from a network find out that the network has been edited since."""

from nbnn.network.network import Network


class Outline:
    """A network's inputs, settings and parameters at one moment. Undoing the edits since makes it hold again."""

    edits_made = 0
    """In this process. While it stands, no outline needs comparing."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._held_at, self._marks = Outline.edits_made, _marks(network)

    def still_holds(self) -> bool:
        count = Outline.edits_made
        if count != self._held_at and _marks(self._network) == self._marks:
            self._held_at = count
        return count == self._held_at


def _marks(network: Network) -> list[object]:
    layers = [layer for layer in network.wiring.names if not layer.is_input]
    inputs = [(x.shape, x.dtype) for x in network.inputs]
    return [inputs, *((layer.revision, *layer.own_parameters.values()) for layer in layers)]

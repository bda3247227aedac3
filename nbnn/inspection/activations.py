"""The outputs of all of a network's layers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from nbnn.graph.checks import only_shown
from nbnn.graph.node import Array, Node, variable
from nbnn.network.network import Network
from nbnn.network.tensor import Call
from nbnn.network.trace import Trace, current_trace, tracing
from nbnn.runtime.inference import Inference


@dataclass(frozen=True)
class _Taps:
    """Equal for one network, so that its program is compiled once."""

    network: Network

    def __call__(self, inputs: Sequence[Node]) -> list[Node]:
        return [node for _, node in _named_outputs(self.network, inputs)]


def _named_outputs(network: Network, inputs: Sequence[Node]) -> list[tuple[str, Node]]:
    results: list[tuple[Call, Sequence[Node]]] = []
    current_trace().results = results
    outputs = network.trace(inputs)
    given = zip(network.input_names, network.inputs, inputs, strict=True)
    named = [(name, node.astype(x.dtype)) for name, x, node in given]
    seen: Counter[str] = Counter()
    for call, nodes in results:
        name = network.wiring.names[call.layer]
        for node in nodes:
            shown = node if node in set(outputs) else only_shown(node)
            named.append((f"{name}:{seen[name]}" if seen[name] else name, shown))
            seen[name] += 1
    return named


def activations_of(network: Network, inference: Inference, arrays: Sequence[Array]) -> dict[str, Array]:
    """A layer's further outputs, and those of its further calls, are named "name:1", "name:2" and so on."""
    values = inference.call(_Taps(network), arrays)
    with tracing(Trace()):
        named = _named_outputs(network, [variable(array.shape, array.dtype) for array in arrays])
    return {name: value for (name, _), value in zip(named, values, strict=True)}

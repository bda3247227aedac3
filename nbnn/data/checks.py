"""Checks the inputs of a network, whatever kind of data they come from."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from nbnn.data import frames, lazy_rows
from nbnn.data.arrays import check_row_counts, checked_array, input_arrays
from nbnn.data.batches import Parts
from nbnn.data.entries import require
from nbnn.data.tables import encoded_input, encoded_inputs, gathered_inputs, tables_in
from nbnn.graph.node import Array, Node
from nbnn.network.network import Network


def checked_inputs(
    network: Network, x: Any, source: str = "", *, finite: bool = True, nodes: Mapping[str, Node] | None = None
) -> list[Array]:
    """An array for each input. Of a large one on disk, only the first row is looked at."""
    if not lazy_rows.holds_large(x):
        dropped = network.label_names if isinstance(x, Mapping) else ()
        return input_arrays(
            encoded_inputs(network, x, source), nodes or network.input_nodes, source, dropped, finite=finite
        )
    require(found := gathered_inputs(network, x, source), network.input_names, "input")
    return checked_by_name(network, found, source)


def checked_by_name(network: Network, found: Mapping[str, Any], source: str = "") -> list[Array]:
    nodes = network.input_nodes
    labels = {name: f'the {source}input "{name}"' for name in nodes}

    def checked(name: str, given: Any) -> Array:
        return checked_array(encoded_input(network, name, given, source), nodes[name], labels[name])

    inputs = [lazy_rows.converted(found[name], partial(checked, name)) for name in nodes]
    check_row_counts(inputs, list(labels.values()))
    return inputs


def check_order(parts: Parts, source: str = "") -> None:
    sides = zip(parts, ("inputs", "targets", "sample weights"), strict=True)
    frames.refuse_other_order((table, f"the {source}{what}") for given, what in sides for table in tables_in(given))

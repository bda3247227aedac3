"""What a program needs beside the graph, to turn a table into its inputs and its scores into labels."""

import json

from nbnn.errors import FormatError
from nbnn.layers.table.encoder import TableEncoder
from nbnn.layers.table.lookups import Lookup, StringLookup
from nbnn.network.network import Network


def metadata_of(network: Network) -> dict[str, str]:
    """Each value is JSON."""
    vocabularies: dict[str, object] = {}
    for layer, name in network.wiring.names.items():
        if isinstance(layer, Lookup) and not layer.is_adapted:
            raise FormatError(f'{layer.title} "{name}" has no vocabulary yet.\nFit the model, or call its adapt.')
        if isinstance(layer, StringLookup):
            vocabularies[name] = layer.get_vocabulary()
        elif isinstance(layer, TableEncoder):
            vocabularies[name] = layer.columns
    found = {
        "class_names": network.class_names,
        "columns": network.columns,
        "vocabularies": vocabularies,
    }
    return {key: json.dumps(each, ensure_ascii=False) for key, each in found.items() if each}

"""Tells which arrays of a checkpoint are BMXNet's bits. They are labelled as floats, and only the symbol knows."""

import json
from contextlib import suppress
from pathlib import Path

from nbnn.formats import limits
from nbnn.formats.mxnet.binary import mark_binary_layers
from nbnn.formats.mxnet.symbol import read_heads


def packed_beside(checkpoint: Path) -> set[str]:
    """Their bare names, by the `<prefix>-symbol.json` beside `<prefix>-<epoch>.params`, if that can be read."""
    symbol = checkpoint.with_name(f"{checkpoint.stem.rpartition('-')[0]}-symbol.json")
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        if symbol.is_file() and symbol.stat().st_size <= limits.JSON_BYTES:
            return mark_binary_layers(read_heads(json.loads(symbol.read_bytes())))
    return set()

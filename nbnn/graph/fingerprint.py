"""Tells whether two graphs compute the same in the same steps."""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from hashlib import blake2b
from typing import Any

import numpy as np

from nbnn.graph.node import Node


def fingerprint(roots: Sequence[Node]) -> bytes:
    """Variables count by where they are first met, so list the inputs first. Gradient rules do not count."""
    nodes = list(dict.fromkeys(roots))
    places = {node: place for place, node in enumerate(nodes)}

    def described(value: Any) -> Any:
        if isinstance(value, Node):
            if places.setdefault(value, len(nodes)) == len(nodes):
                nodes.append(value)
            return places[value]
        if isinstance(value, np.ndarray):
            return blake2b(value.tobytes()).digest()
        if isinstance(value, list | tuple):
            return list(map(described, value))
        if is_dataclass(value):
            return type(value).__name__, [described(getattr(value, each.name)) for each in fields(value)]
        return None if callable(value) else value

    digest = blake2b(repr(described(roots)).encode())
    for node in nodes:  # It grows meanwhile.
        digest.update(repr(described((node.primitive, node.inputs, node.shape, node.dtype.num))).encode())
    return digest.digest()

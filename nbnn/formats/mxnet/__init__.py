"""MXNet's symbol files and checkpoints."""

from nbnn.formats.mxnet.importer import network_from_symbol

__all__ = ["network_from_symbol"]

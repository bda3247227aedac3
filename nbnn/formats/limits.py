"""How large and how deep a file may be. Each limit is far above real models, and is listed in docs/limits.md."""

JSON_BYTES = 2**28
# An empty list takes three bytes of text, and twenty times that in memory.
JSON_CONTAINERS = 10_000_000
# What safetensors reads, less room for its own list of the arrays.
GRAPH_BYTES = 90_000_000
ARRAYS = 1_000_000
# A few lines of nested models that each use the last twice would otherwise stand for billions of layers.
LAYERS = 200_000
MODEL_DEPTH = 50
TRACE_DEPTH = 12
"""Of loops and gradient rules inside each other."""
TABLE_BYTES = 2**30
"""For all that layers work out from their sizes when they are connected, such as the order of a flattened map."""
NUMBER_BITS = 4096
"""In a trace's arithmetic on sizes."""

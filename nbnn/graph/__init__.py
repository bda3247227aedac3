"""Static graphs of primitives: shapes, operations and their gradients."""

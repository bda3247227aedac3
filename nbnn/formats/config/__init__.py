"""A network's structure as plain JSON. docs/files.md describes the format."""

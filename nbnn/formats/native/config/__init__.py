"""A network's structure as plain JSON. docs/formats.md describes the format."""

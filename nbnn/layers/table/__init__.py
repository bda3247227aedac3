"""Layers for the columns of tables."""

__all__: list[str] = []

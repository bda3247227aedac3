"""Layers that resize, crop and augment maps."""

__all__: list[str] = []

"""Layers of one bit or a few: those that train, and the packed ones that they become."""

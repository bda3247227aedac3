"""Keras 3: its models, its `.keras` files, and its lists of weights."""

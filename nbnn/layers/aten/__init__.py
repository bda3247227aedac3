"""PyTorch's operators, by their names in ATen.

A function takes the arguments of all overloads by the names in their schemas, with `x` for `self` and `input`.
"""

"""ONNX's operators. Each has the inputs and attributes of the latest opset, under ONNX's names and defaults.

Where an input was once an attribute, it takes both. A type is named as NumPy names it.
"""

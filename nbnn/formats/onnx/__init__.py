"""Writes a network's prediction as an ONNX graph. Its rules are for primitives and ops, so a layer needs none.

Layers see plain integers for sizes. So the network is traced at several sample sizes, the graphs are walked side by
side, and a number that differs between them becomes a formula of sizes that ONNX reads when it runs.
"""

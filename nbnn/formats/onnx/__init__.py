"""Writes a network's prediction as an ONNX graph. Its rules are for primitives and ops, so a layer needs none.

The network is traced once, with free sizes. Their formulas become operators that the runtime works out.
`reading/` goes the other way.
"""

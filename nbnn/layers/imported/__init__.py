"""What the operators of all imported graphs share: the layer that runs one, and the maths that dialects agree on."""

"""MXNet's low-level interface: Module, CachedOp and Predictor."""

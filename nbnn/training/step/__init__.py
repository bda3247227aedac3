"""The training step as a compiled program, and the engine that plays it on a device."""

"""A run: its state machine, its thread, its history and its saves."""

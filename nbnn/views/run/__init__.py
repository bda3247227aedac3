"""The view of a run: its status, its curves and its controls."""

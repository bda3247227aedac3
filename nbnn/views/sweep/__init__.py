"""The view of `nbnn.sweep`: the curves of its trials, and their ranking."""

"""The view of `nbnn.compare`: overlaid curves, and a table of what differs."""

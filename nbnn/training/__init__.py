"""Losses, optimizers, the compiled training step, and the runs that play it in the background."""

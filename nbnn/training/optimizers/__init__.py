"""Optimizers, schedules of the learning rate, and the assignments that update parameters."""

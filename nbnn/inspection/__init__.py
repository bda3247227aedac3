"""Looks inside a network: what its layers cost, what they give, and how long they take."""

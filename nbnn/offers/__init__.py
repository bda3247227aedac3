"""Writes all code that nbnn offers, in the names and expressions of the user's notebook."""

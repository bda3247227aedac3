"""Reads and writes the files that hold parameters and models."""

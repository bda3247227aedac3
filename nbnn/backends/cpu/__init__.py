"""Runs plans on the CPU, as machine code that llvmlite compiles."""

"""Turns a program into a plan: fused kernels over preallocated buffers."""

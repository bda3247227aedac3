"""Turns a network with one-bit layers into one that stores bits, and computes with xor and popcount."""

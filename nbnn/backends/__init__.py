"""The devices that run programs: a NumPy reference, the CPU through llvmlite, and NVIDIA GPUs through CuPy."""

"""Runs networks on devices: parameters in device memory, compiled programs, and the checks on inputs."""

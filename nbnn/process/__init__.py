"""What concerns the whole process: exit, fork, signals and stdout."""

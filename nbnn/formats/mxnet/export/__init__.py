"""From a network to a symbol file and a checkpoint that MXNet loads."""

"""Files of named arrays, and the matching of their names with a network's parameters."""

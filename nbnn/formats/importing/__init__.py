"""From another framework's graph to a network. Each dialect brings a reader, a table of operators and some rules."""

"""MXNet's operators as a table, and the layers that imported graphs are made of."""

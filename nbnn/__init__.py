"""A neural-network workbench that lives in Jupyter."""

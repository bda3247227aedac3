"""A Dask cluster as a device: each worker computes its share of the rows of every batch."""

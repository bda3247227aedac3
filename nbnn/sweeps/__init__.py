"""`nbnn.sweep`: many settings trained side by side, here or on a Dask cluster."""

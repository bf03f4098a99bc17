"""Execution of batches in this process, on local workers or on a Dask client."""

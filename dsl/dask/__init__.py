"""Kernels on Dask arrays."""

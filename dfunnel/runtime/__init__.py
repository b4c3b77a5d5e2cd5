"""Dask: the cluster, mapping and reducing over chunks, progress, and the dashboard."""

"""Map and reduce over rows on Dask, with checkpoints, crash isolation and progress. It knows nothing of images."""

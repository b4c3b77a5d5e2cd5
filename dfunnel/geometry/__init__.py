"""Coordinates, the common frame, warps and resampling."""

"""Align large image collections without labels."""

__version__ = "0.1.0"

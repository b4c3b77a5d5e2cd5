"""Boxes, landmark formats, and the tables of results."""

"""The feature-texture similarity measure (Fan and Sung, 2000), on arrays.

A point here is the complex number x + iy, so a similarity is z ↦ factor · z + shift, and a shape is a row of points.
"""

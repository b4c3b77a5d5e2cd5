"""Congealing whole photographs on a pretrained network's features: the 2007 paper's loop with another alphabet.

The network takes a *glimpse* of each photograph, and describes its cells. A *template* is the mean of those features
over the aligned collection, and stands for the distribution field. The sequence of templates is the funnel.
Places on a grid of cells are complex numbers, column + i · row.
"""

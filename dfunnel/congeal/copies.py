"""Copies of one picture agree wherever they lie, so they must not shape the field as other images do."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from dfunnel.congeal.background import MIN_IMAGES, framed_stack
from dfunnel.congeal.coarse_search import Placements
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array

THUMBNAIL = 24  # pixels a side: compression and resizing hardly change so small a picture
SAME = 0.995  # correlation of two thumbnails of one picture
UNLIKE = 0.7  # likewise, of a recurring picture with the usual other one; frames of one scene are more alike
RECURS = 3  # times in a sample


def distinct_rows(digests: Array, least: int) -> tuple[Array, Array]:
    """For exact copies: the first row of each image, and each row's place among those; or every row, if too few would
    be left."""
    _, firsts, groups = np.unique(digests, return_index=True, return_inverse=True)
    if len(firsts) < least:
        return np.arange(len(digests)), np.arange(len(digests))
    return np.sort(firsts), firsts.argsort().argsort()[groups]


def recurring(sample: Sequence[WorkingImage], least: int) -> Array:
    """Thumbnails of pictures that recur in other sizes or encodings, as placeholders do, among enough other images."""
    small = thumbnails(sample)
    correlations = small @ small.T
    recurs = (correlations > SAME).sum(axis=1) >= RECURS
    if np.sum(~recurs) < max(least, MIN_IMAGES):
        return small[:0]
    is_first = ~np.tril((correlations > SAME) & recurs, -1).any(axis=1)
    found: Array = small[recurs & is_first & (np.median(correlations[:, ~recurs], axis=1) < UNLIKE)]
    return found


def matched(pictures: Array, images: Sequence[WorkingImage]) -> Placements:
    """The images as they were framed, with the likest of those thumbnails as the view, and the correlation."""
    correlations = thumbnails(images) @ pictures.T
    return replace(
        Placements.as_framed(len(images)), scores=correlations.max(axis=1), views=correlations.argmax(axis=1)
    )


def repeats(matches: Placements, least: int) -> Array:
    """Which images show one of those pictures again, so that each counts once; none, if too few would be left."""
    again = matches.scores > SAME
    again[np.flatnonzero(again)[np.unique(matches.views[again], return_index=True)[1]]] = False
    return again if np.sum(~again) >= least else np.zeros_like(again)


def thumbnails(images: Sequence[WorkingImage]) -> Array:
    """Flat, with a mean of 0 and a length of 1."""
    stack = framed_stack(images, (4 * THUMBNAIL, 4 * THUMBNAIL))
    pixels = np.array(
        [cv2.resize(each, (THUMBNAIL,) * 2, interpolation=cv2.INTER_AREA).ravel() for each in stack], float
    )
    pixels -= pixels.mean(axis=1, keepdims=True)
    unit: Array = pixels / np.linalg.norm(pixels, axis=1, keepdims=True).clip(1)
    return unit

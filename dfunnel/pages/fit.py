"""The report of `ftsm fit`."""

from typing import Any

import cv2
import numpy as np

from dfunnel.ftsm.fit import FitStates
from dfunnel.ftsm.model import LandmarkModel
from dfunnel.ftsm.texture import model_image, normalised_images
from dfunnel.geometry.matrices import as_pairs
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.images.original import Original
from dfunnel.pages.page import Findings, report
from dfunnel.pages.tiles import Tile, are_outside
from dfunnel.results import OK, Fits
from dfunnel.rows import Array

ZOOM = 2
SHOWN_POSES, SHOWN_TEXTURES = 4, 8


def fit_page(findings: Findings, fits: Fits, model: LandmarkModel, stories: list[dict[str, Any]]) -> str:
    outside = {row: int(are_outside(fits.landmarks[row], fits.sizes[row]).sum()) for row in findings.tiles}
    return report("fit.html", findings, stories=stories, outside=outside, **model_pictures(model))


def model_pictures(model: LandmarkModel) -> dict[str, Any]:
    texture = model.texture
    eigenfaces = [
        cv2.resize(image * texture.mask, None, fx=ZOOM, fy=ZOOM)
        for image in texture.drawn(np.r_[[texture.mean], texture.components[: SHOWN_TEXTURES - 1]])
    ]
    poses = [pose_strip(model, component) for component in range(min(SHOWN_POSES, len(model.pose.spreads)))]
    return {"eigenfaces": eigenfaces, "poses": poses}


def pose_strip(model: LandmarkModel, component: int) -> list[Array]:
    """The mean texture, from two standard deviations one way along a pose component to two the other."""
    unit, alpha = np.eye(len(model.pose.spreads))[component] * model.pose.spreads, np.zeros(len(model.texture.spreads))
    return [model_image(model.pose, model.texture, alpha, unit * amount, ZOOM) for amount in range(-2, 3)]


def landmark_tile(original: Original, points: Array, status: str) -> Array:
    """The points of a fit that failed say nothing of where the object is."""
    points = points[np.isfinite(points[:, 0])]
    return (Tile.round(original, points) if status == OK else Tile.whole(original)).marked(points).pixels


def story(model: LandmarkModel, original: Original, image: WorkingImage, states: list[FitStates]) -> dict[str, Any]:
    """One fit: its start and its accepted steps, and the model's account of where it ended."""
    last = states[-1]
    tile = Tile.round(original, as_pairs(last.shapes[0]))
    return {
        "steps": [
            (
                tile.marked(as_pairs(state.shapes[0])).pixels,
                f"{f'Step {step}' if step else 'Start'}: S = {state.s[0]:.2f}",
            )
            for step, state in enumerate(states)
        ],
        "model": model_image(model.pose, model.texture, last.alpha[0], last.gamma[0], ZOOM),
        "normalised": normalised_images(model.pose, [image], last.shapes, ZOOM)[0],
    }

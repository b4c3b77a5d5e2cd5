"""The report of `ftsm fit`."""

from typing import Any

import cv2
import numpy as np

from dfunnel.ftsm.fit import FitStates
from dfunnel.ftsm.model import LandmarkModel
from dfunnel.ftsm.texture import model_image, normalised_images
from dfunnel.geometry.matrices import as_pairs, move
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.pages import figures
from dfunnel.pages.page import Findings, report
from dfunnel.rows import Array

SIDE, ZOOM = 220, 2
SHOWN_POSES, SHOWN_TEXTURES = 4, 8


def fit_page(findings: Findings, model: LandmarkModel, stories: list[dict[str, Any]]) -> str:
    return report("fit.html", findings, stories=stories, **model_pictures(model))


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


def landmark_tile(image: WorkingImage, points: Array, around: Array | None = None) -> Array:
    points = points[np.isfinite(points[:, 0])]
    tile, to_tile = figures.round_points(image, points if around is None else around, 0.25, SIDE)
    return figures.marked(tile, move(to_tile, points))


def story(model: LandmarkModel, image: WorkingImage, states: list[FitStates]) -> dict[str, Any]:
    """One fit: its start and its accepted steps, and the model's account of where it ended."""
    last = states[-1]
    around = as_pairs(last.shapes[0])
    return {
        "steps": [
            (
                landmark_tile(image, as_pairs(state.shapes[0]), around),
                f"{f'Step {step}' if step else 'Start'}: S = {state.s[0]:.2f}",
            )
            for step, state in enumerate(states)
        ],
        "model": model_image(model.pose, model.texture, last.alpha[0], last.gamma[0], ZOOM),
        "normalised": normalised_images(model.pose, [image], last.shapes, ZOOM)[0],
    }

"""Check the FTSM paper's claims on the turning heads. Usage: ftsm_claims.py STRIPS.png"""

import sys

import cv2
import numpy as np
from measuring import DATA, row

from dfunnel import FTSM
from dfunnel.annotations.landmarks import read_landmarks
from dfunnel.annotations.scores import landmark_scores
from dfunnel.files.location import Location
from dfunnel.ftsm.fit import iterates
from dfunnel.ftsm.model import PIXEL_FORMAT, LandmarkModel
from dfunnel.ftsm.shapes import placement
from dfunnel.ftsm.texture import normalised_images
from dfunnel.geometry.matrices import as_complex
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.images.listing import find_images
from dfunnel.images.reading import read_working_images
from dfunnel.pages.fit import pose_strip

MOVED = 3 + 12  # the frame, and this many pose components less three


def gauss_newton(model: LandmarkModel, image: WorkingImage, shape: np.ndarray) -> np.ndarray:
    """The baseline: minimise S_text alone, with α projected out, by damped Gauss–Newton on numerical derivatives."""
    pose, texture = model.pose, model.texture
    units = np.r_[[0.05] * 3, pose.spreads][:MOVED, None] * pose.basis[:MOVED]

    def residuals(shapes: np.ndarray) -> np.ndarray:
        seen = texture.textures(normalised_images(pose, [image] * len(shapes), shapes))
        return (seen - texture.synthesise(texture.alpha(seen))).astype(float)

    for _ in range(40):
        moves, now = units * placement(pose.prototype, shape[None])[0], residuals(shape[None])[0]
        jacobian = (residuals(shape + 0.15 * moves) - residuals(shape - 0.15 * moves)) / 0.3
        step = -np.linalg.solve(jacobian @ jacobian.T + 10 * np.eye(MOVED), jacobian @ now)
        tried = shape + np.array([[4], [2], [1], [0.5]]) * (step @ moves)
        costs = (residuals(tried) ** 2).sum(axis=1)
        if costs.min() >= now @ now:
            break
        shape = tried[costs.argmin()]
    return shape


def main(strips: str) -> None:
    fitter = FTSM().fit(DATA / "poses/train/images", DATA / "poses/train/landmarks.csv")
    model, pose = fitter.model_, fitter.model_.pose
    cv2.imwrite(strips, np.vstack([np.hstack(pose_strip(model, component)) for component in range(4)]))
    row("share of pose variance", *(pose.spreads[:4] ** 2 / (pose.spreads**2).sum()).tolist())

    known = read_landmarks(Location.of(DATA / "poses/test/landmarks.csv")).shapes
    images = read_working_images(
        find_images([DATA / "poses/test/images" / shape.file for shape in known]).images, PIXEL_FORMAT
    )[0]
    truth = as_complex(np.array([shape.points for shape in known]))
    gamma, factors, shifts = pose.split(truth)
    far = np.zeros_like(gamma)
    far[:, :3] = -2 * np.sign(gamma[:, :3]) * pose.spreads[:3]  # two standard deviations the wrong way, in each
    starts = pose.shapes(far, factors, shifts)
    ends = {"the far-off start": starts}
    ends["Gauss–Newton on S_text"] = np.array([gauss_newton(model, *each) for each in zip(images, starts, strict=True)])
    for matcher in ("edges", "learned"):
        ends[matcher] = list(iterates(fitter.set_params(matcher=matcher)._model(), images, starts))[-1].shapes
    for name, shapes in ends.items():
        row(name, {key: round(float(value), 2) for key, value in landmark_scores(truth, shapes).items()})


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)

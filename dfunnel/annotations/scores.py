"""How close a result comes to known landmarks. Shapes are (N, L) complex, with NaN for a missing point."""

import math

import numpy as np

from dfunnel.ftsm.shapes import point_errors
from dfunnel.geometry.matrices import as_complex, as_pairs, fit_similarity, is_mirrored, move
from dfunnel.geometry.warp import Warp
from dfunnel.rows import Array

LOST = 15  # % of the gap, beyond an image's own floor
OFF, NEAR = 10, 5  # % of the object's size
TRANSFERS = 1000  # images, at most, between which landmarks are carried


def run_scores(original: Array, warps: Warp, names: tuple[str, ...]) -> dict[str, float]:
    """Of (N, L, 2) landmarks. When they are carried, a mirrored image's left ones are the others' right."""
    aligned, mirrored = warps.forward(original), is_mirrored(warps.matrix)
    spreads = spread_scores(as_complex(_one_way(original) if mirrored.any() else original), as_complex(aligned))
    twins = [name.replace("left", "right") if "left" in name else name.replace("right", "left") for name in names]
    swapped = np.array([names.index(twin) if twin in names else own for own, twin in enumerate(twins)])
    order = np.where(mirrored[:, None], swapped, np.arange(len(names)))[..., None]
    return spreads | transfer_scores(
        np.take_along_axis(original, order, 1), np.take_along_axis(aligned, order, 1), warps
    )


def _one_way(shapes: Array) -> Array:
    """Each mirrored, if it then fits the fullest better. The run's own choice would hide its mistakes."""
    fullest, both = shapes[np.isfinite(shapes).sum(axis=(1, 2)).argmax()], (shapes, shapes * [-1, 1])
    own, mirrored = (
        np.nansum((move(fit_similarity(each, fullest), each) - fullest) ** 2, axis=(1, 2)) for each in both
    )
    return np.where((own <= mirrored)[:, None, None], *both)


def spread_scores(original: Array, aligned: Array) -> dict[str, float]:
    """`spread` is the mean distance of aligned landmarks from their median places, in % of the gap between the first
    two. `floor` is what remains when each image is aligned by its landmarks, since objects differ."""
    points = as_pairs(original)
    ideal = as_complex(move(fit_similarity(points, np.nanmedian(points, axis=0)), points))
    spreads, floors = _distances(aligned), _distances(ideal)
    return {
        "spread": spreads.mean(),
        "floor": floors.mean(),
        "excess": (spreads - floors).mean(),
        "lost_percent": 100 * np.mean(spreads - floors > LOST),
    }


def _distances(shapes: Array) -> Array:
    middle = as_complex(np.nanmedian(as_pairs(shapes), axis=0))
    distances: Array = 100 * np.nanmean(np.abs(shapes - middle), axis=1) / abs(middle[0] - middle[1])
    return distances


def transfer_scores(original: Array, aligned: Array, warps: Warp) -> dict[str, float]:
    """Every landmark is carried through the aligned frame into every other image. Errors are in % of the longer side of
    the landmarks' box there. Here shapes are (N, L, 2)."""
    if len(original) < 2:
        return {}
    sizes = (np.nanmax(original, axis=1) - np.nanmin(original, axis=1)).max(axis=1)
    rows, errors = np.arange(0, len(original), math.ceil(len(original) / TRANSFERS)), []
    for row in rows[sizes[rows] > 0].tolist():
        carried = warps[row].inverse(aligned[rows[rows != row]].reshape(-1, 2)).reshape(-1, *original.shape[1:])
        misses = 100 * np.linalg.norm(carried - original[row], axis=2) / sizes[row]
        errors.append(misses[np.isfinite(misses)].astype(np.float32))
    every = np.concatenate([*errors, []])
    if not len(every):
        return {}
    return {"transfer_error": every.mean(), "pck10": 100 * np.mean(every < OFF), "pck5": 100 * np.mean(every < NEAR)}


def landmark_scores(truth: Array, found: Array) -> dict[str, float]:
    """`error` is in % of the mean side of the true landmarks' box. As in Fan and Sung, a fit is good if at most 2 in
    24 points are off, and misaligned if more than 5 in 24 are."""
    errors = 100 * point_errors(truth, found)
    off, not_near = ((errors > limit).sum(axis=1) / np.isfinite(errors).sum(axis=1) for limit in (OFF, NEAR))
    shares = {"good_percent": off <= 2 / 24, "precise_percent": not_near <= 2 / 24, "misaligned_percent": off > 5 / 24}
    return {"error": np.nanmean(errors)} | {name: 100 * share.mean() for name, share in shares.items()}

"""The report of `congeal` and `funnel`."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from dfunnel.congeal.field import entropy
from dfunnel.congeal.funnel import View
from dfunnel.congeal.level import Level, placings
from dfunnel.congeal.model import Model
from dfunnel.congeal.trace import Trace
from dfunnel.features.simd import WIDTH
from dfunnel.geometry.frame import Grid
from dfunnel.geometry.matrices import Array, similarity
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.pages import figures
from dfunnel.pages.charts import entropy_chart
from dfunnel.pages.page import Findings, report
from dfunnel.results import Alignment

PATCH = 32  # pixels
PATCH_IMAGES = 12  # whose best match for a cluster is averaged into its patch


def alignment_page(findings: Findings, alignment: Alignment, model: Model, traces: list[Trace], means: Array) -> str:
    views = [
        {"count": np.count_nonzero(alignment.view == number), "before": means[number, 0], "after": means[number, 1]}
        | _maps(view, traces[number] if traces else None)
        for number, view in enumerate(model.funnel.views)
    ]
    return report("alignment.html", findings, views=views)


def _maps(view: View, trace: Trace | None) -> dict[str, Any]:
    """Without a trace, only what the funnel itself holds."""
    level, field = view.stages[-1].level, view.stages[-1].fields[-1]
    whole = Grid.covering(-level.frame.half, level.frame.half, max(level.frame.half) * 2 / figures.TILE)
    maps = {"entropy": figures.heat(entropy(field)), "window": figures.stretched(level.window.weights(whole))}
    if trace is None:
        return maps | {"animation": None, "curve": None, "patches": []}
    mean = cv2.resize(trace.means[-1], whole.size)
    maps["window"] = (mean * (0.15 + 0.85 * np.sqrt(level.window.weights(whole)))).astype(np.uint8)
    patches = _patches(level, trace.pictures[:PATCH_IMAGES], trace.poses[:PATCH_IMAGES])
    return maps | {
        "animation": figures.animation(trace.means),
        "curve": entropy_chart(trace.entropies),
        "patches": patches,
    }


def _patches(level: Level, pictures: Sequence[WorkingImage], poses: Array) -> list[Array]:
    """For each cluster, the mean of the places where it is likeliest in a few images."""
    if level.codebook.centres is None:
        return []
    posteriors, maps = level.describe(pictures, poses), placings(pictures, level.frame) @ poses @ level.grid.to_frame
    best = posteriors.reshape(*posteriors.shape[:2], -1, WIDTH).argmax(axis=2).reshape(len(pictures), -1)
    rows, columns = np.divmod(best[:, : len(level.codebook.centres)], level.grid.size[0])
    around = maps[:, None] @ similarity(columns - 2.5, rows - 2.5, 0, 5 / PATCH)
    views = [
        [picture.resample(matrix, (PATCH, PATCH)) for matrix in some]
        for picture, some in zip(pictures, around, strict=True)
    ]
    return [figures.stretched(patch) for patch in np.mean(views, axis=0)]

"""The report of `congeal` and `funnel`."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from dfunnel.congeal.field import entropy
from dfunnel.congeal.funnel import View
from dfunnel.congeal.level import Level
from dfunnel.congeal.trace import Trace
from dfunnel.dense.funnel import node_grid
from dfunnel.geometry.frame import Grid
from dfunnel.geometry.matrices import fitting, similarity
from dfunnel.geometry.pca import principal_components
from dfunnel.geometry.warp import Warp
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.pages import figures
from dfunnel.pages.charts import entropy_chart
from dfunnel.pages.page import Findings, report
from dfunnel.results import Alignments
from dfunnel.rows import Array
from dfunnel.semantic.funnel import AnyFunnel, TemplateView
from dfunnel.semantic.template import Template

SHAPES, SIGMAS = 3, (-2, 0, 2)  # the components that are shown, and at how many standard deviations
PATCH = 32  # pixels
PATCH_IMAGES = 12  # whose best match for a cluster is averaged into its patch


def alignment_page(
    findings: Findings, alignments: Alignments, funnel: AnyFunnel, traces: list[Trace], means: Array, counts: Array
) -> str:
    """`means` are (views, before and after, height, width, 3), and of `counts` images in each view."""
    views = [
        {"count": np.count_nonzero(alignments.view == number), "before": means[number, 0], "after": means[number, 1]}
        | {"averaged": counts[number]}
        | _maps(funnel.views[number], traces[number] if traces else None)
        | {"shapes": _shape_strips(funnel, number, means[number, 1]) if funnel.dense else []}
        for number in range(len(funnel.views))
    ]
    return report("alignment.html", findings, views=views, fill=funnel.framing.fill)


def template_picture(template: Template) -> Array:
    """Cells with like features have like colours, and are as bright as they count."""
    features = template.features.reshape(template.window.size, -1)
    centred = features - template.active.weights @ template.active.features
    colours = centred @ principal_components(centred * np.sqrt(template.window.reshape(-1, 1)), 3)[0].T
    colours = figures.stretched(colours).reshape(*template.window.shape, 3) * np.sqrt(template.window)[..., None]
    return cv2.resize(colours.astype(np.uint8), fitting(template.size, figures.TILE, enlarge=True)[1])


def _shape_strips(funnel: AnyFunnel, view: int, mean: Array) -> list[dict[str, Any]]:
    """The mean image in the shapes that the first few components lead to."""
    dense, (to_mean, size), strips = funnel.dense[view], fitting(funnel.canvas.size, max(mean.shape[:2])), []
    for component, spread in zip(dense.shape.components[:SHAPES], dense.shape.spreads, strict=False):
        grids = dense.displacements(np.outer(SIGMAS, spread * component), to_mean @ funnel.canvas.from_frame, size)
        warps = (Warp(np.eye(2, 3), grid, node_grid(size)[0]).inverted(size) for grid in grids)
        pictures = [warp.resample(mean, size, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE, [0] * 3) for warp in warps]
        strips += [{"pictures": pictures, "spread": spread}] * bool(spread)
    return strips


def _maps(view: View | TemplateView, trace: Trace | None) -> dict[str, Any]:
    """Without a trace, only what the funnel itself holds."""
    if isinstance(view, TemplateView):
        return {"template": template_picture(view.templates[-1])}
    level, field = view.levels[-1].level, view.levels[-1].fields[-1]
    whole = Grid.covering(-level.frame.half, level.frame.half, max(level.frame.half) * 2 / figures.TILE)
    maps = {"entropy": figures.heat(entropy(field)), "window": figures.stretched(level.window.weights(whole))}
    if trace is None:
        return maps | {"animation": None, "curve": None, "patches": []}
    mean = figures.rgb(cv2.resize(trace.means[-1], whole.size))
    maps["window"] = (mean * (0.15 + 0.85 * np.sqrt(level.window.weights(whole)))[..., None]).astype(np.uint8)
    patches = _patches(level, trace.images[:PATCH_IMAGES], trace.transforms[:PATCH_IMAGES])
    return maps | {
        "animation": figures.animation(trace.means),
        "curve": entropy_chart(trace.entropies),
        "patches": patches,
    }


def _patches(level: Level, images: Sequence[WorkingImage], transforms: Array) -> list[Array]:
    """For each cluster, the mean of the places where it is likeliest in a few images."""
    if level.features.clusters <= 2:  # black and white need no picture
        return []
    posteriors, maps = (
        level.describe(images, transforms),
        level.frame.to_originals(images, transforms) @ level.grid.to_frame,
    )
    best = posteriors.reshape(len(images), -1, posteriors.shape[-1]).argmax(axis=1)
    rows, columns = np.divmod(best[:, : level.features.clusters], level.grid.size[0])
    around = maps[:, None] @ similarity(columns - 2.5, rows - 2.5, 0, 5 / PATCH)
    patches = [
        [image.resample(matrix, (PATCH, PATCH)) for matrix in some] for image, some in zip(images, around, strict=True)
    ]
    return [figures.stretched(patch) for patch in np.mean(patches, axis=0)]

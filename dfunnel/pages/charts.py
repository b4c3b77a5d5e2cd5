"""The numbers behind the pages' two SVG charts, which `templates/parts.html` draws in a box of 100 × 100."""

from typing import Any

import numpy as np

from dfunnel.results import OK, Results

BINS = 40


def entropy_chart(levels: list[list[float]]) -> dict[str, Any] | None:
    """Each level has its own codebook and window, so its curve shows the fall from its own start."""
    falls = [np.array(level) - level[0] for level in levels if len(level) > 1]
    if not falls:
        return None
    curve = np.cumsum([0, *np.concatenate([np.diff(fall) for fall in falls])])
    low, high = float(curve.min()), float(curve.max())
    xs, ys = np.linspace(0, 100, len(curve)), 100 * (high - curve) / max(high - low, 1e-9)
    starts = np.cumsum([len(fall) - 1 for fall in falls])[:-1]
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
    return {
        "points": points,
        "rules": xs[starts].tolist(),
        "top": f"{high:.2f}",
        "bottom": f"{low:.2f}",
        "left": 0,
        "right": len(curve) - 1,
    }


def quality_chart(results: Results) -> dict[str, Any] | None:
    quality = results.quality[results.readable]
    if not len(quality):
        return None
    counts, edges = np.histogram(quality, BINS, (min(quality.min(), 0), max(quality.max(), 0.01)))
    poor = np.histogram(results.quality[results.readable & (results.status != OK)], edges)[0]
    heights = np.where([counts, poor], np.maximum(100 * np.array([counts, poor]) / counts.max(), 2), 0)
    bars = [(100 * i / BINS, float(total), float(bad)) for i, (total, bad) in enumerate(heights.T)]
    return {
        "bars": bars,
        "top": f"{counts.max():,}",
        "bottom": 0,
        "left": f"{edges[0]:.2f}",
        "right": f"{edges[-1]:.2f}",
    }

"""What all pages share."""

import functools
import platform
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cv2
import dask
import numba
import numpy as np
import zarr
from jinja2 import Environment, PackageLoader, StrictUndefined

from dfunnel import __version__
from dfunnel.geometry.matrices import Array
from dfunnel.images.collection import WHOLE, Collection
from dfunnel.pages.charts import quality_chart
from dfunnel.pages.figures import uri
from dfunnel.results import OK, POOR, Results
from dfunnel.text import printable

WORST, TYPICAL, BEST = 18, 6, 6
LISTED = 200  # images that need checking, by name


@functools.cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("dfunnel.pages"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"uri": uri, "text": printable}
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def choose_examples(verdicts: Results) -> dict[str, Array]:
    """The rows to show under each heading, worst first."""
    readable = np.flatnonzero(verdicts.readable)
    order = readable[np.lexsort((verdicts.quality[readable], verdicts.status[readable] == OK))]
    worst, rest = np.split(order, [min(WORST, (len(order) + 1) // 2)])
    rest, best = np.split(rest, [len(rest) - min(BEST, len(rest) // 2)])
    middle = max(0, min(len(order) // 2 - len(worst), len(rest)) - TYPICAL // 2)
    return {"Worst": worst, "Typical": rest[middle : middle + TYPICAL], "Best": best[::-1]}


@dataclass(frozen=True)
class Findings:
    """What every report shows."""

    images: Collection
    verdicts: Results
    tiles: Mapping[int, tuple[Array, ...]]  # pictures of the rows that `choose_examples` chose
    summary: list[str]
    command: str


def report(template: str, findings: Findings, **values: Any) -> str:
    images, verdicts, summary = findings.images, findings.verdicts, findings.summary

    def entry(row: int) -> dict[str, Any]:
        part = "" if images.parts[row] == WHOLE else f" (part {images.parts[row]})"
        verdict = {"status": verdicts.status[row], "reason": verdicts.reason[row], "quality": verdicts.quality[row]}
        return {"name": f"{images.keys[row]}{part}", "tiles": findings.tiles.get(row, ()), **verdict}

    unreadable, poor = np.flatnonzero(~verdicts.readable), np.flatnonzero(verdicts.status == POOR)
    libraries = ", ".join(f"{module.__name__} {module.__version__}" for module in (np, cv2, numba, dask, zarr))
    return render(
        template,
        summary=summary,
        worked=np.mean(verdicts.status == OK) >= 0.8 and not any("run again" in line for line in summary),
        galleries={
            title: [entry(row) for row in rows.tolist()]
            for title, rows in choose_examples(verdicts).items()
            if len(rows)
        },
        failures=[entry(row) for row in (*unreadable[:LISTED], *poor[verdicts.quality[poor].argsort()[:LISTED]])],
        failed=len(unreadable) + len(poor),
        histogram=quality_chart(verdicts),
        command=findings.command,
        versions=f"dfunnel {__version__}, Python {platform.python_version()}, {libraries}",
        **values,
    )


def notebook(verdicts: Results | None, title: str = "", pictures: dict[str, Array] | None = None) -> str:
    histogram = quality_chart(verdicts) if verdicts else None
    return render("notebook.html", title=title or repr(verdicts)[1:-1], histogram=histogram, pictures=pictures or {})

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

from dfunnel.files.names import WHOLE
from dfunnel.images.collection import Collection
from dfunnel.pages.charts import quality_chart
from dfunnel.pages.figures import uri
from dfunnel.pages.run import Run
from dfunnel.pages.summary import sentences
from dfunnel.results import FEW_OK, MAX_ERROR, OK, POOR, Results, Summary
from dfunnel.rows import Array
from dfunnel.text import printable
from dfunnel.version import __version__

WORST, TYPICAL, BEST = 18, 6, 6  # images shown: whole rows of the page
LISTED = 200  # images that need checking, by name, so that the page stays small


@functools.cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("dfunnel.pages"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"uri": uri, "text": printable}
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def choose_examples(results: Results) -> dict[str, Array]:
    """The rows to show under each heading, worst first."""
    readable = np.flatnonzero(results.readable)
    order = readable[np.lexsort((results.quality[readable], results.status[readable] == OK))]
    worst, rest = np.split(order, [min(WORST, (len(order) + 1) // 2)])
    rest, best = np.split(rest, [len(rest) - min(BEST, len(rest) // 2)])
    middle = max(0, min(len(order) // 2 - len(worst), len(rest)) - TYPICAL // 2)
    return {"Worst": worst, "Typical": rest[middle : middle + TYPICAL], "Best": best[::-1]}


@dataclass(frozen=True)
class Findings:
    """What every report shows."""

    images: Collection
    results: Results
    tiles: Mapping[int, tuple[Array, ...]]  # pictures of the rows that `choose_examples` chose
    summary: Summary
    run: Run


def report(template: str, findings: Findings, **values: Any) -> str:
    images, results, summary = findings.images, findings.results, findings.summary

    def entry(row: int) -> dict[str, Any]:
        verdict = {"status": results.status[row], "reason": results.reason[row], "quality": results.quality[row]}
        return {"row": row, "name": name_of(images, row), "tiles": findings.tiles.get(row, ()), **verdict}

    unreadable, poor = np.flatnonzero(~results.readable), np.flatnonzero(results.status == POOR)
    return titled(
        template,
        summary,
        findings.run,
        galleries={
            title: [entry(row) for row in rows.tolist()]
            for title, rows in choose_examples(results).items()
            if len(rows)
        },
        failures=[entry(row) for row in (*unreadable[:LISTED], *poor[results.quality[poor].argsort()[:LISTED]])],
        failed=len(unreadable) + len(poor),
        histogram=quality_chart(results),
        median=np.median(results.quality[results.readable]),
        **values,
    )


def titled(template: str, summary: Summary, run: Run, **values: Any) -> str:
    """A page that begins with the verdict, and ends with how it was made."""
    libraries = ", ".join(f"{module.__name__} {module.__version__}" for module in (np, cv2, numba, dask, zarr))
    (first, *rest), (verdict, has_failed) = sentences(summary), _verdict(summary)
    return render(
        template,
        run=run,
        summary=[f"{verdict} {first}".strip(), *rest],
        outcome="failed" if has_failed else "worked" if summary.worked else "doubtful",
        versions=f"dfunnel {__version__}, Python {platform.python_version()}, {libraries}",
        **values,
    )


def _verdict(summary: Summary) -> tuple[str, bool]:
    """The words that go before the summary, and whether the job failed. An alignment's summary has its own."""
    if summary.aligned is not None:
        return "", not summary.is_aligned
    if not summary.landmarks:
        if summary.counts[OK] < FEW_OK * (summary.counts[OK] + summary.counts[POOR]):
            return "Not fitted.", True
        return "Fitted." if summary.worked else "Partly fitted.", False
    if summary.error is None:
        return "Trained, but not measured.", False
    if summary.error >= 100 * MAX_ERROR:
        return "Not usable.", True
    return "Trained." if summary.worked else "Trained, with examples to check.", False


def name_of(images: Collection, row: int) -> str:
    return f"{images.keys[row]}{'' if images.parts[row] == WHOLE else f' (part {images.parts[row]})'}"


def notebook(results: Results | None, title: str = "", pictures: dict[str, Array] | None = None) -> str:
    histogram = quality_chart(results) if results else None
    return render("notebook.html", title=title or repr(results)[1:-1], histogram=histogram, pictures=pictures or {})

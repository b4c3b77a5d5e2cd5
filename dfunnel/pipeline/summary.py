"""What every job's summary holds."""

import json
from collections.abc import Sequence

import numpy as np

from dfunnel.errors import require
from dfunnel.images.collection import Collection
from dfunnel.results import Results, Summary

SUMMARY = "summary.json"
NAMED_FAULTS = 3  # unreadable files: a terminal has room for a few, and the table has them all


def require_readable(images: Collection, results: Results) -> None:
    require(results.readable.any(), f"none of the images can be read ({images.keys[0]}: {results.reason[0]})")


def summarise(images: Collection, results: Results, notes: Sequence[str]) -> Summary:
    faults = [[str(images.keys[row]), results.reason[row]] for row in np.flatnonzero(~results.readable)[:NAMED_FAULTS]]
    return Summary(results.counts, faults, notes=[f"Note: {note}." for note in notes])


def summary_json(summary: Summary) -> bytes:
    """For scripts."""
    values = {"counts": summary.counts, "aligned": summary.is_aligned, "features": summary.features}
    return json.dumps(
        values | {"choice": summary.choice, "advice": summary.advice, "measures": summary.measures}, indent=1
    ).encode()

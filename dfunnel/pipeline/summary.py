"""The first lines of every job's closing summary."""

import numpy as np

from dfunnel.errors import require
from dfunnel.images.collection import Collection
from dfunnel.results import Results

SHOWN = 3  # unreadable files, by name


def require_readable(images: Collection, verdicts: Results) -> None:
    require(verdicts.readable.any(), f"none of the images can be read ({images.keys[0]}: {verdicts.reason[0]})")


def verdict_lines(images: Collection, verdicts: Results) -> list[str]:
    unreadable = np.flatnonzero(~verdicts.readable)
    lines = [
        f"{verdicts.tally}.",
        *(f"Unreadable: {images.keys[row]}: {verdicts.reason[row]}." for row in unreadable[:SHOWN]),
    ]
    return lines + [f"The table gives the reasons for the other {len(unreadable) - SHOWN:,}."] * (
        len(unreadable) > SHOWN
    )

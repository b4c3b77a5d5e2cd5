"""The first lines of every job's closing summary."""

import numpy as np

from dfunnel.errors import require
from dfunnel.io.collection import Collection
from dfunnel.results import Verdicts

SHOWN = 3  # unreadable files, by name


def require_readable(images: Collection, verdicts: Verdicts) -> None:
    require(verdicts.readable.any(), f"none of the images can be read ({images.keys[0]}: {verdicts.reason[0]})")


def verdict_lines(images: Collection, verdicts: Verdicts) -> list[str]:
    unreadable = np.flatnonzero(~verdicts.readable)
    lines = [
        f"{verdicts.tally}.",
        *(f"Unreadable: {images.keys[row]}: {verdicts.reason[row]}." for row in unreadable[:SHOWN]),
    ]
    return lines + [f"The table gives the reasons for the other {len(unreadable) - SHOWN:,}."] * (
        len(unreadable) > SHOWN
    )

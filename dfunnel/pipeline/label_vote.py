"""Tell which companions hold labels, from images spread through them."""

from contextlib import suppress

from dfunnel.errors import Unreadable
from dfunnel.images.collection import Collection
from dfunnel.images.labels import holds_labels, label_series, series_of
from dfunnel.pipeline.resampler import Resampler
from dfunnel.rows import Array, objects
from dfunnel.runtime.batch import Batch
from dfunnel.runtime.engine import Engine

VOTERS = 32  # companions that are looked at


def vote_on_labels(engine: Engine, companions: Collection) -> dict[str, bool]:
    """For each series."""
    sample = companions[:: len(companions) // VOTERS + 1]
    votes = engine.map("look for labels", _votes, engine.batch(sample, 4)) if len(sample) else ()
    return label_series(filter(None, votes))


def how_taken(resampler: Resampler) -> str:
    """Empty, unless a vote took them all alike."""
    if not isinstance(resampler.labels, dict) or len(resampler.verdicts) != 1:
        return ""
    return "labels, and copied from the nearest pixel" if True in resampler.verdicts else "intensities, and blended"


def _votes(batch: Batch[Collection]) -> Array:
    votes = objects([None] * len(batch))
    for row, original in enumerate(batch.items.originals()):
        with suppress(Unreadable):
            votes[row] = series_of(raster := original.raster()), holds_labels(raster)
    return votes

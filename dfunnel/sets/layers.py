"""A set's layers: its images, and each kind of companion. Every layer has a row for every sample."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dfunnel.errors import require
from dfunnel.files.location import Location
from dfunnel.files.names import WHOLE, output_names, stem
from dfunnel.images.collection import Collection
from dfunnel.images.listing import Listing
from dfunnel.images.naming import ALIGNED, aligned_names
from dfunnel.pipeline.companions import require_twins, row_for_row, with_originals
from dfunnel.pipeline.rooting import named_as_in_run
from dfunnel.rows import Array, Table, objects, spread
from dfunnel.sets.fields import FIELD_NAMES
from dfunnel.sets.sources import Source
from dfunnel.store.manifest import writer_of
from dfunnel.text import count

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,39}")  # which suits a folder, a shard's member and an array


@dataclass(frozen=True)
class Layer(Table):
    images: Collection
    faults: Array  # why a sample has none; "" if it has
    names: Array  # of its files; "" where there is none

    @classmethod
    def of(cls, listing: Listing, source: Source, folder: Location, are_originals: bool) -> tuple[Listing, Self]:
        """With a row for each of the source's; and the listing, with the names that were paired."""
        twins, writer = source.images, listing.source and writer_of(listing.source)
        is_aligned = writer and writer.real_path == folder.real_path
        require(not is_aligned, f"{listing.source} is aligned already; name the originals")
        listing = named_as_in_run(listing, twins, source.record.folders, are_originals)
        if are_originals and source.record.has_other_contents(listing.files, listing.images.folders):
            note = (
                f"the files in {listing.source} are not as they were when {folder.name} was made; it may not fit them"
            )
            listing = replace(listing, notes=(*listing.notes, note))
        pairs = with_originals(listing.images, twins, source.alignments)
        require_twins(pairs, twins.names, folder)
        if pairs.is_in_order and (spare := len(pairs.rows) - 1 - np.flatnonzero(pairs.rows >= 0)[-1]):
            note = f"{listing.source} goes on for {count(int(spare), 'image')} past the last row"
            listing = replace(listing, notes=(*listing.notes, note))
        pairs = row_for_row(pairs, twins, source.alignments)
        return listing, cls(pairs.companions, pairs.faults, np.full(len(twins), "", object))

    @property
    def present(self) -> Array:
        return np.asarray(self.faults == "")

    def named(self, format: str | None, caseless: bool, first: Layer | None) -> Self:
        """A companion is called as its image in the `first` layer is, with its own extension."""
        present = self.present
        names = aligned_names(self.images[present], format, caseless)
        if first is not None:
            pairs = zip(first.names[present], names, strict=True)
            names = [stem(twin) + posixpath.splitext(own)[1] for twin, own in pairs]
            names = output_names(names, [WHOLE] * len(names), None, caseless)
        return replace(self, names=spread(objects(names), present))

    def portable(self) -> Self:
        return replace(self, images=self.images.portable())


def flags_of(present: Mapping[str, Array]) -> dict[str, Array]:
    """By their titles: which samples have each kind of companion."""
    return {f"has_{name}": rows for name, rows in present.items() if name != ALIGNED}


def require_layer_names(pairs: Iterable[tuple[str, object]]) -> None:
    """Each name comes with where its images are."""
    taken = {ALIGNED, *FIELD_NAMES}
    for name, place in pairs:
        require(place, f"--with takes a name and images, such as masks=labels/, not only {name!r}")
        require(_NAME.fullmatch(name), f"a name in --with is a letter and then letters, digits, _ or -, not {name!r}")
        is_free = (
            (plain := name.lower()) not in taken and not plain.startswith("has_") and not plain.endswith("_channel")
        )
        require(is_free, f"--with cannot use the name {name}, which is taken")
        taken.add(plain)

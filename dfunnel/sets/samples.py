"""The rows that a set keeps, each with its image, its companions and its annotations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dfunnel.annotations.carrying import carried
from dfunnel.annotations.known import LandmarkFiles
from dfunnel.annotations.landmarks import Landmarks, read_landmarks
from dfunnel.annotations.landmarks.match import Placed, ShapeMatcher
from dfunnel.errors import require
from dfunnel.files.catalogue import Catalogue
from dfunnel.files.location import Location
from dfunnel.files.names import WHOLE
from dfunnel.geometry.matrices import Size, is_mirrored
from dfunnel.images.collection import Collection
from dfunnel.images.naming import ALIGNED
from dfunnel.results import OK, Alignments
from dfunnel.rows import Array, checksum, pick
from dfunnel.sets.annotating import Annotations
from dfunnel.sets.layers import Layer
from dfunnel.sets.sources import Source
from dfunnel.settings import Framing
from dfunnel.text import count


@dataclass(frozen=True)
class Samples:
    alignments: Alignments
    layers: dict[str, Layer]  # the images first
    annotations: Annotations | None
    size: Size
    framing: Framing
    mirror: bool
    has_boxes: bool
    notes: list[str]

    @classmethod
    def of(
        cls, source: Source, layers: dict[str, Layer], keep: str, landmarks: Sequence[Location], category: str | None
    ) -> Self:
        """`layers` have all the source's rows."""
        alignments, is_here = source.alignments, layers[ALIGNED].present
        is_wanted = alignments.status == OK if keep == "ok" else alignments.readable
        require(alignments.readable.any(), f"no row can be used: {source.images.keys[0]}: {alignments.reason[0]}")
        require(is_wanted.any(), "no row is ok; --keep all takes the poor ones too")
        require((is_wanted & is_here).any(), "none of the rows that are kept is among the images")
        left_out = {
            "not ok": alignments.readable & ~is_wanted,
            "without a transform": ~alignments.readable,
            "not among the images": is_wanted & ~is_here,
        }
        notes = source.notes + [
            f"left out {count(int(rows.sum()), 'row')} {why}, such as {_described(source, rows.argmax())}"
            for why, rows in left_out.items()
            if rows.any()
        ]
        rows = np.flatnonzero(is_wanted & is_here)
        layers, annotations = {name: layer[rows] for name, layer in layers.items()}, None
        for name, layer in layers.items():
            first = f"such as {source.images.keys[rows[0]]}"
            require(layer.present.any(), f"none of the rows that are kept, {first}, has a companion in {name}")
        if document := _document(source, landmarks, category):
            annotations = _annotations(*document, rows, layers[ALIGNED].images, source)
            notes += [*document[0].notes, *document[1].notes]
            if unmarked := len(rows) - len(np.unique(annotations.rows)):
                notes.append(f"{count(unmarked, 'sample')} had no annotations")
            if mirrored := np.count_nonzero(is_mirrored(alignments.matrices[rows])):
                notes.append(
                    f"the landmarks of {count(int(mirrored), 'mirrored sample')} keep their names, even left and right"
                )
        kept = replace(alignments[rows], rows=None)
        return cls(
            kept,
            layers,
            annotations,
            source.size,
            source.framing,
            source.mirror,
            source.images.boxes is not None,
            notes,
        )

    @property
    def images(self) -> Collection:
        return self.layers[ALIGNED].images

    @property
    def landmarks_digest(self) -> str:
        return str(checksum(self.annotations.files().values())) if self.annotations else ""


def _described(source: Source, row: np.intp) -> str:
    part, fault = source.images.parts[row], source.alignments.faults[row]
    name = f"{source.images.keys[row]}" + ("" if part == WHOLE else f", part {part}")
    return f"{name}: {fault}" if fault else name


def _document(source: Source, files: Sequence[Location], category: str | None) -> tuple[Landmarks, Placed] | None:
    """The annotations that were given, or else a fit's own landmarks. One file may hold anything; several must hold
    landmarks, in which the later correct the earlier."""
    if not files:
        own = source.landmarks
        return (own, Placed(own.shapes, [*range(len(own.shapes))])) if own else None
    catalogue, twins = Catalogue(source.images.names, source.record.folders), source.images
    if source.landmarks and (twins.parts >= 0).any():  # a fit's table has no boxes, but its points show where they were
        twins = replace(twins, boxes=source.alignments.boxes)
    matcher = ShapeMatcher.of_results(catalogue, twins, source.alignments)
    if len(files) == 1:
        landmarks = read_landmarks(files[0], catalogue).of_category(category)
        placed = matcher.place(landmarks.shapes)
    else:
        known = LandmarkFiles.read(files, catalogue, category).merged(lambda _: matcher, 0)
        landmarks, placed = known.source, Placed.of(known.records)
        named = [replace(shape, kind=replace(shape.kind, points=known.kind.points)) for shape in placed.shapes]
        placed = replace(placed, shapes=named)
    placed.require_inside()
    placed.require_some(twins.keys[0])
    return landmarks, placed


def _annotations(landmarks: Landmarks, placed: Placed, kept: Array, images: Collection, source: Source) -> Annotations:
    samples = np.full(len(source.images), -1)
    samples[kept] = np.arange(len(kept))
    rows = samples[placed.rows]
    order = np.argsort(rows, kind="stable")[np.count_nonzero(rows < 0) :]
    require(len(order), "none of the rows that are kept has annotations")
    chosen, warps = Placed(pick(placed.shapes, order), rows[order].tolist()), source.alignments.warps[kept]
    shapes = carried(chosen, warps, False, [source.size] * len(kept), images.names, images.parts.tolist())
    return Annotations(replace(landmarks, shapes=shapes), rows[order])

"""Congeal a collection on the workers: on distribution fields, or on the network's features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dfunnel.congeal import copies
from dfunnel.congeal.learn import congeal, least_images
from dfunnel.congeal.level import MAX_CELLS
from dfunnel.congeal.strategy import fixed_background
from dfunnel.dense import learn as dense
from dfunnel.features import SOURCES
from dfunnel.features.simd import padded_length
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.images.collection import Collection
from dfunnel.pipeline.dense import with_dense
from dfunnel.pipeline.funnelling import FirstPass, matched_alignments, place_some
from dfunnel.pipeline.session import Session
from dfunnel.pipeline.stored_glimpses import StoredPhotographs
from dfunnel.pipeline.stored_images import StoredImages, StoredInfo
from dfunnel.results import Alignments
from dfunnel.rows import Array, pick, seeded_sample, spread
from dfunnel.semantic import learn as semantic
from dfunnel.semantic.funnel import AnyFunnel
from dfunnel.semantic.glimpse import RECORD
from dfunnel.settings import CongealSettings, Framing


@dataclass(frozen=True)
class Learned:
    funnel: AnyFunnel
    first_pass: FirstPass | Alignments | None = None  # what congealing found, which need not be found again
    advice: Sequence[str] = ()
    share_ok: float = 1.0  # of a sample of the distinct images
    choice: str = ""  # why its features were chosen, if they were
    notes: Sequence[str] = ()
    is_saved: bool = False  # in the output already


@dataclass(frozen=True)
class Learner:
    """The images that are learned from, with their working images in the scratch space."""

    images: Collection  # all the job's
    rows: Array  # of those that were read
    stored: StoredImages
    info: StoredInfo
    settings: CongealSettings
    framing: Framing

    @classmethod
    def read(
        cls, session: Session, images: Collection, count: int, settings: CongealSettings, framing: Framing
    ) -> Learner:
        rows = np.sort(seeded_sample(len(images), count, settings.seed))
        some = images if count == len(images) else images[rows]
        stored, info = StoredImages.read(session, some, SOURCES[_for_fields(settings).features].pixel_format)
        info.require(least_images(settings), some, "congealing")
        return cls(images, rows, stored, info, settings, framing)

    def on_fields(self) -> Learned:
        info, traces = self.info[self.info.readable], self.stored.session.live.traces
        found = congeal(self.stored, info.boxes, info.digests, _for_fields(self.settings), self.framing, traces)
        first_pass = None
        if len(self.rows) == len(self.images):
            store = self.stored.prepared(found.funnel.preparation).store
            first_pass = FirstPass(store, self.info, spread(found.placements, self.info.readable))
        return Learned(replace(found.funnel, settings=self.settings), first_pass, found.advice, found.share_ok)

    def on_network(self, weights: str, most: int) -> Learned:
        """From at `most` so many images. The working images only show which are copies, and any fixed background."""
        chosen, sample = self._distinct(most)
        rows, info = self.rows[self.info.readable][chosen], self.info[self.info.readable][chosen]
        photographs = StoredPhotographs(self.stored.session, self.images[rows])
        background = fixed_background(sample, self.settings)
        found = semantic.congeal(photographs, info.boxes, info.sizes, weights, background, self.settings, self.framing)
        blank = np.isin(np.arange(len(rows)), np.flatnonzero([image.is_blank for image in sample]))
        known = matched_alignments(found.funnel, info, found.matches, blank)[rows.argsort()]
        first_pass = spread(known, np.isin(np.arange(len(self.images)), rows))
        return Learned(found.funnel, first_pass, found.advice, found.share_ok)

    def densely(self, learned: Learned) -> Learned:
        """With fields, from a sample of the images, which are placed as they will be in the end."""
        funnel, session, readable = learned.funnel, self.stored.session, self.rows[self.info.readable]
        if isinstance(learned.first_pass, Alignments):  # for any others, the network would have to look again
            readable = np.flatnonzero(learned.first_pass.status != "")
        rows = np.sort(readable[seeded_sample(len(readable), dense.SAMPLE, self.settings.seed)])
        placed = place_some(session, funnel, self.images, rows, learned.first_pass)
        return replace(learned, funnel=with_dense(session, funnel, self.images[rows], placed))

    def _distinct(self, most: int) -> tuple[Array, list[WorkingImage]]:
        """Some of the stored images in a random order, without copies or placeholders; and the first of those."""
        least = least_images(self.settings)
        distinct = copies.distinct_rows(self.info.digests[self.info.readable], least)[0]
        chosen = distinct[seeded_sample(len(distinct), most, self.settings.seed)]
        sample = self.stored.fetch(chosen[: semantic.SAMPLE])
        if not len(pictures := copies.recurring(sample, least)):
            return chosen, sample
        recurs = copies.repeats(copies.matched(pictures, sample), least)
        return np.delete(chosen, np.flatnonzero(recurs)), pick(sample, np.flatnonzero(~recurs))


def scratch_bytes(settings: CongealSettings, images: int) -> int:
    """The most for learning from so many."""
    posteriors = int(1.06 * MAX_CELLS) * padded_length(settings.clusters)  # a grid is rounded up
    glimpses = RECORD.itemsize * (semantic.turns(settings) + len(semantic.ITERATIONS) - 1)
    working = SOURCES[_for_fields(settings).features].pixel_format.nbytes
    patches = settings.dense * min(images, dense.SAMPLE) * 2 * working
    return images * (working + (glimpses if settings.features == "dino" else posteriors)) + patches


def _for_fields(settings: CongealSettings) -> CongealSettings:
    return settings if settings.features in SOURCES else replace(settings, features="sift")

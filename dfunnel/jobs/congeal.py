"""`congeal`: align a collection jointly, and learn its funnel."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dfunnel.annotations.transforms import TRANSFORMS
from dfunnel.congeal.field import MAX_IMAGES
from dfunnel.congeal.funnel import Funnel
from dfunnel.congeal.learn import congeal, least_images
from dfunnel.congeal.level import MAX_CELLS
from dfunnel.errors import Refusal, require
from dfunnel.features import SOURCES
from dfunnel.features.simd import padded_length
from dfunnel.geometry.working_image import PixelFormat
from dfunnel.pipeline.funnelling import FirstPass, funnel_all, funnelling_identity, plan_funnelling, publish_funnelled
from dfunnel.pipeline.job import Job
from dfunnel.pipeline.plan import Plan
from dfunnel.pipeline.session import Session
from dfunnel.pipeline.stored_images import StoredImages
from dfunnel.results import Alignments, Summary
from dfunnel.rows import seeded_sample, spread
from dfunnel.settings import CongealSettings, Framing, ImageOptions
from dfunnel.store.models import FUNNEL_FOLDER, load_model, model_files
from dfunnel.store.schema import FUNNEL
from dfunnel.version import __version__


@dataclass(frozen=True)
class Learned:
    funnel: Funnel
    first_pass: FirstPass | None = None  # if it has just been learned from every image
    is_saved: bool = False  # in the output already
    advice: Sequence[str] = ()


@dataclass(frozen=True)
class CongealJob(Job[Learned, Alignments]):
    settings: CongealSettings
    framing: Framing
    sample: int | None = None  # images to learn from; None for all
    options: ImageOptions = field(default_factory=ImageOptions)

    def __post_init__(self) -> None:
        size, least = self._learning_size, least_images(self.settings)
        require(size >= least, f"congealing needs at least {least} images to learn from, not {size}")
        require(size <= MAX_IMAGES, f"a funnel is learned from at most {MAX_IMAGES:,} images; use --sample")

    @property
    def identity(self) -> dict[str, Any]:
        chosen = {"command": "congeal", "sample": self.sample, **self.settings.as_options()}
        return chosen | funnelling_identity(self.framing, self.options)

    def check(self, session: Session) -> Plan:
        if self._saved_funnel(session) is None:
            posteriors = int(1.06 * MAX_CELLS) * padded_length(self.settings.clusters)  # a grid is rounded up
            session.reserve_scratch(self._learning_size * (self._pixel_format.nbytes + posteriors))
        if session.has_output and _funnel_in(session) is None:
            session.output.claim([FUNNEL_FOLDER])
        return plan_funnelling(session, self.listing.images, self.options, self.framing.size, self.framing.crop)

    def learn(self, session: Session) -> Learned:
        if saved := self._saved_funnel(session):
            return Learned(saved, is_saved=True)
        images, settings = self.listing.images, self.settings
        is_whole = self._learning_size == len(images)
        if not is_whole:
            images = images[np.sort(seeded_sample(len(images), self._learning_size, settings.seed))]
        stored, info = StoredImages.read(session, images, self._pixel_format)
        info.require(least_images(settings), images, "congealing")
        congealed = congeal(
            stored, info.boxes[info.readable], info.digests[info.readable], settings, self.framing, session.live.traces
        )
        first_pass = FirstPass(
            stored.prepared(congealed.funnel.preparation).store, info, spread(congealed.placements, info.readable)
        )
        return Learned(
            congealed.funnel, first_pass if is_whole else None, _funnel_in(session) is not None, congealed.advice
        )

    def apply(self, session: Session, model: Learned, plan: Plan) -> Alignments:
        return funnel_all(session, model.funnel, plan, self.options, model.first_pass)

    def publish(self, session: Session, model: Learned, plan: Plan, results: Alignments) -> Summary:
        if not model.is_saved:
            files = model_files(FUNNEL, model.funnel)
            session.output.write({f"{FUNNEL_FOLDER}/{name}": data for name, data in files.items()})
        return publish_funnelled(session, model.funnel, plan, results, self.options, self.listing.notes, model.advice)

    @property
    def _learning_size(self) -> int:
        return len(self.listing.images) if self.sample is None else min(len(self.listing.images), self.sample)

    @property
    def _pixel_format(self) -> PixelFormat:
        return SOURCES[self.settings.features].pixel_format

    def _saved_funnel(self, session: Session) -> Funnel | None:
        """The funnel of a finished run, unless it must be learned again: because it is missing or was replaced, or
        because the table is missing, which a funnel does not repeat exactly for a small set."""
        if not session.is_restoring:
            return None
        output, funnel = session.output, _funnel_in(session)
        if not (
            funnel
            and output.keeps(FUNNEL_FOLDER)
            and (funnel.settings, funnel.framing) == (self.settings, self.framing)
        ):
            output.require_same_version("its funnel")
            return None
        can_relearn = output.previous and output.previous.version == __version__
        return None if can_relearn and not output.keeps(TRANSFORMS) else funnel


def _funnel_in(session: Session) -> Funnel | None:
    """Whatever whole funnel a finished run holds, which is never replaced."""
    with suppress(Refusal):
        return load_model(session.output.folder / FUNNEL_FOLDER, FUNNEL).model if session.is_restoring else None
    return None

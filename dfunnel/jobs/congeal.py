"""`congeal`: align a collection jointly, and learn its funnel."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

from dfunnel.annotations.transforms import TRANSFORMS
from dfunnel.congeal.field import MAX_IMAGES
from dfunnel.congeal.learn import least_images
from dfunnel.errors import Refusal, require
from dfunnel.pipeline import costs
from dfunnel.pipeline.choice import learn_funnel
from dfunnel.pipeline.funnelling import funnel_all, funnelling_identity, plan_funnelling, publish_funnelled
from dfunnel.pipeline.job import Job
from dfunnel.pipeline.learning import Learned, scratch_bytes
from dfunnel.pipeline.plan import Plan
from dfunnel.pipeline.session import Session
from dfunnel.pipeline.weights import find_weights, is_on_hub
from dfunnel.results import Alignments, Summary
from dfunnel.runtime.progress import Forecast
from dfunnel.semantic.funnel import AnyFunnel
from dfunnel.semantic.learn import SAMPLE as NETWORK_SAMPLE
from dfunnel.settings import ALL, DEFAULT_SAMPLE, CongealSettings, Framing, ImageOptions
from dfunnel.store.models import FUNNEL_FOLDER, load_model, model_files
from dfunnel.store.schema import FUNNEL
from dfunnel.text import redact
from dfunnel.version import __version__


@dataclass(frozen=True)
class CongealJob(Job[Learned, Alignments]):
    settings: CongealSettings
    framing: Framing
    sample: int | str | None = None  # images to learn from, or "all"; by default, as many as are of any use
    options: ImageOptions = field(default_factory=ImageOptions)
    weights: str | None = None  # the network's: a path, or a name on the hub

    def __post_init__(self) -> None:
        is_number = isinstance(self.sample, Integral)
        require(is_number or self.sample in (None, ALL), f"sample must be a whole number or {ALL}, not {self.sample!r}")
        size, least = self._learning_size, least_images(self.settings)
        require(size >= least, f"congealing needs at least {least} images to learn from, not {size}")
        require(size <= MAX_IMAGES, f"a funnel is learned from at most {MAX_IMAGES:,} images; give --sample a number")

    @property
    def identity(self) -> dict[str, Any]:
        chosen = {"command": "congeal", "sample": self.sample, **self.settings.as_options()}
        weights = {"weights": redact(self.weights)} if self.weights else {}
        return chosen | weights | funnelling_identity(self.framing, self.options)

    @property
    def forecast(self) -> Forecast:
        return costs.congealing(self.settings, len(self.listing.images), self._learning_size, self.options.write)

    def check(self, session: Session) -> Plan:
        if self._saved_funnel(session) is None:
            session.reserve_scratch(scratch_bytes(self.settings, self._learning_size))
            if not is_on_hub(self.weights):
                find_weights(self.weights)
        if session.has_output and _funnel_in(session) is None:
            session.output.claim([FUNNEL_FOLDER])
        framing = replace(self.framing, crop=self.framing.crop or self._is_dino)
        return plan_funnelling(session, self.listing.images, self.options, framing, self.settings.dense)

    def learn(self, session: Session) -> Learned:
        if saved := self._saved_funnel(session):
            return Learned(saved, is_saved=True)
        images, most = self.listing.images, self._sample_size(NETWORK_SAMPLE)
        learned = learn_funnel(session, images, self._learning_size, most, self.settings, self.framing, self.weights)
        return replace(learned, is_saved=_funnel_in(session) is not None)

    def apply(self, session: Session, model: Learned, plan: Plan) -> Alignments:
        return funnel_all(session, model.funnel, plan, self.options, model.first_pass, self.weights)

    def publish(self, session: Session, model: Learned, plan: Plan, results: Alignments) -> Summary:
        if not model.is_saved:
            files = model_files(FUNNEL, model.funnel)
            session.output.write({f"{FUNNEL_FOLDER}/{name}": data for name, data in files.items()})
        notes = [*self.listing.notes, *model.notes]
        return publish_funnelled(
            session, model.funnel, plan, results, self.options, self.listing.source, notes, model.advice, model.choice
        )

    @property
    def _is_dino(self) -> bool:
        return self.settings.features == "dino"

    @property
    def _learning_size(self) -> int:
        return self._sample_size(NETWORK_SAMPLE if self._is_dino else DEFAULT_SAMPLE)

    def _sample_size(self, default: int) -> int:
        count = len(self.listing.images)
        return count if self.sample == ALL else min(count, default if self.sample is None else int(self.sample))

    def _saved_funnel(self, session: Session) -> AnyFunnel | None:
        """The funnel of a finished run, unless it must be learned again: because it is missing or was replaced, or
        because the table is missing, which a funnel does not repeat exactly for a small set."""
        if not session.is_restoring:
            return None
        output, funnel = session.output, _funnel_in(session)
        if not (
            funnel
            and output.keeps(FUNNEL_FOLDER)
            and self.settings in (funnel.settings, replace(funnel.settings, features="auto"))
            and funnel.framing == self.framing
        ):
            output.require_same_version("its funnel")
            return None
        can_relearn = output.previous and output.previous.version == __version__
        return None if can_relearn and not output.keeps(TRANSFORMS) else funnel


def _funnel_in(session: Session) -> AnyFunnel | None:
    """Whatever whole funnel a finished run holds, which is never replaced."""
    with suppress(Refusal):
        return load_model(session.output.folder / FUNNEL_FOLDER, FUNNEL).model if session.is_restoring else None
    return None

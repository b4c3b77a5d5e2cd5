"""`funnel`: align new images with a funnel."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from dfunnel.annotations.transforms import TRANSFORMS
from dfunnel.files.location import Location
from dfunnel.images.listing import Listing
from dfunnel.pipeline.funnelling import funnel_all, funnelling_identity, plan_funnelling, publish_funnelled
from dfunnel.pipeline.job import Job
from dfunnel.pipeline.plan import Plan
from dfunnel.pipeline.session import Session
from dfunnel.pipeline.update import Updatable
from dfunnel.results import Alignments, Summary
from dfunnel.semantic.funnel import AnyFunnel, TemplateFunnel
from dfunnel.settings import ImageOptions
from dfunnel.store.models import Loaded


@dataclass(frozen=True)
class FunnelJob(Job[AnyFunnel, Alignments]):
    funnel: AnyFunnel
    options: ImageOptions = field(default_factory=ImageOptions)
    saved: Loaded[AnyFunnel] | None = None  # where it came from, for a command
    weights: str | None = None  # the network's, if the funnel needs it

    @classmethod
    def with_saved(
        cls,
        listing: Listing,
        saved: Loaded[AnyFunnel],
        framing: dict[str, Any],
        options: ImageOptions,
        weights: str | None,
    ) -> Self:
        """`framing` holds what the user chose to change of the funnel's own."""
        return cls(
            listing, replace(saved.model, framing=replace(saved.model.framing, **framing)), options, saved, weights
        )

    @property
    def identity(self) -> dict[str, Any]:
        digest = self.saved and self.saved.digest
        return {"command": "funnel", "funnel_digest": digest} | funnelling_identity(self.funnel.framing, self.options)

    @property
    def inputs(self) -> list[Location]:
        return [self.saved.location] if self.saved else []

    @property
    def updatable(self) -> Updatable:
        return Updatable(TRANSFORMS, Alignments)

    def check(self, session: Session) -> Plan:
        if isinstance(self.funnel, TemplateFunnel) and not session.keeps(TRANSFORMS):
            session.use_weights(self.weights, self.funnel.describer.weights)
        framing = replace(self.funnel.framing, size=self.funnel.canvas.size)
        return plan_funnelling(session, self.listing.images, self.options, framing, bool(self.funnel.dense))

    def learn(self, session: Session) -> AnyFunnel:
        return self.funnel

    def apply(self, session: Session, model: AnyFunnel, plan: Plan) -> Alignments:
        return funnel_all(session, model, plan, self.options, None, self.weights)

    def publish(self, session: Session, model: AnyFunnel, plan: Plan, results: Alignments) -> Summary:
        return publish_funnelled(session, model, plan, results, self.options, self.listing.source, self.listing.notes)

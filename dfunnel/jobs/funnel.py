"""`funnel`: align new images with a funnel."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from dfunnel.congeal.funnel import Funnel
from dfunnel.files.location import Location
from dfunnel.images.listing import Listing
from dfunnel.pipeline.funnelling import funnel_all, funnelling_identity, plan_funnelling, publish_funnelled
from dfunnel.pipeline.job import Job
from dfunnel.pipeline.plan import Plan
from dfunnel.pipeline.session import Session
from dfunnel.results import Alignments, Summary
from dfunnel.settings import ImageOptions
from dfunnel.store.models import Loaded


@dataclass(frozen=True)
class FunnelJob(Job[Funnel, Alignments]):
    funnel: Funnel
    options: ImageOptions = field(default_factory=ImageOptions)
    saved: Loaded[Funnel] | None = None  # where it came from, for a command

    @classmethod
    def with_saved(
        cls, listing: Listing, saved: Loaded[Funnel], framing: dict[str, Any], options: ImageOptions
    ) -> Self:
        """`framing` holds what the user chose to change of the funnel's own."""
        return cls(listing, replace(saved.model, framing=replace(saved.model.framing, **framing)), options, saved)

    @property
    def identity(self) -> dict[str, Any]:
        digest = self.saved and self.saved.digest
        return {"command": "funnel", "funnel_digest": digest} | funnelling_identity(self.funnel.framing, self.options)

    @property
    def inputs(self) -> list[Location]:
        return [self.saved.location] if self.saved else []

    def check(self, session: Session) -> Plan:
        return plan_funnelling(session, self.listing.images, self.options, self.funnel.canvas.size, crop=False)

    def learn(self, session: Session) -> Funnel:
        return self.funnel

    def apply(self, session: Session, model: Funnel, plan: Plan) -> Alignments:
        return funnel_all(session, model, plan, self.options)

    def publish(self, session: Session, model: Funnel, plan: Plan, results: Alignments) -> Summary:
        return publish_funnelled(session, model, plan, results, self.options, self.listing.notes)

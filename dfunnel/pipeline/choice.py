"""`--features auto`: SIFT where it aligns the collection, since it is a hundred times as fast; or else the network."""

from dataclasses import replace

from dfunnel.images.collection import Collection
from dfunnel.pipeline import costs
from dfunnel.pipeline.learning import Learned, Learner
from dfunnel.pipeline.session import Session
from dfunnel.pipeline.weights import Unavailable
from dfunnel.results import GOOD_SHARE, Choice
from dfunnel.settings import CongealSettings, Framing

BETTER = 0.1  # of the images: so many more must be ok with the network, for it to be worth its time


def learn_funnel(
    session: Session,
    images: Collection,
    count: int,
    most: int,
    settings: CongealSettings,
    framing: Framing,
    weights: str | None,
) -> Learned:
    """From `count` of the images; on the network's features, from at `most` so many."""
    digest = session.use_weights(weights) if settings.features == "dino" else ""
    learner = Learner.read(session, images, count, settings, framing)
    if digest:
        learned = learner.on_network(digest, most)
    else:
        learned = _choose_features(learner, weights, most) if settings.features == "auto" else learner.on_fields()
    return learner.densely(learned) if settings.dense else learned


def _choose_features(learner: Learner, weights: str | None, most: int) -> Learned:
    """The network is not even fetched if SIFT works, or would with an option that it advises."""
    session, sift = learner.stored.session, learner.on_fields()
    if sift.share_ok >= GOOD_SHARE or sift.advice:
        return replace(sift, choice=Choice.SIFT_SERVES)
    try:
        digest = session.use_weights(weights)
    except Unavailable as error:
        return replace(sift, choice=Choice.NO_WEIGHTS, notes=[str(error)])
    session.engine.progress.expect(costs.on_network(len(learner.images), min(len(learner.rows), most)))
    dino = learner.on_network(digest, most)
    if not dino.funnel.is_aligned or (sift.funnel.is_aligned and dino.share_ok < sift.share_ok + BETTER):
        return replace(sift, choice=Choice.DINO_NO_BETTER)
    session.live.traces.clear()
    return replace(dino, choice=Choice.SIFT_WORSE if sift.funnel.is_aligned else Choice.SIFT_FAILED)

"""Congeal a few examples densely with the unmarked images beside them, which can then be examples too."""

from dataclasses import dataclass

import numpy as np

from dfunnel.geometry.warp import Warp
from dfunnel.images.collection import Collection
from dfunnel.pipeline.choice import learn_funnel
from dfunnel.pipeline.funnelling import place_some
from dfunnel.pipeline.session import Session
from dfunnel.results import OK
from dfunnel.rows import Array, Table
from dfunnel.settings import CongealSettings, Framing

FEW = 30  # examples: more gain little from unmarked images
UNMARKED = 4, 100  # the fewest that are worth congealing, and the most that are taken


@dataclass(frozen=True)
class Congealed(Table):
    warps: Warp
    ok: Array
    boxes: Array
    features: str


def congeal_all(session: Session, images: Collection, features: str, weights: str | None, seed: int) -> Congealed:
    settings = CongealSettings(features=features, seed=seed, dense=True)
    learned = learn_funnel(session, images, len(images), len(images), settings, Framing(), weights)
    placed = place_some(session, learned.funnel, images, np.arange(len(images)), learned.first_pass)
    session.discard_arrays()
    session.live.traces.clear()
    return Congealed(placed.warps, placed.status == OK, placed.boxes, learned.funnel.features)

"""Congeal a collection of photographs pass by pass, judge the result, and keep its funnel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from dfunnel.congeal.background import Overlay, Scene
from dfunnel.congeal.family import USUAL_LIMIT, Family, mean_direction
from dfunnel.congeal.strategy import LOST_YET_OK
from dfunnel.congeal.window import Window
from dfunnel.geometry.frame import Frame, Grid
from dfunnel.geometry.matrices import apart, as_pairs, fitting, identities
from dfunnel.results import FEW_OK
from dfunnel.rows import Array, put
from dfunnel.semantic.basis import Basis
from dfunnel.semantic.finder import Finder, are_small
from dfunnel.semantic.funnel import OTHER_WAY, TemplateFunnel, TemplateView, common_frame, may_turn, search_settings
from dfunnel.semantic.glimpse import QUARTERS, Describer
from dfunnel.semantic.loop import Glimpses, Iteration, Matches, inlier_threshold, iterate, usual_score
from dfunnel.semantic.start import from_seeds, main_kind, split_into_views
from dfunnel.semantic.verdict import CHECKED, is_confirmed
from dfunnel.settings import CongealSettings, Framing

SAMPLE = 256  # images that are learned from, unless the user says how many: more give no better a funnel
STARTED = 32  # of those, for the basis, and for each view's first template
ITERATIONS = 0, 1, 1  # of each pass, before the images are placed. The first has the template that the start gave.
TURN_TRIALS = 8  # images that are tried at every quarter turn
TURNED = 0.3  # of those: if more match better so, the collection has no way up
UPRIGHT = 0.85  # the length of its mean direction: nor has it with less
DOUBTFUL = 0.75  # of the usual score: an image below this gets a second look
FIXED = 0.15  # of its radius: a part that moves less between images belongs to the overlay


class GlimpseSet(Protocol):
    """A pass's glimpses of every image, wherever they are kept. The images are in a random order."""

    def fetch(self, rows: Array) -> list[Glimpses]:
        """Those of a few images, in this process."""

    def map_reduce(self, iteration: Iteration) -> tuple[Matches, Array]: ...

    def closer(self, wanted: Sequence[Grid]) -> Self:
        """Those of the next pass."""


class PhotographSet(Protocol):
    def __len__(self) -> int: ...

    def basis(self, weights: str, background: Overlay | Scene | None, count: int) -> Basis:
        """Learned from the first few."""

    def first(self, describer: Describer) -> GlimpseSet: ...

    def turned(self, describer: Describer, count: int) -> list[Glimpses]:
        """The first few at their other quarter turns."""

    def within(self, boxes: Array) -> Self:
        """The same photographs, with these boxes in place of any that they had."""

    def second_look(self, funnel: TemplateFunnel, rows: Array, first: Matches) -> Matches: ...


@dataclass(frozen=True)
class Congealed:
    funnel: TemplateFunnel
    matches: Matches
    advice: list[str]  # options that did better in trials
    share_ok: float


def congeal(
    photographs: PhotographSet,
    boxes: Array,
    sizes: Array,
    weights: str,
    background: Overlay | Scene | None,
    settings: CongealSettings,
    framing: Framing,
) -> Congealed:
    """`boxes` are the images' parts of originals that have these `sizes`, and `weights` is the network's digest."""
    window = _window(settings, framed := Frame.of(boxes, rescales=True))
    describer = Describer(weights, photographs.basis(weights, background, STARTED), background, window, turns(settings))
    start, finder = _Start.of(photographs, describer, settings), None
    if settings.window == "auto" and are_small(start.sample, start.iteration):
        finder = Finder(describer, start.iteration.templates[0])
        photographs = photographs.within(finder.boxes(start.glimpses.map_reduce(start.iteration)[0], sizes))
        describer = replace(describer, basis=photographs.basis(weights, None, STARTED), background=None)
        start = _Start.of(photographs, describer, settings)
    if may_turn(settings, describer) and _has_no_way_up(start, photographs.turned(describer, TURN_TRIALS)):
        start = _Start.of(photographs, describer := replace(describer, turns=QUARTERS), settings)

    frame, views, matches = _congeal(start)
    if isinstance(background, Overlay):
        placed = np.linalg.inv(framed.placing(boxes)) @ matches.transforms
        views = tuple(_unless_fixed(view, placed[matches.views == number]) for number, view in enumerate(views))
    if not any(view.aligned for view in views):  # what it took for the object may have any size
        frame = replace(frame, size=fitting(frame.size, max(framed.size), enlarge=True)[1])
    funnel = TemplateFunnel(settings, framing, len(photographs), finder, describer, frame, views)
    if len(rows := np.flatnonzero(funnel.are_doubtful(matches))):
        matches = put(matches, rows, photographs.second_look(funnel, rows, matches[rows]))
    doubts = funnel.doubts(matches)
    advice = ["--mirror"] if np.mean(doubts == OTHER_WAY) > LOST_YET_OK else []
    return Congealed(funnel, matches, advice, float(np.mean(doubts == "")))


def turns(settings: CongealSettings) -> int:
    return QUARTERS if (settings.rotation or 0) > USUAL_LIMIT else 1


@dataclass(frozen=True)
class _Start:
    glimpses: GlimpseSet
    sample: list[Glimpses]
    iteration: Iteration

    @classmethod
    def of(cls, photographs: PhotographSet, describer: Describer, settings: CongealSettings) -> _Start:
        glimpses = photographs.first(describer)
        sample = glimpses.fetch(np.arange(min(len(photographs), STARTED * settings.views)))
        whole = from_seeds(sample[:STARTED], search_settings(settings, describer))
        return cls(glimpses, sample, main_kind(sample, whole) if settings.views == 1 else whole)


def _has_no_way_up(start: _Start, turned: list[Glimpses]) -> bool:
    """Whether the sample's objects point all ways, or many of the first few match better when they are turned."""
    found, scores = start.iteration.place(start.sample[:STARTED]), start.iteration.place(turned).scores
    direction = mean_direction(found.transforms[found.scores >= min(start.iteration.threshold, found.scores.max())])
    return bool(
        abs(direction) < UPRIGHT
        or np.mean(scores > found.scores[: len(scores)].clip(start.iteration.threshold)) > TURNED
    )


def _congeal(start: _Start) -> tuple[Frame, tuple[TemplateView, ...], Matches]:
    glimpses, settings = start.glimpses, start.iteration.settings
    iteration = split_into_views(start.sample, start.iteration) if settings.views > 1 else start.iteration
    passes: list[Iteration] = []
    for count in ITERATIONS:
        # A glimpse that was wanted mirrored has been taken so, and mirrors need only be tried again at the end.
        iteration = replace(iterate(glimpses.map_reduce, replace(iteration, mirrors=False), count), mirrors=True)
        passes.append(iteration)
        matches = glimpses.map_reduce(iteration)[0]
        if len(passes) < len(ITERATIONS):
            glimpses = glimpses.closer(iteration.grids(matches))

    inliers = matches[matches.scores >= min(inlier_threshold(matches.scores), matches.scores.max())]
    frame, to_cells = common_frame(iteration.templates, inliers, Family.of(settings).rescales)
    views = []
    for number, matrix in enumerate(to_cells):
        members, templates = matches.views == number, tuple(each.templates[number] for each in passes)
        threshold, doubtful = inlier_threshold(matches.scores[members]), DOUBTFUL * usual_score(matches.scores[members])
        rows = np.flatnonzero(members & (matches.scores >= threshold))
        is_common = len(rows) >= FEW_OK * members.sum()
        aligned = is_common and is_confirmed(glimpses.fetch(rows[:CHECKED]), matches.transforms[rows], settings)
        views.append(TemplateView(templates, matrix, bool(aligned), threshold, doubtful))
    return frame, tuple(views), matches


def _unless_fixed(view: TemplateView, placed: Array) -> TemplateView:
    """Traces of an overlay stay, and may be all that the images share. `placed` leads from cells to where they came."""
    if not view.aligned:
        return view
    active = view.templates[-1].active
    moves = apart(identities(len(placed)), placed, as_pairs(np.array(active.centre)), active.radius) / active.radius
    return replace(view, aligned=bool(np.median(moves) > FIXED))


def _window(settings: CongealSettings, framed: Frame) -> Array | None:
    if settings.window == "auto":
        return None
    Window.chosen(settings, framed)  # which refuses a box that misses the images
    return np.asarray(np.array(settings.box or (0, 0, *framed.size)) / np.tile(framed.size, 2))

"""The funnel: a template for each pass, which leads from a glimpse of a whole photograph to one of its object."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dfunnel.congeal.canvas import Canvas, Extent
from dfunnel.congeal.family import Family, unmirrored
from dfunnel.congeal.funnel import Funnel
from dfunnel.congeal.preparation import Preparation
from dfunnel.congeal.quality import NOT_ALIGNED, WEAK_MATCH
from dfunnel.dense.funnel import DenseFunnel
from dfunnel.geometry.frame import SPAN, Frame
from dfunnel.geometry.matrices import MIRROR, angle_of, as_pairs, is_mirrored, scale_of, similarity
from dfunnel.geometry.warp import Warp
from dfunnel.rows import Array
from dfunnel.semantic.cells import about, moved
from dfunnel.semantic.finder import Finder
from dfunnel.semantic.glimpse import Describer
from dfunnel.semantic.loop import Glimpses, Iteration, Matches
from dfunnel.semantic.photograph import Photograph
from dfunnel.semantic.template import Template
from dfunnel.settings import MAX_SIZE, CongealSettings, Framing

OTHER_WAY = "it faces the other way, and needs --mirror"
HELD = "it is turned further than --rotation allows"
ASKEW = np.radians(10)  # that the limit may leave an image turned by


@dataclass(frozen=True)
class TemplateView:
    templates: tuple[Template, ...]  # one to a pass
    to_cells: Array  # (3, 3): from the frame to the last one's
    aligned: bool  # the verdict: if it failed, every image is poor
    threshold: float  # the score below which an image is poor
    doubtful: float  # and below which it gets a second look


@dataclass(frozen=True)
class TemplateFunnel:
    settings: CongealSettings
    framing: Framing
    images: int  # that it was learned from
    finder: Finder | None
    describer: Describer
    frame: Frame  # fitted to the object, at the median object's own resolution
    views: tuple[TemplateView, ...]
    dense: tuple[DenseFunnel, ...] = ()  # one to a view, if fields were learned

    def align(self, photograph: Photograph) -> Matches:
        """A table of one row."""
        if self.finder:
            photograph = self.finder.within_box(photograph, self.settings)
        photograph = photograph.against(self.describer.background)
        found = self._replayed(photograph, self.describer.first(photograph))
        return self.second_look(photograph, found) if self.are_doubtful(found)[0] else found

    def are_doubtful(self, matches: Matches) -> Array:
        """Whether each may lie on its side or upside down, unless that has been tried already."""
        doubtful: Array = matches.scores < np.array([view.doubtful for view in self.views])[matches.views]
        return (doubtful | self._face_away(matches)) & (self.is_aligned and may_turn(self.settings, self.describer))

    def second_look(self, photograph: Photograph, first: Matches) -> Matches:
        """At the other three quarter turns. The better result is kept."""
        found = self._replayed(photograph, self.describer.turned(photograph))
        before, after = (self._passes[-1].turning.evidence(each.transforms, each.scores) for each in (first, found))
        return found if after[0] > before[0] else first

    def _replayed(self, photograph: Photograph, glimpses: Glimpses) -> Matches:
        for iteration in self._passes[:-1]:
            glimpses = self.describer.closer(lambda: photograph, glimpses, iteration.wanted(glimpses))
        return self._passes[-1].place([glimpses])

    def doubts(self, matches: Matches) -> Array:
        """Why each image is poor; "" for those that are not."""
        aligned, thresholds = np.array([(view.aligned, view.threshold) for view in self.views])[matches.views].T
        is_held = abs(angle_of(unmirrored(matches.transforms))) > self._limit + ASKEW
        faults = aligned == 0, matches.scores < thresholds, self._face_away(matches), is_held
        return np.select(faults, [NOT_ALIGNED, WEAK_MATCH, OTHER_WAY, HELD], "").astype(object)

    @property
    def _limit(self) -> float:
        return float(np.radians(180 if self.settings.rotation is None else self.settings.rotation))

    def _face_away(self, matches: Matches) -> Array:
        return is_mirrored(matches.transforms) & (not self.settings.mirror)

    def warps(self, matches: Matches) -> Warp:
        """From each original's pixels to the aligned image's. The search is always for a similarity, since it must find
        the object at any size. What the family does not allow is then undone, about the object's centre."""
        family, to_cells = Family.of(self.settings), np.array([view.to_cells for view in self.views])[matches.views]
        flips = np.where(self._face_away(matches)[:, None, None], MIRROR, np.eye(3))
        angles = angle_of(unmirrored(matches.transforms @ flips))
        limit = self._limit * family.turns
        zooms = 1 if family.rescales else self.frame.unit / scale_of(matches.transforms @ to_cells)
        x, y = as_pairs(np.array([view.templates[-1].active.centre for view in self.views])[matches.views]).T
        undo = flips @ similarity(0, 0, angles.clip(-limit, limit) - angles, zooms)
        transforms = matches.transforms @ similarity(x, y) @ undo @ similarity(-x, -y)
        if family.name == "affine":
            transforms = transforms @ matches.stretches
        return Warp((self.canvas.from_frame @ np.linalg.inv(transforms @ to_cells))[:, :2])

    @property
    def is_aligned(self) -> bool:
        """The verdict on the collection that it was learned from."""
        return any(view.aligned for view in self.views)

    @property
    def features(self) -> str:
        return "dino"

    @property
    def preparation(self) -> Preparation:
        return Preparation(background=(self.finder or self).describer.background)

    @cached_property
    def extent(self) -> Extent:
        objects = [moved(np.linalg.inv(view.to_cells), np.array(view.templates[-1].bounds)) for view in self.views]
        frame = self.frame
        return Extent(np.array([-frame.half, frame.half]), as_pairs(np.hstack(objects)), frame.unit, frame.rescales)

    @cached_property
    def canvas(self) -> Canvas:
        return self.extent.canvas(self.framing.size, self.framing.crop)

    @cached_property
    def _passes(self) -> list[Iteration]:
        settings = search_settings(self.settings, self.describer)
        return [Iteration(each, settings) for each in zip(*(view.templates for view in self.views), strict=True)]


AnyFunnel = Funnel | TemplateFunnel  # not a `type`, which `isinstance` would refuse


def may_turn(settings: CongealSettings, describer: Describer) -> bool:
    """Whether there are angles that the user has not ruled out, and that the first glimpses do not cover."""
    return settings.rotation is None and describer.turns == 1


def search_settings(settings: CongealSettings, describer: Describer) -> CongealSettings:
    """With the limit on rotation that the collection turned out to need, if the user set none."""
    return replace(settings, rotation=180) if settings.rotation is None and describer.turns > 1 else settings


def common_frame(templates: Sequence[Template], matches: Matches, rescales: bool) -> tuple[Frame, list[Array]]:
    """The frame that holds every view's template, with their objects at one place and size; and the matrices from it
    to their cells."""
    from_object = np.array([about(0j, each.active.centre, each.active.radius) for each in templates])
    corners = [np.array([0, complex(*each.size)]) - (0.5 + 0.5j) for each in templates]
    outlines = as_pairs(np.concatenate(list(map(moved, np.linalg.inv(from_object), corners, strict=True))))
    low, high = outlines.min(axis=0), outlines.max(axis=0)
    pixels = np.median(scale_of(matches.transforms @ from_object[matches.views]))
    width, height = np.rint((high - low) * min(pixels, MAX_SIZE / max(high - low))).clip(1).astype(int).tolist()
    to_object = about(0j, complex(*(low + high) / 2), np.sqrt(np.prod(high - low)) / SPAN)
    return Frame((width, height), rescales), list(from_object @ to_object)

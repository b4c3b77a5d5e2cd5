"""Decide by trials on a sample how to prepare a collection, how to start congealing it, and what to advise."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dfunnel.congeal.background import Overlay, Scene, framed_stack, is_still
from dfunnel.congeal.coarse_search import CoarseSearch
from dfunnel.congeal.family import Family
from dfunnel.congeal.noise import blur_for
from dfunnel.congeal.pairs import has_unlike_pairs
from dfunnel.congeal.preparation import Preparation
from dfunnel.congeal.quality import DOUBTFUL
from dfunnel.congeal.region import Region
from dfunnel.congeal.starts import as_framed, from_mean, from_seed
from dfunnel.congeal.trial import Start, Trial
from dfunnel.congeal.verdict import AGREES, LOST, CrossCheck
from dfunnel.features import SOURCES
from dfunnel.geometry.frame import Frame
from dfunnel.geometry.matrices import identities
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array
from dfunnel.settings import CongealSettings

SURVEYED = 48  # images that noise and background are measured on
NOISY = 0.25  # of those: with fewer, measuring every image's noise is not worth its time
TRIED, CHECKED = 128, 64  # images in a trial, and in its two halves together
TRIED_FROM_SEED, CHECKED_FROM_SEED = 48, 32  # likewise for the start that may try every angle, which is far slower
BETTER = 1.08  # times the quality of the paper's start that a wider one must reach, since any wider search gains some
NEEDED = 1.15  # likewise for an option that the user did not give
MOVED = 3.0  # units that the median image moves: what stays in place beside so much is not part of the object
APERTURE = 0.1  # of the frame: where an overlay hides more, what fills its place is alike in all images
LOST_YET_OK = 0.05  # of the images: with more, their status cannot be trusted


@dataclass(frozen=True)
class Strategy:
    preparation: Preparation
    trial: Trial  # its settings, frame and start are those to use
    check: CrossCheck
    references: dict[str, Trial] = field(default_factory=dict)  # that did better, by the option that each needs

    @property
    def works(self) -> bool:
        return self.check.confirms(self.trial.transforms)

    @property
    def initialisation(self) -> tuple[CoarseSearch, ...]:
        """The search that every image starts with, unless they start as they were framed."""
        family = Family.of(self.trial.settings)
        is_needed = self.trial.start is not as_framed or family.wide or family.mirror
        return (self.trial.view.coarse_search,) if is_needed else ()

    def lost(self, transforms: Array) -> Array:
        """Which of the sample's first images a better trial puts elsewhere than this result does."""
        lost = np.zeros(len(self.trial.images), bool)
        for reference in self.references.values():
            count = len(reference.images)
            distances = reference.distances(transforms[:count], reference.transforms)
            lost[:count] |= (distances > LOST) & (reference.scores > DOUBTFUL * np.median(reference.scores))
        return lost[: min((len(each.images) for each in self.references.values()), default=None)]


def choose_preparation(sample: Sequence[WorkingImage], boxes: Array, settings: CongealSettings) -> Strategy:
    """`boxes` are those of the whole collection."""

    def attempt(preparation: Preparation) -> Strategy:
        frame = Frame.of(preparation.boxes(boxes), Family.of(settings).rescales)
        return choose_start(preparation, preparation.apply(sample[:TRIED]), frame, settings)

    (preparation, stack, overlay), chosen = _survey(sample), None
    if scene := _scene(stack, settings):
        return attempt(replace(preparation, background=scene))
    if overlay:
        chosen = attempt(replace(preparation, background=overlay))
        is_the_object = _median_move(chosen.trial) < MOVED if chosen.works else is_still(stack)
        chosen = None if is_the_object else chosen
    chosen = chosen or attempt(preparation)

    trial = chosen.trial
    is_held = _median_move(trial) < MOVED
    is_open = not isinstance(chosen.preparation.background, Overlay) or chosen.preparation.background.opaque < APERTURE
    if (
        settings.window == "auto"
        and is_open
        and (region := Region.find(trial.images[:CHECKED], trial.view.coarse_search.level, is_held))
    ):
        other = attempt(replace(chosen.preparation, region=region))
        if other.works and (not chosen.works or _is_held_in_place(trial, other.trial)):
            return other
    return chosen


def choose_start(
    preparation: Preparation, images: Sequence[WorkingImage], frame: Frame, settings: CongealSettings
) -> Strategy:
    """The start with the best quality among those that work; or else the paper's, which moves images least."""
    family, failed = Family.of(settings), []
    for starts in [(as_framed, from_seed)] if family.wide or family.mirror else [(as_framed, from_mean), (from_seed,)]:
        trials = [
            Trial.run(images[: TRIED_FROM_SEED if each is from_seed else TRIED], frame, settings, each)
            for each in starts
        ]
        for trial in sorted(trials, key=lambda trial: -trial.quality * (BETTER if trial.start is as_framed else 1)):
            failed.append(
                strategy := Strategy(preparation, trial, cross_check(trial.images, frame, settings, trial.start))
            )
            if strategy.works:
                return strategy
    return next(strategy for strategy in failed if strategy.trial.start is as_framed)


def cross_check(images: Sequence[WorkingImage], frame: Frame, settings: CongealSettings, start: Start) -> CrossCheck:
    return CrossCheck.run(images[: CHECKED_FROM_SEED if start is from_seed else CHECKED], frame, settings, start)


def try_other_options(chosen: Strategy) -> Strategy:
    """Where the sample clearly needs every angle, and the user set no limit, that is used. Mirrors would change what
    the images show, and a window is the user's own choice, so those are only advised."""
    trial, settings = chosen.trial, chosen.trial.settings
    best, needed, unlike = chosen, "", has_unlike_pairs(trial)
    turns = settings.family != "translation" and (settings.rotation or 0) < 180
    options = {
        "--rotation 180": turns and replace(settings, rotation=180),
        "--mirror": not settings.mirror and replace(settings, mirror=True),
        "--rotation 180 --mirror": unlike
        and turns
        and not settings.mirror
        and replace(settings, rotation=180, mirror=True),
    }
    for option, changed in options.items():
        if changed and (unlike or not best.works):
            tried = choose_start(chosen.preparation, trial.images, trial.frame, changed)
            if tried.works and (not best.works or tried.trial.quality > NEEDED * best.trial.quality):
                best, needed, unlike = tried, option, has_unlike_pairs(tried.trial)
    if needed == "--rotation 180" and settings.rotation is None:
        return best
    references = {needed: best.trial} if needed else {}
    if settings.window == "none" and SOURCES[settings.features].windowed:
        tried = choose_start(chosen.preparation, trial.images, trial.frame, replace(settings, window="auto"))
        if tried.works and np.mean(tried.trial.distances_from(trial) > LOST) > LOST_YET_OK:
            references["--window auto"] = tried.trial
    return replace(chosen, references=references)


def _is_held_in_place(whole: Trial, part: Trial) -> bool:
    """Whether the whole frame's result leaves the part unaligned, by moving it less than it needs."""
    differs = np.median(part.distances_from(whole)) > AGREES
    return bool(differs and _median_move(whole) * whole.frame.unit < _median_move(part) * part.frame.unit)


def _median_move(trial: Trial) -> float:
    return float(np.median(trial.distances(identities(len(trial.images)), trial.transforms)))


def for_views(sample: Sequence[WorkingImage], boxes: Array, settings: CongealSettings) -> tuple[Preparation, Frame]:
    """A mixture of views fails every trial, so only what can be measured without one is prepared."""
    preparation, stack, overlay = _survey(sample)
    preparation = replace(preparation, background=overlay if overlay and not is_still(stack) else None)
    return preparation, Frame.of(boxes, Family.of(settings).rescales)


def fixed_background(sample: Sequence[WorkingImage], settings: CongealSettings) -> Overlay | Scene | None:
    """What the network must not take for the object."""
    _, stack, overlay = _survey(sample)
    return _scene(stack, settings) or (overlay if overlay and not is_still(stack) else None)


def _scene(stack: Array, settings: CongealSettings) -> Scene | None:
    """A user who asks for a translation, or chooses the window, wants the scene held steady."""
    return Scene.find(stack) if settings.window == "auto" and settings.family != "translation" else None


def _survey(sample: Sequence[WorkingImage]) -> tuple[Preparation, Array, Overlay | None]:
    """The preparation for noise, if there is any; a stack of images as they were framed; and their overlay."""
    preparation = Preparation(
        denoise=float(np.mean([blur_for(each.pixels) > 0 for each in sample[:SURVEYED]])) >= NOISY
    )
    stack = framed_stack(images := preparation.apply(sample[:SURVEYED]))
    return preparation, stack, Overlay.behind_boxes(images) or Overlay.find(stack)

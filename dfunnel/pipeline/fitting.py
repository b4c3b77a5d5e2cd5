"""Fit a landmark model to some images, in this process."""

from dataclasses import dataclass, replace

import numpy as np

from dfunnel.ftsm.confidence import Judgement
from dfunnel.ftsm.errors import signs_of
from dfunnel.ftsm.fit import MIN_QUALITY, Fitted, anchored, fit, fit_from, strays
from dfunnel.ftsm.initialiser import training_boxes
from dfunnel.ftsm.locator import Located, Locator
from dfunnel.ftsm.model import CLOSE_FORMAT, PIXEL_FORMAT, LandmarkModel
from dfunnel.ftsm.shapes import size_of
from dfunnel.geometry.matrices import as_pairs
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.images.collection import Collection
from dfunnel.images.original import Original
from dfunnel.images.reading import ImageInfo, read_each
from dfunnel.pipeline.session import Session
from dfunnel.results import BLANK, MAX_ERROR, Fits
from dfunnel.rows import Array, spread
from dfunnel.threads import single_threaded

WEAK = "the fit matches the model weakly: it may have failed, or the image may not show the object"
VAGUE = "its points are expected to be far off, as those of such examples were"
_BLANK = WorkingImage(np.zeros((8, 8), np.uint8), np.eye(3), np.array([0.0, 0, 8, 8]), (8, 8))


@dataclass(frozen=True)
class Found:
    """Images that are ready to be fitted. Only `info` has rows for the unreadable ones."""

    info: ImageInfo
    images: list[WorkingImage]
    known: Array  # (n, L), with NaN for a point that is not
    are_examples: Array
    located: list[Located]  # if the model has a locator

    @classmethod
    def read(cls, model: LandmarkModel, images: Collection, given: Array | None = None) -> Found:
        known = np.full((len(images), len(model.names)), np.nan, complex) if given is None else given
        rows, located = iter(known), list[Located]()

        def read(original: Original) -> tuple[WorkingImage, WorkingImage]:
            points = next(rows)
            if not isinstance(model.initialiser, Locator):
                return (image := original.working_image(PIXEL_FORMAT)), image
            whole, image, place = _located(model.initialiser, original, points)
            located.append(place)
            return whole, image

        found, info = read_each(images, read)
        return cls(info, found, known[info.readable], np.isin(info.checksums[info.readable], model.checksums), located)

    def fitted(self, model: LandmarkModel) -> Fitted:
        if not self.images:  # a blank gives the columns their shapes
            start = model.pose.prototype[None]
            return fit_from(model, [_BLANK], start, Judgement(np.zeros(1), np.zeros(start.shape)))[:0]
        if not self.located:
            return fit(model, self.images, self.known)
        starts, quality, doubts = map(np.array, zip(*self.located, strict=True))
        return fit_from(model, self.images, starts, Judgement(quality, doubts))

    def fits(self, model: LandmarkModel) -> Fits:
        fitted, is_open = self.fitted(model), np.isnan(self.known)
        states, quality, is_weak = fitted.states, fitted.quality, fitted.quality < MIN_QUALITY
        errors = model.errors(signs(model, fitted)) if model.errors else np.full(is_open.shape, np.nan)
        is_given, is_blank = ~is_open.any(axis=1), np.array([image.is_blank for image in self.images], bool)
        is_vague = (errors * is_open).mean(axis=1) > MAX_ERROR
        doubts = np.select([is_given, is_blank, is_weak, is_vague], ["", BLANK, WEAK, VAGUE], "").astype(object)
        # A fit that has failed may have shrunk to anything, so its image or box sets the scale of its errors.
        least = is_weak * MAX_ERROR * np.sqrt(self.info.boxes[self.info.readable, 2:].prod(axis=1))
        pixels = np.maximum(errors * size_of(states.shapes)[:, None], least[:, None])
        worth = np.maximum(errors.mean(axis=1), is_weak * MAX_ERROR) if model.errors else np.exp(-quality)
        columns = (
            as_pairs(np.where(is_open, states.shapes, self.known)),
            states.alpha,
            states.gamma,
            states.s,
            states.feat,
            states.text,
            states.text * model.typical_text * np.sqrt(len(model.texture.mean)),
            states.steps,
            np.where(is_open, pixels, 0),
            self.are_examples,
            np.where(is_given | is_blank | self.are_examples, np.nan, worth),
        )
        info = self.info
        numbers = (spread(column, info.readable) for column in columns)
        return replace(Fits(*info.result_columns(quality, doubts), *numbers), checksums=info.checksums)


def signs(model: LandmarkModel, fitted: Fitted) -> Array:
    states = fitted.states
    return signs_of(model.pose.prototype, states.shapes, fitted.judgement, states.feat, states.text)


def use_network(session: Session, model: LandmarkModel, weights: str | None) -> None:
    """Make it ready, if the model has need of it."""
    if isinstance(model.initialiser, Locator):
        session.use_weights(weights, model.initialiser.viewer.weights)


def _located(locator: Locator, original: Original, known: Array) -> tuple[WorkingImage, WorkingImage, Located]:
    """With the whole image, and the part round the object."""
    photograph = original.photograph()
    with single_threaded():  # the last digit of a sum changes a closer look, and so the result
        found = locator.locate(photograph)
        if strays(found.shape, known):
            found = locator.refine(photograph, anchored(locator.viewer.prototype, found.shape[None], known[None])[0])
    box = training_boxes(found.shape[None])[0]
    box[:2] = box[:2].clip(1 - box[2:], np.array(photograph.image.size) - 1)
    return photograph.image, replace(original, box=box).working_image(CLOSE_FORMAT), found

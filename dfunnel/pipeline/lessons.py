"""What a landmark model learns from: its examples and, if those are few, unmarked images that get their landmarks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from dfunnel.annotations.examples import Examples
from dfunnel.congeal.background import Scene, framed_stack
from dfunnel.ftsm import agreement
from dfunnel.ftsm.carrying import carried, focused
from dfunnel.ftsm.initialiser import training_boxes
from dfunnel.ftsm.learned import LearnedMatcher
from dfunnel.ftsm.model import CLOSE_FORMAT, PIXEL_FORMAT
from dfunnel.ftsm.shapes import with_gaps_filled
from dfunnel.ftsm.training import FINE, Effort, Training
from dfunnel.geometry.matrices import as_complex, as_pairs
from dfunnel.geometry.working_image import PixelFormat, WorkingImage
from dfunnel.images.collection import Collection
from dfunnel.pipeline.examples import sample_of
from dfunnel.pipeline.session import Session
from dfunnel.pipeline.stored_images import StoredImages
from dfunnel.pipeline.unmarked import FEW, UNMARKED, Congealed, congeal_all
from dfunnel.rows import Array, join, seeded_sample
from dfunnel.runtime.batch import Batch
from dfunnel.settings import FtsmSettings
from dfunnel.threads import single_threaded

FIRST = Effort(2400, 2400, 0, 0)  # of the matcher that betters the carried points
IN_SCENE = 0.8  # of the examples: so many must be what moves in a fixed camera's scene, for that to be used


@dataclass(frozen=True)
class Lessons:
    """The examples' rows come first, and then those of the unmarked images."""

    examples: Examples
    settings: FtsmSettings
    images: Collection
    stored: StoredImages  # the part round each object
    boxes: Array  # how each was framed
    scene: Scene | None
    congealed: Congealed | None

    @classmethod
    def prepare(
        cls,
        session: Session,
        examples: Examples,
        boxes: Array,
        sample: list[WorkingImage],
        settings: FtsmSettings,
        features: str,
        weights: str | None,
    ) -> Lessons:
        """`boxes` are the examples' parts of their images, and `sample` has some of those."""
        images, count, congealed = examples.images, len(examples.images), None
        shapes = with_gaps_filled(as_complex(examples.points))
        if len(unmarked := unmarked_for(examples, settings.seed)):
            sample = sample + sample_of(session.engine, unmarked[: max(0, agreement.SAMPLE - count)])
            found = congeal_all(session, both := join([images, unmarked]), features, weights, settings.seed)
            if found.ok[:count].any() and found.ok[count:].any():
                rows, teachers = (
                    np.r_[:count, count + np.flatnonzero(found.ok[count:])],
                    np.flatnonzero(found.ok[:count]),
                )
                images, congealed, boxes = both[rows], found[rows], found.boxes[rows]
                shapes = np.r_[shapes, carried(shapes[teachers], found.warps[teachers], congealed.warps[count:])]

        around = training_boxes(shapes)
        stored, info = StoredImages.read(session, images.within(around), close_format(around), "examples")
        info.require(len(images), images, "training")
        if congealed and congealed.features == "sift":
            with single_threaded():  # so that no sum depends on the number of cores
                warps = focused(stored.fetch(np.arange(len(images))), shapes)
            congealed = replace(congealed, warps=warps, ok=np.ones(len(images), bool))
        scene, boxes = _scene(session, sample, images, shapes, boxes)
        return cls(examples, settings, images, stored, boxes, scene, congealed)

    @cached_property
    def marked(self) -> Array:
        return as_complex(self.examples.points)

    @cached_property
    def filled(self) -> Array:
        return with_gaps_filled(self.marked)

    @cached_property
    def are_crowded(self) -> Array:
        """Whether each example shares its image, page or box with another."""
        places = list(zip(self.examples.images.names, self.examples.images.parts.tolist(), strict=True))
        counts = Counter(places)
        return np.array([counts[place] > 1 for place in places])

    @property
    def features(self) -> str:
        """Those that congealing needed."""
        return self.congealed.features if self.congealed else "sift"

    def of(self, name: str, effort: Effort, examples: Array) -> Lesson:
        """From some of the examples. Their landmarks are carried to the unmarked images, and bettered there by a
        matcher that knows only those examples."""
        congealed, shapes = self.congealed, self.filled[examples]
        if not congealed or not len(teachers := examples[congealed.ok[examples]]):
            return Lesson(self, examples, self._training(name, effort, examples, shapes))
        unmarked = np.arange(len(self.marked), len(self.images))
        theirs = carried(self.filled[teachers], congealed.warps[teachers], congealed.warps[unmarked])
        if congealed.features == "sift":
            matcher = self._training(f"{name}first ", FIRST, examples, shapes).matcher
            theirs = self.stored.subset(unmarked).map(f"{name}carrying", partial(_refined, matcher), theirs)
        rows = np.r_[examples, unmarked]
        return Lesson(self, rows, self._training(name, effort, rows, np.r_[shapes, theirs]))

    def _training(self, name: str, effort: Effort, rows: Array, shapes: Array) -> Training:
        examples, images, boxes = self.examples, self.stored.subset(rows), self.boxes[rows]
        return Training(
            name, effort, images, shapes, boxes, self.scene, examples.names, examples.segments, self.settings
        )


@dataclass(frozen=True)
class Lesson:
    lessons: Lessons
    rows: Array
    training: Training

    @property
    def are_marked(self) -> Array:
        """Of its shapes' points: False for those that the examples lack, and that were filled in."""
        known = np.isfinite(self.lessons.marked[self.rows[self.rows < len(self.lessons.marked)]])
        return np.pad(known, ((0, len(self.rows) - len(known)), (0, 0)), constant_values=True)


def unmarked_for(examples: Examples, seed: int) -> Collection:
    """Those that will be congealed with the examples."""
    count = len(examples.unmarked)
    wanted = UNMARKED[1] if len(examples.images) < FEW and count >= UNMARKED[0] else 0
    return examples.unmarked[np.sort(seeded_sample(count, wanted, seed))]


def close_format(boxes: Array) -> PixelFormat:
    """With room for the usual object's pixels, and no more, since every example takes as much scratch space."""
    usual = np.median(boxes[:, 2:].prod(axis=1)) * (1 + 2 * CLOSE_FORMAT.context) ** 2
    return replace(CLOSE_FORMAT, budget=int(np.clip(usual, PixelFormat().budget, CLOSE_FORMAT.budget)))


def _refined(matcher: LearnedMatcher, images: Sequence[WorkingImage], shapes: Array) -> Array:
    return matcher.run(matcher.stages[FINE:], images, shapes)


def _scene(
    session: Session, sample: list[WorkingImage], images: Collection, shapes: Array, boxes: Array
) -> tuple[Scene | None, Array]:
    """A fixed camera's, if the landmarks are on what moves in it; and the boxes, which are then round that."""
    if scene := Scene.find(framed_stack(sample)):
        moving = session.engine.map("scene", partial(_moving, scene), session.engine.batch(images))
        offsets = (as_pairs(shapes.mean(axis=1)) - moving[:, :2]) / moving[:, 2:] - 0.5
        if np.mean(np.abs(offsets).max(axis=1) < 0.5) >= IN_SCENE:
            return scene, moving
    return None, boxes


def _moving(scene: Scene, batch: Batch[Collection]) -> Array:
    return np.array([scene.remove(each.working_image(PIXEL_FORMAT)).box for each in batch.items.originals()])

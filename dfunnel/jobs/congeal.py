"""Congeal a collection on the engine, and so learn its funnel."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dfunnel.congeal import coarse_search as gate
from dfunnel.congeal.coarse_search import CoarseSearch
from dfunnel.congeal.family import recentring
from dfunnel.congeal.field import MOST_IMAGES, mean_field, softened
from dfunnel.congeal.funnel import Funnel, Poses, Stage, View
from dfunnel.congeal.initialisation import learn_entrance
from dfunnel.congeal.iteration import MOST_ITERATIONS, ImageStates, Iteration, IterationResult
from dfunnel.congeal.level import MOST_CELLS, SPACINGS, Level
from dfunnel.congeal.quality import QualityStatistics
from dfunnel.congeal.settings import MIN_IMAGES, Settings
from dfunnel.congeal.trace import Trace
from dfunnel.congeal.window import Window
from dfunnel.errors import require
from dfunnel.features.simd import WIDTH
from dfunnel.geometry.frame import Frame
from dfunnel.geometry.matrices import Array
from dfunnel.geometry.working_image import WORKING_PIXELS, WorkingImage
from dfunnel.images.collection import Collection
from dfunnel.pages.figures import mean_in_frame
from dfunnel.pipeline.pictures import Copies, Reading
from dfunnel.rows import pick, spread
from dfunnel.runtime.chunks import Chunk, Work
from dfunnel.runtime.engine import Engine
from dfunnel.store.scratch import ChunkCache

SAMPLE = 256  # images that a level's window, codebook and first field are taken from


@dataclass(frozen=True)
class Congealed:
    funnel: Funnel
    work: Work
    copies: Copies
    reading: Reading
    first_pass: Poses  # a row for every image
    traces: list[Trace]


def scratch_needed(images: int, settings: Settings) -> int:
    """Bytes: the working copies, and one level's posteriors."""
    return images * (WORKING_PIXELS + int(1.06 * MOST_CELLS) * -(-settings.clusters // WIDTH) * WIDTH)


def seeded_sample(rows: Array, size: int, seed: int) -> Array:
    return np.random.default_rng(seed).permutation(rows)[:size]


def learning_set(images: Collection, settings: Settings, sample: int | None) -> Collection:
    """The images to congeal: all of them, or a sample."""
    size, least = len(images) if sample is None else min(len(images), sample), MIN_IMAGES * settings.views
    require(size >= least, f"congealing needs at least {least} images to learn from, not {size}")
    require(size <= MOST_IMAGES, f"a funnel is learned from at most {MOST_IMAGES:,} images; use --sample")
    if size == len(images):
        return images
    return images[np.sort(seeded_sample(np.arange(len(images)), size, settings.seed))]


def congeal(engine: Engine, images: Collection, settings: Settings) -> Congealed:
    work = engine.cut(images)
    copies, reading = Copies.ingest(engine, work)
    work, readable = replace(work, images=images.without_pixels()), reading.readable
    reading.require(MIN_IMAGES * settings.views, images, "congealing")
    frame = Frame.of(reading.boxes[readable], settings.family.rescales)

    entrance: tuple[CoarseSearch, ...] = ()
    start = Poses.as_framed(int(readable.sum()))
    if settings.needs_gate:
        sample = copies.fetch(engine, work, seeded_sample(np.flatnonzero(readable), SAMPLE, settings.seed))
        engine.progress.begin("find views" if settings.views > 1 else "find orientation", 1)
        entrance = engine.step("entrance", tuple[CoarseSearch, ...], lambda: learn_entrance(sample, frame, settings))
        entering = replace(work, members=readable)
        start = engine.step(
            "enter", Poses, lambda: engine.map("enter", partial(_enter, entrance, copies), entering, Poses)
        )

    result, views, traces = spread(start, readable), [], []
    for number in range(max(len(entrance), 1)):
        members = result.views == number
        congealing = _Congealing(engine, copies, replace(work, members=members), frame, settings, result.poses[members])
        views.append(congealing.run())
        result.poses[members], result.scores[members] = congealing.poses, congealing.scores
        traces.append(congealing.trace)
    return Congealed(Funnel(frame, entrance, tuple(views)), work, copies, reading, result, traces)


class _Congealing:
    """The images of one view, on their way through the levels."""

    def __init__(
        self, engine: Engine, copies: Copies, work: Work, frame: Frame, settings: Settings, poses: Array
    ) -> None:
        assert work.members is not None
        self.engine, self.copies, self.work, self.frame, self.settings = engine, copies, work, frame, settings
        self.poses, self.scores, self.counted = poses, np.zeros(len(poses)), np.ones(len(poses), bool)
        self.sampled = seeded_sample(np.arange(len(poses)), SAMPLE, settings.seed)
        self.sample = copies.fetch(engine, work, np.flatnonzero(work.members)[self.sampled])
        self.trace = Trace()
        engine.progress.entropies = self.trace.entropies
        self._show(poses[self.sampled])

    def run(self) -> View:
        stages: list[Stage] = []
        for number in range(len(SPACINGS)):
            first = self.engine.step("level", Iteration, partial(self._first_iteration, number, stages))
            stages.append(self._iterate(number, first))
        self.trace.pictures, self.trace.poses = self._fit_sample()
        return View(
            tuple(stages),
            self.engine.step("gate", CoarseSearch, lambda: self._gate(stages[-1].level)),
            QualityStatistics.of(self.poses, self.scores, self.settings.features),
        )

    def _first_iteration(self, number: int, earlier: list[Stage]) -> Iteration:
        pictures, poses = self._fit_sample()
        window = earlier[-1].level.fit_window(pictures, poses) if earlier else Window.first(self.settings, self.frame)
        return Iteration.opening(
            Level.learn(pictures, poses, self.frame, window, SPACINGS[number], self.settings), pictures, poses
        )

    def _iterate(self, number: int, iteration: Iteration) -> Stage:
        """Search against the field, take the next field from where the images went, and repeat until they settle."""
        engine, level, fields = self.engine, iteration.level, []
        posteriors = engine.cache("posteriors", self.work, level.codebook.shape(level.grid))
        standing = ImageStates(level.at_rest(len(self.poses)), self.scores, self.counted)
        for turn in range(MOST_ITERATIONS[number]):
            name, work = f"level {number + 1} iteration {turn + 1}", replace(self.work, rows=(self.poses, standing))
            search = partial(_search, iteration, self.copies, posteriors)
            outcome = engine.step(
                name, IterationResult, partial(engine.reduce, name, search, work, IterationResult.add)
            )
            if iteration.first:
                self.trace.entropies.append([level.entropy(mean_field(outcome.before, int(self.counted.sum())))])
            fields.append(softened(iteration.field, iteration.count))
            settled = iteration.settles(standing, outcome.standing)
            standing, iteration = outcome.standing, Iteration.after(level, outcome)
            self.trace.entropies[-1].append(level.entropy(iteration.field))
            self._show(level.moved(self.poses[self.sampled], standing.warps[self.sampled]))
            if settled:
                break
        engine.discard(posteriors)
        poses, self.scores, self.counted = level.moved(self.poses, standing.warps), standing.scores, standing.counted
        stage = Stage(level, np.array(fields), recentring(poses[self.counted]))
        self.poses = poses @ stage.recentring
        return stage

    def _gate(self, last: Level) -> CoarseSearch:
        pictures, poses = self._fit_sample()
        level = Level.learn(pictures, poses, self.frame, last.window, gate.SPACING, self.settings)
        return CoarseSearch(level, softened(level.field(pictures, poses), len(pictures)))

    def _fit_sample(self) -> tuple[list[WorkingImage], Array]:
        """The sample without its strangers."""
        kept = np.flatnonzero(self.counted[self.sampled])
        return pick(self.sample, kept), self.poses[self.sampled[kept]]

    def _show(self, poses: Array) -> None:
        self.engine.progress.mean = mean_in_frame(self.sample, poses, self.frame)
        self.trace.means.append(self.engine.progress.mean)


def _enter(entrance: tuple[CoarseSearch, ...], copies: Copies, chunk: Chunk) -> Poses:
    return Poses.entering(entrance, copies.pictures(chunk))


def _search(iteration: Iteration, copies: Copies, stored: ChunkCache, chunk: Chunk) -> IterationResult:
    """A level's first iteration finds no posteriors stored, and so describes the images."""
    poses, standing = chunk.rows
    posteriors = stored.read(chunk.index, len(poses), lambda: iteration.level.describe(copies.pictures(chunk), poses))
    return iteration.run(posteriors, standing)

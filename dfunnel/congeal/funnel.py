"""The funnel: the sequence of fields that congealing went through, which aligns a new image by replaying it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfunnel.congeal import search
from dfunnel.congeal.coarse_search import CoarseSearch, enter
from dfunnel.congeal.iteration import STEPS
from dfunnel.congeal.level import Level
from dfunnel.congeal.quality import QualityStatistics
from dfunnel.geometry.frame import Frame
from dfunnel.geometry.matrices import Array
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import join, pick

BATCH = 32  # images whose posteriors are in memory at once


@dataclass(frozen=True)
class Stage:
    """A level, the field of each of its iterations, and the correction for drift that followed them."""

    level: Level
    fields: Array
    recentring: Array

    def pass_through(
        self, pictures: Sequence[WorkingImage], poses: Array, sharpest: bool = False
    ) -> tuple[Array, Array]:
        """The poses after this stage, and their likelihoods. An image already near needs only the last field."""
        posteriors, warps = self.level.describe(pictures, poses), self.level.at_rest(len(pictures))
        for guide in self.guides[-1:] * 2 if sharpest else self.guides:
            warps = search.newton_steps(posteriors, warps, guide, STEPS)
        return self.level.moved(poses, warps) @ self.recentring, search.likelihoods(posteriors, warps, self.guides[-1])

    @cached_property
    def guides(self) -> list[search.NewtonSystem]:
        return [self.level.guide(field) for field in self.fields]


@dataclass(frozen=True)
class View:
    """The fields of one view of the object."""

    stages: tuple[Stage, ...]
    gate: CoarseSearch
    norms: QualityStatistics

    def first_pass(self, pictures: Sequence[WorkingImage], poses: Array) -> tuple[Array, Array]:
        for stage in self.stages:
            poses, scores = stage.pass_through(pictures, poses)
        return poses, scores

    def doubtful(self, poses: Array, scores: Array) -> Array:
        return np.flatnonzero(self.norms.merit(poses, scores) < self.norms.doubtful)

    def second_pass(self, pictures: Sequence[WorkingImage], poses: Array, scores: Array) -> tuple[Array, Array]:
        """Search widely, funnel from the best place found, and keep the better of the two results."""
        found = np.empty_like(poses)
        for i, picture in enumerate(pictures):
            candidates, likelihoods = self.gate.locate(picture)
            found[i] = candidates[self.norms.merit(candidates, likelihoods).argmax()]
        for stage in self.stages[1:]:
            found, likelihoods = stage.pass_through(pictures, found, sharpest=True)
        better = self.norms.merit(found, likelihoods) > self.norms.merit(poses, scores)
        return np.where(better[:, None, None], found, poses), np.where(better, likelihoods, scores)


@dataclass(frozen=True)
class Poses:
    """Where some images stand, a row each."""

    poses: Array  # (n, 3, 3)
    scores: Array
    views: Array

    @classmethod
    def as_framed(cls, count: int) -> "Poses":
        return cls(np.tile(np.eye(3), (count, 1, 1)), np.zeros(count), np.zeros(count, int))

    @classmethod
    def entering(cls, entrance: Sequence[CoarseSearch], pictures: Sequence[WorkingImage]) -> "Poses":
        """Where images start: at their best gate or, with no gates, as they were framed."""
        if not entrance:
            return cls.as_framed(len(pictures))
        views, poses, scores = enter(entrance, pictures)
        return cls(poses, scores, views)


@dataclass(frozen=True)
class Funnel:
    frame: Frame
    entrance: tuple[
        CoarseSearch, ...
    ]  # one to a view, where images must be sorted or turned before congealing can start
    views: tuple[View, ...]

    def align(self, pictures: Sequence[WorkingImage]) -> Poses:
        if len(pictures) > BATCH:
            return join([self.align(pictures[start : start + BATCH]) for start in range(0, len(pictures), BATCH)])
        result = Poses.entering(self.entrance, pictures)
        for number, view in enumerate(self.views):
            if len(rows := np.flatnonzero(result.views == number)):
                result.poses[rows], result.scores[rows] = view.first_pass(pick(pictures, rows), result.poses[rows])
        return self.second_pass(pictures, result)

    def second_pass(self, pictures: Sequence[WorkingImage], first: Poses) -> Poses:
        poses, scores = first.poses.copy(), first.scores.copy()
        for number, view in enumerate(self.views):
            rows = np.flatnonzero(first.views == number)
            if len(rows := rows[view.doubtful(poses[rows], scores[rows])]):
                poses[rows], scores[rows] = view.second_pass(pick(pictures, rows), poses[rows], scores[rows])
        return Poses(poses, scores, first.views)

    def doubts(self, result: Poses) -> Array:
        """Why each image is poor; "" for those that are not."""
        norms = [view.norms for view in self.views]
        reasons = np.array([norm.reason for norm in norms], object)[result.views]
        return np.where(result.scores < np.array([norm.threshold for norm in norms])[result.views], reasons, "")

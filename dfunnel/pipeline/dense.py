"""Dense congealing on the workers, and the fields of images that a funnel has placed."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from dfunnel.congeal.funnel import Funnel
from dfunnel.dense.funnel import node_grid
from dfunnel.dense.learn import Schedule, congeal_densely
from dfunnel.dense.levels import DenseLevel, Gradients, Tokens
from dfunnel.dense.shapes import COMPONENTS
from dfunnel.dense.stage import Patches, Sampler, Stage, to_shares
from dfunnel.errors import Failure, Unreadable
from dfunnel.geometry.frame import Grid
from dfunnel.geometry.matrices import square
from dfunnel.geometry.warp import Warp
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.images.collection import Collection
from dfunnel.images.original import Original
from dfunnel.pipeline.session import Session
from dfunnel.results import OK, Alignments
from dfunnel.rows import Array, pick
from dfunnel.runtime.batch import Batch
from dfunnel.runtime.engine import Checkpoint
from dfunnel.semantic.basis import LENGTH
from dfunnel.semantic.cells import fitted_grid
from dfunnel.semantic.funnel import AnyFunnel
from dfunnel.store.scratch import ChunkedArray, scratch_name
from dfunnel.threads import single_threaded

CHUNK = 32  # images: each takes milliseconds, so small chunks cost nothing


def with_dense(session: Session, funnel: AnyFunnel, images: Collection, placed: Alignments) -> AnyFunnel:
    """The funnel, with a dense one for each view that is learned from these images: the `ok` ones, if there are any."""
    if isinstance(funnel, Funnel):
        schedule = Schedule.on_gradients(funnel.frame)
    else:
        schedule = Schedule.on_tokens(funnel.frame, Tokens(Grid(*fitted_grid(0j, *(2 * funnel.frame.half))), LENGTH))
    views = []
    for number in range(len(funnel.views)):
        members, is_ok = placed.view == number, placed.status == OK
        rows = np.flatnonzero(next(each for each in (members & is_ok, members, placed.readable) if each.any()))
        patches = _StoredPatches.of(session, funnel, schedule.iterations[-1][0], images[rows], placed[rows])
        with single_threaded():  # so that no sum depends on the number of cores
            views.append(congeal_densely(patches, schedule))
    return replace(funnel, dense=tuple(views))


def with_fields(
    funnel: AnyFunnel, images: Collection, placed: Alignments, working: Sequence[WorkingImage] | None = None
) -> Alignments:
    """`working` has the readable images, prepared, if they are at hand."""
    if not funnel.dense:
        return placed
    canvas, (step, nodes), readable = funnel.canvas, node_grid(funnel.canvas.size), placed.readable
    grids, gamma = np.zeros((len(placed), *nodes[::-1], 2), np.float32), np.full((len(placed), COMPONENTS), np.nan)
    faults, views = np.full(len(placed), "", object), placed.view.clip(0, len(funnel.dense) - 1)
    with single_threaded():
        for number, dense in enumerate(funnel.dense):
            if len(rows := np.flatnonzero(readable & (views == number))):
                known = None if working is None else pick(working, np.cumsum(readable)[rows] - 1)
                patches, faults[rows] = _patches(funnel, dense.level, images[rows], placed[rows], known)
                coefficients = dense.coefficients(patches)
                grids[rows] = dense.displacements(coefficients, canvas.from_frame, canvas.size)
                gamma[rows] = dense.shape.gamma(coefficients)
    placed, grids[faults != ""] = replace(placed, warps=Warp(placed.matrices), gamma=gamma).with_faults(faults), 0
    return replace(placed, warps=Warp(placed.matrices, grids, step))


def _patches(
    funnel: AnyFunnel, level: DenseLevel, images: Collection, placed: Alignments, working: Sequence[WorkingImage] | None
) -> tuple[Patches, Array]:
    """With why each image could not be read, if so."""
    to_originals = _to_originals(funnel, placed)
    patches, faults = np.zeros((len(images), *level.patch_shape), np.uint8), np.full(len(images), "", object)
    sources: Iterable[Original | WorkingImage] = images.originals() if working is None else working
    for row, image in enumerate(sources):
        try:
            patches[row] = _patch(funnel, level, image, to_originals[row])
        except Unreadable as error:
            faults[row] = str(error)
    return Patches(patches, to_shares(placed.sizes, to_originals)), faults


def _to_originals(funnel: AnyFunnel, placed: Alignments) -> Array:
    """From the frame."""
    return np.asarray(np.linalg.inv(square(placed.matrices)) @ funnel.canvas.from_frame)


def _patch(funnel: AnyFunnel, level: DenseLevel, image: Original | WorkingImage, to_original: Array) -> Array:
    if isinstance(funnel, Funnel):
        assert isinstance(level, Gradients)
        if isinstance(image, Original):
            (image,) = funnel.preparation.apply([image.working_image(funnel.pixel_format)])
        return level.patch(image, to_original)
    assert isinstance(image, Original)
    photograph = image.photograph().against(funnel.describer.background)
    glimpse = funnel.describer.at(photograph, Grid(to_original @ level.grid.to_frame, level.grid.size))
    return glimpse.cells[..., :LENGTH].view(np.uint8)


@dataclass(frozen=True)
class _PatchStore:
    """The part that goes to the workers."""

    funnel: AnyFunnel
    level: DenseLevel
    array: ChunkedArray

    def read(self, batch: Batch[Collection], placed: Alignments) -> Patches:
        """Of a whole chunk, which is made now if it is not there."""
        if (stored := self.array.read(batch.index)) is not None:
            return Patches(stored[: len(batch)], to_shares(placed.sizes, _to_originals(self.funnel, placed)))
        patches, faults = _patches(self.funnel, self.level, batch.items, placed, None)
        if any(faults):
            raise Failure(
                f"{batch.items.keys[(faults != '').argmax()]} could be read when the job began, but no longer can"
            )
        self.array.write(batch.index, patches.bytes)
        return patches

    def sums(
        self, sampler: Sampler, batch: Batch[Collection], placed: Alignments, fields: Array
    ) -> tuple[Array, Array]:
        return batch.rows, sampler.sums(self.read(batch, placed), fields)

    def refine(self, stage: Stage, batch: Batch[Collection], placed: Alignments, fields: Array) -> Array:
        return stage.refine(self.read(batch, placed), fields)


@dataclass(frozen=True)
class _StoredPatches:
    """Dense congealing's `PatchSet`."""

    session: Session
    store: _PatchStore
    batch: Batch[Collection]
    placed: Alignments
    key: str
    _numbers: itertools.count[int] = field(default_factory=lambda: itertools.count(1))

    @classmethod
    def of(
        cls, session: Session, funnel: AnyFunnel, level: DenseLevel, images: Collection, placed: Alignments
    ) -> _StoredPatches:
        batch, key = session.engine.batch(images, CHUNK), scratch_name("patches", (level, placed.matrices))
        return cls(
            session, _PatchStore(funnel, level, session.create_array(key, batch, level.patch_shape)), batch, placed, key
        )

    def __len__(self) -> int:
        return len(self.batch)

    def sums(self, sampler: Sampler, coefficients: Array) -> Array:
        task, name = partial(self.store.sums, sampler), f"dense template {next(self._numbers)}"
        checkpoint = Checkpoint(tuple[Array, Array], (self.key, sampler, coefficients))
        return self.session.engine.map_reduce(name, task, self.batch, self.placed, coefficients, checkpoint=checkpoint)[
            1
        ]

    def refine(self, stage: Stage, coefficients: Array) -> Array:
        def compute() -> Array:
            _ = stage.system  # inverted here, once for all the workers
            task = partial(self.store.refine, stage)
            return self.session.engine.map("dense iteration", task, self.batch, self.placed, coefficients)

        return self.session.engine.remember("fields", Checkpoint(np.ndarray, (self.key, stage, coefficients)), compute)

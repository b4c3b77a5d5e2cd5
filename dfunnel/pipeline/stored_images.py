"""Working images in the scratch space, for the methods that visit a collection many times."""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from dfunnel.congeal.coarse_search import Placements
from dfunnel.congeal.level import Level
from dfunnel.congeal.loop import ImageStates, Iteration, MapReduce
from dfunnel.congeal.preparation import Preparation
from dfunnel.errors import Failure
from dfunnel.features.source import posteriors_shape
from dfunnel.ftsm.experts import Experts
from dfunnel.geometry.working_image import PixelFormat, WorkingImage
from dfunnel.images.collection import Collection
from dfunnel.images.reading import ImageInfo, read_working_images
from dfunnel.pipeline.session import Session
from dfunnel.rows import Array, checksum, objects
from dfunnel.runtime.batch import Batch
from dfunnel.runtime.engine import Checkpoint
from dfunnel.store.scratch import ChunkedArray, scratch_name

HEADER = 17 * 8  # bytes before a stored image's pixels: its height and width, transform, box and original size
EXPERTS_A_TASK = 2  # few, so that a model of few landmarks still uses several cores


@dataclass(frozen=True)
class StoredInfo(ImageInfo):
    digests: Array  # the same for images whose working images are


@dataclass(frozen=True)
class WorkingImageStore:
    """Each row of the array holds one image of any shape. This is the part that goes to the workers."""

    array: ChunkedArray
    pixel_format: PixelFormat
    preparation: Preparation = field(default_factory=Preparation)  # applied as they are read

    def write(self, batch: Batch[Collection]) -> StoredInfo:
        images, info = read_working_images(batch.items, self.pixel_format)
        rows = np.zeros((len(batch), HEADER + self.pixel_format.nbytes), np.uint8)
        for row, image in zip(np.flatnonzero(info.readable), images, strict=True):
            rows[row, :HEADER].view(float)[:] = (
                *image.pixels.shape[:2],
                *image.from_original.flat,
                *image.box,
                *image.size,
            )
            rows[row, HEADER : HEADER + image.pixels.nbytes] = image.pixels.ravel().view(np.uint8)
        self.array.write(batch.index, rows)
        return StoredInfo(**vars(info), digests=np.array([checksum([row]) for row in rows], np.int64))

    def has(self, batch: Batch[Collection], info: StoredInfo) -> bool:
        return self.array.has(batch.index)

    def read(self, batch: Batch[Collection]) -> list[WorkingImage]:
        """Of rows that were readable. If their chunk has been lost, they come from the originals."""
        if not len(batch):
            return []
        if (stored := self.array.read(batch.index)) is not None:
            return self.preparation.apply([self._unpacked(stored[offset]) for offset in batch.offsets.tolist()])
        images, info = read_working_images(batch.items, self.pixel_format)
        if not info.readable.all():
            raise Failure(
                f"{batch.items.keys[info.readable.argmin()]} could be read when the job began, but no longer can"
            )
        return self.preparation.apply(images)

    def _unpacked(self, row: Array) -> WorkingImage:
        header, wanted = row[:HEADER].view(float), self.pixel_format
        pixels = np.ndarray((int(header[0]), int(header[1]), *wanted.channels), wanted.dtype, row, HEADER)
        return WorkingImage(pixels, header[2:11].reshape(3, 3), header[11:15], (int(header[15]), int(header[16])))


@dataclass(frozen=True)
class StoredImages:
    """The readable images of a collection, as congealing's `ImageSet` and as FTSM's `ExampleSet`."""

    session: Session
    store: WorkingImageStore
    batch: Batch[Collection]

    @classmethod
    def read(
        cls, session: Session, images: Collection, wanted: PixelFormat, name: str = "images"
    ) -> tuple[StoredImages, StoredInfo]:
        """Decode every image, once."""
        batch = session.engine.batch(images)
        store = WorkingImageStore(session.create_array(name, batch, (HEADER + wanted.nbytes,)), wanted)
        checkpoint = Checkpoint(StoredInfo, name, is_intact=store.has)
        info = session.engine.map("read", store.write, batch, checkpoint=checkpoint, watch=session.live.note_faults)
        return cls(session, store, replace(batch, items=images.without_pixels())[info.readable]), info

    def __len__(self) -> int:
        return len(self.batch)

    def subset(self, rows: Array) -> StoredImages:
        return replace(self, batch=self.batch[rows])

    def prepared(self, preparation: Preparation) -> StoredImages:
        return replace(self, store=replace(self.store, preparation=preparation))

    def fetch(self, rows: Array) -> list[WorkingImage]:
        found = self.session.engine.map("sample", partial(_fetch, self.store), self.batch[np.sort(rows)])
        return list(found[rows.argsort().argsort()])

    def map[R](self, name: str, function: Callable[[Sequence[WorkingImage], Array], R], rows: Array) -> R:
        return self.session.engine.map(name, partial(_with_images, self.store, function), self.batch, rows)

    def place(
        self, name: str, function: Callable[[Sequence[WorkingImage]], Placements], depends_on: object
    ) -> Placements:
        task, checkpoint = partial(_with_images, self.store, function), Checkpoint(Placements, depends_on)
        return self.session.engine.map(name, task, self.batch, checkpoint=checkpoint)

    def map_landmarks(self, name: str, function: Callable[[Array, Array, Array], Experts], *columns: Array) -> Experts:
        batch = self.session.engine.batch(columns[0], EXPERTS_A_TASK)
        task = partial(_with_items, function)
        return self.session.engine.map(name, task, batch, *columns[1:], checkpoint=Checkpoint(Experts))

    @contextmanager
    def described(self, name: str, level: Level, transforms: Array) -> Iterator[MapReduce]:
        key, numbers = scratch_name("posteriors", (level, self.batch.rows, transforms)), itertools.count(1)
        posteriors = self.session.create_array(key, self.batch, posteriors_shape(level.grid, level.features.clusters))

        def map_reduce(iteration: Iteration, states: ImageStates) -> tuple[ImageStates, Array]:
            task = partial(_iterate, self.store, posteriors, iteration)
            checkpoint = Checkpoint(tuple[ImageStates, Array], (key, iteration))
            pass_name = f"{name} iteration {next(numbers)}"
            return self.session.engine.map_reduce(
                pass_name, task, self.batch, transforms, states, checkpoint=checkpoint
            )

        yield map_reduce
        self.session.discard(posteriors.location)


def _iterate(
    store: WorkingImageStore,
    stored: ChunkedArray,
    iteration: Iteration,
    batch: Batch[Collection],
    transforms: Array,
    states: ImageStates,
) -> tuple[ImageStates, Array]:
    """A level's first iteration finds no posteriors stored, and so describes the images."""
    if (posteriors := stored.read(batch.index)) is None:
        stored.write(batch.index, posteriors := iteration.level.describe(store.read(batch), transforms))
    return iteration.run(posteriors[: len(batch)], states)


def _fetch(store: WorkingImageStore, batch: Batch[Collection]) -> Array:
    """Copies, so that the rest of the chunk is not kept alive."""
    return objects([copy.deepcopy(image) for image in store.read(batch)])


def _with_images[R](store: WorkingImageStore, function: Callable[..., R], batch: Batch[Collection], *columns: Any) -> R:
    return function(store.read(batch), *columns)


def _with_items[R](function: Callable[..., R], batch: Batch[Array], *columns: Array) -> R:
    return function(batch.items, *columns)

"""Glimpses in the scratch space, so that the network sees each image once in a pass, however often it is matched."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from dfunnel.congeal.background import Overlay, Scene
from dfunnel.errors import Failure, Unreadable
from dfunnel.geometry.frame import Grid
from dfunnel.images.collection import Collection
from dfunnel.images.original import Original
from dfunnel.pipeline.session import Session
from dfunnel.rows import Array, join, objects
from dfunnel.runtime.batch import Batch
from dfunnel.runtime.engine import Checkpoint
from dfunnel.semantic.basis import Basis
from dfunnel.semantic.funnel import TemplateFunnel
from dfunnel.semantic.glimpse import RECORD, Describer, Glimpse
from dfunnel.semantic.loop import Glimpses, Iteration, Matches
from dfunnel.semantic.photograph import Photograph
from dfunnel.store.scratch import ChunkedArray, scratch_name

CHUNK = 4  # images: a fifth of a second of the network, so that a few hundred keep many cores busy


@dataclass(frozen=True)
class GlimpseStore:
    """An array for each pass so far. This is the part that goes to the workers."""

    describer: Describer
    arrays: tuple[ChunkedArray, ...]

    def read(self, batch: Batch[Collection], wanted: Array, known: Array | None = None) -> list[Glimpses]:
        """The last pass's glimpses of a whole chunk, which are taken now if they are not there. `wanted` has each
        image's grid for each pass after the first."""
        if (stored := self.arrays[-1].read(batch.index)) is not None:
            return _unpacked(stored[: len(batch)])
        describer, found = self.describer, list[Glimpses]()
        before = replace(self, arrays=self.arrays[:-1]).read(batch, wanted[:, :-1]) if wanted.size else None
        for row, original in enumerate(batch.items.originals()):
            photograph = partial(_photograph, original, batch.items.keys[row], describer.background)
            if before:
                found.append(describer.closer(photograph, before[row], wanted[row, -1]))
            else:
                found.append(describer.first(photograph(), None if known is None else known[row]))
        self.arrays[-1].write(batch.index, _packed(found))
        return found

    def look(self, batch: Batch[Collection], wanted: Array, known: Array | None) -> Array:
        self.read(batch, wanted, known)
        return batch.rows

    def has(self, batch: Batch[Collection], rows: Array) -> bool:
        return self.arrays[-1].has(batch.index)

    def fetch(self, batch: Batch[Collection], wanted: Array) -> Array:
        return objects(self.read(batch, wanted))

    def match(self, iteration: Iteration, batch: Batch[Collection], wanted: Array) -> tuple[Matches, Array]:
        return iteration.run(self.read(batch, wanted))


@dataclass(frozen=True)
class StoredGlimpses:
    """Congealing's `GlimpseSet`."""

    session: Session
    batch: Batch[Collection]
    store: GlimpseStore
    wanted: Array  # (images, passes − 1) grids
    numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))  # of the iterations

    @classmethod
    def look(
        cls, session: Session, batch: Batch[Collection], before: GlimpseStore, wanted: Array, known: Array | None = None
    ) -> StoredGlimpses:
        describer, number = before.describer, len(before.arrays) + 1
        name = scratch_name(f"glimpses {number}", (describer, _key(batch), tuple(wanted.flat)))
        array = session.create_array(name, batch, ((1 if before.arrays else describer.turns) * RECORD.itemsize,))
        store = GlimpseStore(describer, (*before.arrays, array))
        checkpoint = Checkpoint(np.ndarray, name, store.has)  # so that a resumed job does not time what it only finds
        session.engine.map(f"network pass {number}", store.look, batch, wanted, known, checkpoint=checkpoint)
        return cls(session, batch, store, wanted)

    def fetch(self, rows: Array) -> list[Glimpses]:
        whole = np.flatnonzero(np.isin(self.batch.rows // CHUNK, rows // CHUNK))
        if not len(whole):
            return []
        found = self.session.engine.map("sample", self.store.fetch, self._light[whole], self.wanted[whole])
        return list(found[np.searchsorted(whole, rows)])

    def map_reduce(self, iteration: Iteration) -> tuple[Matches, Array]:
        name = f"pass {len(self.store.arrays)} iteration {next(self.numbers)}"
        task = partial(self.store.match, iteration)
        checkpoint = Checkpoint(tuple[Matches, Array], (self.store.arrays[-1].location.name, iteration))
        return self.session.engine.map_reduce(name, task, self._light, self.wanted, checkpoint=checkpoint)

    def closer(self, wanted: Sequence[Grid]) -> StoredGlimpses:
        return self.look(self.session, self.batch, self.store, np.c_[self.wanted, objects(wanted)])

    @property
    def _light(self) -> Batch[Collection]:
        return replace(self.batch, items=self.batch.items.without_pixels())


class StoredPhotographs:
    """Congealing's `PhotographSet`, of images that are known to be readable."""

    def __init__(self, session: Session, images: Collection) -> None:
        self.session, self.batch = session, session.engine.batch(images, CHUNK)
        self._known = objects([None] * len(images))  # tokens, so that the first pass need not find them again

    def __len__(self) -> int:
        return len(self.batch)

    def basis(self, weights: str, background: Overlay | Scene | None, count: int) -> Basis:
        def learn() -> Basis:
            tokens = self.session.engine.map("survey", partial(_tokens, weights, background), self.batch[:count])
            self._known[:count] = tokens
            return Basis.learn(list(tokens))

        depends_on = weights, background, _key(self.batch)
        return self.session.engine.remember("basis", Checkpoint(Basis, depends_on), learn)

    def first(self, describer: Describer) -> StoredGlimpses:
        nothing = np.empty((len(self), 0), object)
        return StoredGlimpses.look(self.session, self.batch, GlimpseStore(describer, ()), nothing, self._known)

    def turned(self, describer: Describer, count: int) -> list[Glimpses]:
        batch = replace(self.batch[:count], chunk_size=1)
        checkpoint = Checkpoint(np.ndarray, (describer, _key(self.batch)))
        rows = self.session.engine.map("turn trial", partial(_turned, describer), batch, checkpoint=checkpoint)
        return _unpacked(rows)

    def within(self, boxes: Array) -> StoredPhotographs:
        return StoredPhotographs(self.session, self.batch.items.within(boxes))

    def second_look(self, funnel: TemplateFunnel, rows: Array, first: Matches) -> Matches:
        task, checkpoint = partial(_second_look, funnel), Checkpoint(Matches, (funnel, rows))
        return self.session.engine.map("second look", task, self.batch[rows], first, checkpoint=checkpoint)


def _key(batch: Batch[Collection]) -> object:
    """What tells one set of images from another in the same job."""
    return batch.items.keys.astype(str), batch.items.parts, batch.items.boxes


def _packed(images: Sequence[Glimpses]) -> Array:
    """A row of bytes for each."""
    return np.array([[glimpse.to_record() for glimpse in each] for each in images]).view(np.uint8)


def _unpacked(rows: Array) -> list[Glimpses]:
    return [list(map(Glimpse.from_record, row)) for row in rows.view(RECORD)]


def _turned(describer: Describer, batch: Batch[Collection]) -> Array:
    return _packed(list(map(describer.turned, _photographs(batch.items, describer.background))))


def _tokens(weights: str, background: Overlay | Scene | None, batch: Batch[Collection]) -> Array:
    return objects([photograph.tokens(weights) for photograph in _photographs(batch.items, background)])


def _second_look(funnel: TemplateFunnel, batch: Batch[Collection], first: Matches) -> Matches:
    photographs = _photographs(batch.items, funnel.describer.background)
    return join([funnel.second_look(each, first[row : row + 1]) for row, each in enumerate(photographs)])


def _photographs(images: Collection, background: Overlay | Scene | None) -> Iterator[Photograph]:
    return (
        _photograph(original, key, background) for original, key in zip(images.originals(), images.keys, strict=True)
    )


def _photograph(original: Original, key: object, background: Overlay | Scene | None) -> Photograph:
    try:
        return original.photograph().against(background)
    except Unreadable as error:
        raise Failure(f"{key} could be read when the job began, but no longer can: {error}") from None

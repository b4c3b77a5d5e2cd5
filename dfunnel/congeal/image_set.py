"""What congealing needs of a collection, and the simplest thing that gives it: a sample in memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Protocol, Self

from dfunnel.congeal.coarse_search import Placements
from dfunnel.congeal.level import Level
from dfunnel.congeal.loop import MapReduce
from dfunnel.congeal.preparation import Preparation
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array, pick


class ImageSet(Protocol):
    """The readable images of a collection, wherever they are kept."""

    def __len__(self) -> int: ...

    def subset(self, rows: Array) -> Self: ...

    def prepared(self, preparation: Preparation) -> Self:
        """The same images, as the search is to see them."""

    def fetch(self, rows: Array) -> list[WorkingImage]:
        """A few of them, in this process."""

    def place(
        self, name: str, function: Callable[[Sequence[WorkingImage]], Placements], depends_on: object
    ) -> Placements:
        """Call a function on every chunk. Its results may be kept for as long as `depends_on` is the same."""

    def described(self, name: str, level: Level, transforms: Array) -> AbstractContextManager[MapReduce]:
        """Keep their posteriors, as they lie under these transforms, for a level's iterations."""


@dataclass(frozen=True)
class InMemory:
    images: Sequence[WorkingImage]

    def __len__(self) -> int:
        return len(self.images)

    def subset(self, rows: Array) -> InMemory:
        return InMemory(self.fetch(rows))

    def prepared(self, preparation: Preparation) -> InMemory:
        return InMemory(preparation.apply(self.images))

    def fetch(self, rows: Array) -> list[WorkingImage]:
        return pick(self.images, rows)

    def place(
        self, name: str, function: Callable[[Sequence[WorkingImage]], Placements], depends_on: object
    ) -> Placements:
        return function(self.images)

    @contextmanager
    def described(self, name: str, level: Level, transforms: Array) -> Iterator[MapReduce]:
        posteriors = level.describe(self.images, transforms)
        yield lambda iteration, states: iteration.run(posteriors, states)

"""What can be reviewed: a run, a fit, a model, or images with no results yet."""

from dataclasses import dataclass, field

import numpy as np

from dfunnel.annotations.fit_tables import EXAMPLE, LANDMARKS, PRIORITY
from dfunnel.annotations.model_tables import EXAMPLES, SUSPECT, VALIDATION
from dfunnel.annotations.transforms import MATRIX, TRANSFORMS, WARP
from dfunnel.errors import Refusal, require
from dfunnel.files.location import Location
from dfunnel.files.walk import RECORD
from dfunnel.geometry.matrices import corners, determinant
from dfunnel.geometry.warp import Warp
from dfunnel.images.collection import Collection
from dfunnel.results import OK
from dfunnel.review.index import Index
from dfunnel.review.table import IndexedTable, Points
from dfunnel.store.manifest import CORRECTIONS, METADATA, is_leftover
from dfunnel.store.models import find_model
from dfunnel.store.record import AlignedFrame, aligned_frame, finished_record
from dfunnel.store.runs import WARPS
from dfunnel.store.schema import LANDMARK_MODEL
from dfunnel.store.warps import StoredDisplacements
from dfunnel.text import unicode_name


@dataclass(frozen=True)
class Alignment:
    warp: Warp
    frame: AlignedFrame

    @property
    def outline(self) -> list[list[float]]:
        """The frame's corners in the original."""
        return list(self.warp.inverse(corners((0, 0, *self.frame.size))).tolist())


@dataclass(frozen=True)
class Result:
    """What the job found in one image."""

    reason: str = ""
    size: tuple[float, float] | None = None  # of the image then
    box: tuple[float, ...] | None = None
    points: Points = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)  # expected, in pixels
    ghosts: Points = field(default_factory=dict)  # where a model that had not seen the image put the points
    alignment: Alignment | None = None


class Subject:
    kind: str
    index: Index
    names: tuple[str, ...] = ()  # of its landmarks; if it has none, the user names them
    has_examples = True  # False for a fit of other images than its model's

    def result(self, row: int) -> Result:
        return Result()


class Unmarked(Subject):
    kind = "images"

    def __init__(self, images: Collection) -> None:
        self.index = Index([*map(unicode_name, images.names)], images.parts)


class Run(Subject):
    kind = "run"

    def __init__(self, folder: Location) -> None:
        self._folder, self._frame = folder, aligned_frame(folder)
        self._table = table = IndexedTable(folder / TRANSFORMS, ("status", *MATRIX), ["quality"])
        self.index = Index(table.files, table.parts, table.statuses, table.numbers)

    def result(self, row: int) -> Result:
        cells, alignment = self._table[row], None
        if (values := cells.numbers(*MATRIX)) and determinant(matrix := np.reshape(values, (2, 3))):
            warp = Warp(matrix)
            if place := cells.numbers(WARP):
                stored = StoredDisplacements.open(self._folder / WARPS, np.array(place, int))
                warp = Warp(matrix, stored[0], stored.step)
            alignment = Alignment(warp, self._frame)
        box = cells.numbers("box_left", "box_top", "box_width", "box_height")
        return Result(cells.text("reason"), cells.pair("width", "height"), box, alignment=alignment)


class Fit(Subject):
    kind = "fit"

    def __init__(self, folder: Location) -> None:
        self._table = table = IndexedTable(folder / LANDMARKS, ["status"], [PRIORITY, "quality", EXAMPLE])
        self.has_examples = bool(np.any(table.numbers.pop(EXAMPLE, np.ones(1)) > 0))
        self.index, self.names = Index(table.files, table.parts, table.statuses, table.numbers), tuple(table.stems)
        require(self.names, f"{folder / LANDMARKS} has lost its landmarks' columns")

    def result(self, row: int) -> Result:
        cells, stems = self._table[row], self._table.stems
        size = cells.pair("image_width", "image_height")
        return Result(cells.text("reason"), size, points=cells.points(stems), errors=cells.errors(stems))


class Model(Subject):
    kind = "model"

    def __init__(self, folder: Location) -> None:
        require(
            (folder / EXAMPLES).exists() and (folder / VALIDATION).exists(),
            f"{folder} has no {EXAMPLES} and {VALIDATION} of its own, as when it was saved from Python or by dfunnel "
            "0.1.0; train it again with `dfunnel ftsm train`, or review a fit that was made with it",
        )
        self._examples = examples = IndexedTable(folder / EXAMPLES, [])
        self._validation = validation = IndexedTable(folder / VALIDATION, [SUSPECT], [SUSPECT, "error"])
        require(
            examples.files == validation.files and np.array_equal(examples.parts, validation.parts),
            f"{folder / EXAMPLES} and {VALIDATION} do not have the same rows in the same order; train the model again",
        )
        suspect = validation.numbers.pop(SUSPECT, np.zeros(len(examples.files))) > 0
        self.index = Index(examples.files, examples.parts, np.where(suspect, SUSPECT, OK), validation.numbers)
        self.names = tuple(examples.stems)
        require(self.names, f"{folder / EXAMPLES} has lost its landmarks' columns")

    def result(self, row: int) -> Result:
        cells, stems = self._validation[row], self._examples.stems
        return Result(cells.text("reason"), points=self._examples[row].points(stems), ghosts=cells.points(stems))


def read_subject(folder: Location) -> Subject | None:
    """None for a folder that is absent, or holds only corrections."""
    require(folder.is_local, f"{folder} is not on this machine, where corrections are saved; copy it here")
    require(
        folder.is_folder() or not folder.exists(), f"{folder} is a file; name a run, a fit, a model or a new folder"
    )
    names = [name for name in folder.children() if name != CORRECTIONS and not is_leftover(name)]
    if not names:
        return None
    if RECORD in names:
        command = finished_record(folder).job.get("command", "")
        return {"ftsm fit": Fit, "ftsm train": Model}.get(command, Run)(folder)
    if METADATA in names:
        require(find_model(folder)[1] is LANDMARK_MODEL, f"{folder} is a funnel; name the run that holds it")
        return Model(folder)
    raise Refusal(
        f"{folder} is not a run, a fit or a model, and holds other files, such as {names[0]}; "
        "to mark images from nothing, name a new folder first and the images second"
    )

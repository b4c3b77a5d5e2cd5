"""A first look at a model's examples: which can be read, which are copies, and whether their landmarks fit them."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dfunnel.annotations.examples import CHECKSUM, Examples
from dfunnel.annotations.landmarks.match import OUTSIDE, lies_outside
from dfunnel.annotations.landmarks.shape import box_round
from dfunnel.annotations.misreading import other_resolution
from dfunnel.congeal import copies
from dfunnel.errors import Refusal, require
from dfunnel.features.linear import as_reals
from dfunnel.ftsm import agreement
from dfunnel.ftsm.model import PIXEL_FORMAT
from dfunnel.ftsm.shapes import size_of, with_gaps_filled
from dfunnel.geometry.matrices import as_complex, as_pairs
from dfunnel.geometry.working_image import PixelFormat, WorkingImage
from dfunnel.images.collection import Collection
from dfunnel.images.original import Original
from dfunnel.images.reading import ImageInfo, read_each, read_working_images
from dfunnel.pipeline.session import Session
from dfunnel.rows import Array, objects, seeded_sample, spread
from dfunnel.runtime.batch import Batch
from dfunnel.runtime.engine import Engine

COMPARED = 4000  # examples: among more, one hardly changes the model, and only exact copies are looked for
SAME_MARKS = 0.01  # object sizes between the marks of two images that look alike, which makes them copies anyway
NEARER = 0.1  # of the usual difference between two images, for copies: a fixed camera's frames are all much alike


@dataclass(frozen=True)
class Survey(ImageInfo):
    thumbnails: Array

    @classmethod
    def of(cls, session: Session, images: Collection) -> Survey:
        task, batch = partial(_survey, len(images) <= COMPARED), session.engine.batch(images)
        return session.engine.map("survey", task, batch, watch=session.live.note_faults)

    def groups(self, shapes: Array) -> Array:
        """The same number for examples that mark the same object in copies of one picture."""
        from scipy.sparse.csgraph import connected_components
        from scipy.spatial.distance import cdist

        if not self.thumbnails.size:
            return self.checksums
        unlike = 1 - self.thumbnails @ self.thumbnails.T
        usual = np.median(unlike[unlike > 1e-4]) if unlike.max() > 1e-4 else 0
        places = shapes / self.sizes[:, :1]
        apart = cdist(as_reals(places), as_reals(places)) / np.sqrt(shapes.shape[1]) / size_of(places)
        are_copies = (unlike < 1 - copies.SAME) & ((unlike < NEARER * usual) | (apart < SAME_MARKS))
        are_copies |= self.checksums[:, None] == self.checksums
        return np.asarray(connected_components(are_copies & (apart < 0.5), directed=False)[1])


def sample_of(engine: Engine, images: Collection) -> list[WorkingImage]:
    """Those that can be read, in this process."""
    return list(engine.map("sample", _read, engine.batch(images))) if len(images) else []


def put_right(engine: Engine, examples: Examples, survey: Survey, seed: int) -> tuple[Examples, list[WorkingImage]]:
    """With y from the top, if it was not; and a sample of the images. Refuses landmarks that belong to other
    pictures, or to another resolution."""
    pictures = objects([f"x{checksum:016x}" for checksum in survey.checksums.view(np.uint64).tolist()])
    if (differs := (examples.pictures != "") & (examples.pictures != pictures)).any():
        raise Refusal(
            f"{examples.images.keys[differs.argmax()]} is not the picture that was marked under that name; give the "
            "images that the model was trained on too, under other names than the new ones. If it was only saved "
            f"again, delete the column {CHECKSUM}"
        )
    examples = replace(examples, pictures=pictures)
    rows = np.sort(seeded_sample(len(survey), agreement.SAMPLE, seed))
    sample, marked = sample_of(engine, examples.images[rows]), as_complex(examples.points)
    require(len(sample) == len(rows), "an example could be read when the job began, but no longer can")
    if reading := agreement.best_reading(sample, with_gaps_filled(marked)[rows], examples.sources[rows]):
        sources = np.unique(examples.sources[rows][reading.rows])
        whose = " and ".join(examples.files[source] for source in sources.tolist()) if examples.files else "the array"
        require(reading.zoom == 1, other_resolution(f"the landmarks of {whose}", 1 / reading.zoom))
        require(not reading.transposed, f"the landmarks of {whose} have x and y the wrong way round")
        reading = replace(reading, rows=np.isin(examples.sources, sources) | reading.rows.all())
        note = (
            f"the landmarks of {whose} count y from the bottom, and were turned over. Fits count it from the top, as "
            "does the model's examples.csv: give that to other commands"
        )
        examples = replace(
            examples, points=as_pairs(reading.applied(marked, survey.sizes[:, 1])), notes=(*examples.notes, note)
        )
    return examples, sample


def outside(examples: Examples, survey: Survey) -> Array:
    """Whether the middle of each shape lies outside its image. Refuses if most do."""
    boxes = map(box_round, as_pairs(with_gaps_filled(as_complex(examples.points))))
    found = np.array(list(map(lies_outside, boxes, survey.sizes, strict=True)))
    require(2 * found.sum() <= len(found), OUTSIDE)
    return found


def _survey(compares: bool, batch: Batch[Collection]) -> Survey:
    def read(original: Original) -> tuple[WorkingImage, Array]:
        image = original.working_image(PixelFormat(128 * 128))
        return image, copies.thumbnails([image])[0] if compares else np.empty(0)

    found, info = read_each(batch.items, read)
    thumbnails = np.array(found, np.float32).reshape(len(found), compares * copies.THUMBNAIL**2)
    return Survey(**vars(info), thumbnails=spread(thumbnails, info.readable))


def _read(batch: Batch[Collection]) -> Array:
    return objects(read_working_images(batch.items, PIXEL_FORMAT)[0])

"""landmarks.csv and parameters.csv, which `ftsm fit` writes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dfunnel.annotations.landmarks import Landmarks, Shape, read_landmarks
from dfunnel.annotations.landmarks.document import POINTS
from dfunnel.annotations.landmarks.image_columns import PART_TITLES
from dfunnel.annotations.landmarks.points import parse_number
from dfunnel.annotations.landmarks.shape import NO_POINTS
from dfunnel.annotations.landmarks.table import FORMAT
from dfunnel.annotations.landmarks.table_writer import as_text, coordinate_titles, error_titles, own_title
from dfunnel.annotations.own_columns import with_plain_columns
from dfunnel.annotations.result_tables import ORIENTATION, write_results
from dfunnel.files.location import Location
from dfunnel.files.tables import plain_title
from dfunnel.images.collection import Collection
from dfunnel.results import OK, POOR, STATUSES, UNREADABLE, Fits
from dfunnel.rows import Array, objects

LANDMARKS, PARAMETERS = "landmarks.csv", "parameters.csv"
GIVEN, EXAMPLE = "given", "example"  # how many of a row's points were given; whether the model learned from its image
PRIORITY = "priority"
_SIZE, _VERDICT = ("image_width", "image_height"), ("status", "reason", "quality")


def own_titles(names: tuple[str, ...]) -> set[str]:
    """Of the columns of landmarks.csv that are not the user's, besides those of the images and the points."""
    return {*_VERDICT, *_SIZE, ORIENTATION, GIVEN, EXAMPLE, PRIORITY, *(plain_title(f"{n}_error") for n in names)}


def write_fitted_landmarks(
    location: Location,
    images: Collection,
    fits: Fits,
    names: tuple[str, ...],
    given: Array | None = None,
    columns: Mapping[str, Array] | None = None,
) -> None:
    """`given` counts each row's given points, and `columns` are the user's own."""
    coordinates = coordinate_titles(names)
    titles = [*coordinates, *_SIZE, *error_titles(names), PRIORITY, EXAMPLE]
    numbers = [fits.landmarks, fits.sizes, fits.errors.round(2), fits.priority, fits.example]
    if given is None:
        write_results(location, images, fits, titles, numbers, digits=7)
        return
    taken = {"file", *PART_TITLES[:4], *own_titles(names), *map(plain_title, coordinates)}
    texts = {own_title(title, taken): objects([*map(as_text, cells)]) for title, cells in (columns or {}).items()}
    write_results(
        location, images, fits, [*titles, GIVEN], [*numbers, given], 10, texts=texts, kept={*coordinates, GIVEN}
    )


def without_verdicts(landmarks: Landmarks) -> Landmarks:
    """What a fit's landmarks.csv says as a landmark file: the points of its `ok` rows, and the user's own columns.
    Any other file is left as it is."""
    titles = {plain_title(title): title for shape in landmarks.shapes[:1] for title in shape.columns}
    if landmarks.format != FORMAT or not titles.keys() >= {"status", "quality"}:
        return landmarks
    if not {shape.columns[titles["status"]].lower() for shape in landmarks.shapes} & {*STATUSES}:
        return landmarks
    own = own_titles(landmarks.shapes[0].labels)
    others = [title for plain, title in titles.items() if plain not in own]

    def cleared(shape: Shape) -> Shape:
        shape, status = replace(shape, columns={t: shape.columns[t] for t in others}), shape.columns[titles["status"]]
        return replace(shape, points=NO_POINTS, visibility=None) if status.lower() in (POOR, UNREADABLE) else shape

    return replace(landmarks, shapes=[*map(cleared, landmarks.shapes)])


def write_parameters(location: Location, images: Collection, fits: Fits) -> None:
    scalars, vectors = ("S", "S_feat", "S_text", "dffs", "iterations"), ("gamma", "alpha")
    titles = [*scalars, *(f"{name}_{i}" for name in vectors for i in range(getattr(fits, name).shape[1]))]
    write_results(location, images, fits, titles, [getattr(fits, name) for name in scalars + vectors], 6, brief=True)


def read_fitted_landmarks(folder: Location) -> tuple[Collection, Fits, tuple[str, ...]]:
    """The rows of a fit, and its landmarks' names. The boxes are those round the landmarks, and parameters are NaN."""
    return read_fit_table(folder)[:3]


def read_fit_table(folder: Location) -> tuple[Collection, Fits, tuple[str, ...], Array]:
    """Likewise, and which rows had given points or were examples, and so say nothing of the error on new images."""
    return _rows_of(read_landmarks(folder / LANDMARKS, wanted=POINTS))


def read_corrected_fit(folder: Location, corrections: Location) -> tuple[Collection, Fits, Landmarks, int]:
    """With the points that `review` saved, whose rows are `ok` unless the user has marked them otherwise. Also gives
    the rows as shapes with the user's own columns, and the number that were corrected."""
    fitted = read_landmarks(folder / LANDMARKS, wanted=POINTS)
    (images, fits, names, _), corrected = _rows_of(fitted), 0
    rows = {key: row for row, key in enumerate(zip(images.names, images.parts.tolist(), strict=True))}
    for shape in read_landmarks(corrections, wanted=POINTS).shapes if corrections.exists() else ():
        if (row := rows.get((shape.file.removeprefix("./"), shape.part))) is None or not len(shape.points):
            continue
        points = dict(zip(shape.labels, shape.points, strict=True))
        fits.landmarks[row] = [points.get(name, old) for name, old in zip(names, fits.landmarks[row], strict=True)]
        corrected += 1
        if fits.status[row] == POOR and fits.reason[row]:  # a verdict of dfunnel's has a reason
            fits.status[row], fits.reason[row] = OK, ""
    own = with_plain_columns(without_verdicts(fitted), {})
    shapes = [replace(shape, points=points) for shape, points in zip(own.shapes, fits.landmarks, strict=True)]
    return images, fits, replace(own, shapes=shapes), corrected


def _rows_of(fitted: Landmarks) -> tuple[Collection, Fits, tuple[str, ...], Array]:
    cells = [{title.lower(): cell for title, cell in shape.columns.items()} for shape in fitted.shapes]

    def numbers(title: str) -> Array:
        pairs = zip(cells, fitted.shapes, strict=True)
        return np.array([parse_number(row.get(title) or "nan", shape.where) for row, shape in pairs])

    points = np.array([shape.points for shape in fitted.shapes])
    low, high = np.fmin.reduce(points, axis=1), np.fmax.reduce(points, axis=1)
    status = np.where(
        np.isnan(low[:, 0]), UNREADABLE, np.array([row.get("status", OK).lower() for row in cells], object)
    )
    reason, none = np.array([row.get("reason", "") for row in cells], object), np.full(len(points), np.nan)
    sizes = np.array([shape.size or (0, 0) for shape in fitted.shapes])
    orientations = np.nan_to_num(numbers(ORIENTATION)).clip(1, 8).astype(int)
    fits = Fits(
        status, reason, numbers("quality"), np.c_[low, high - low + 1], sizes, orientations, points, *[none] * 10
    )
    files = np.array([shape.file.removeprefix("./") for shape in fitted.shapes], object)
    images, helped = (
        Collection(None, files, np.array([shape.part for shape in fitted.shapes])),
        np.zeros(len(fits), bool),
    )
    for title in cells[0].keys() & {GIVEN, EXAMPLE}:
        helped |= numbers(title) > 0
    return images, fits, fitted.shapes[0].labels, helped

"""Landmark files. Each format's module converts between its own conventions and `Shape`."""

import posixpath
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from dfunnel.annotations.landmarks import coco, dlib, sidecars, table, tps
from dfunnel.annotations.landmarks.shape import Landmarks, Shape
from dfunnel.errors import Refusal, require
from dfunnel.files.location import Location
from dfunnel.files.names import output_names, stem
from dfunnel.files.walk import is_litter

__all__ = ["Landmarks", "Shape", "encode_landmarks", "read_landmarks", "write_landmarks"]

_SIDECARS = {".pts": sidecars.read_pts, ".asf": sidecars.read_asf, ".ljson": sidecars.read_ljson}
_READERS = {
    ".csv": table.read,
    ".tsv": table.read,
    ".txt": table.read,
    ".tps": tps.read,
    ".json": coco.read,
    ".xml": dlib.read,
    **_SIDECARS,
}
_WRITERS: dict[str, Callable[[Landmarks], bytes | memoryview]] = {
    ".csv": table.write,
    ".tps": tps.write,
    ".json": coco.write,
}


def read_landmarks(location: Location) -> Landmarks:
    """Read a file, or a folder's .pts, .asf or .ljson files. All shapes have the same number of points."""
    require(location.exists(), f"{location} does not exist")
    files = (
        {name: location / name for name in _files_in(location)} if location.is_folder() else {location.name: location}
    )
    found = {name: _read_file(file) for name, file in files.items()}
    shapes = [
        replace(shape, file=stem(name)) if files[name].suffix in _SIDECARS else shape
        for name, some in found.items()
        for shape in some.shapes
    ]
    require(shapes, f"{location} holds no landmarks")
    usual = Counter(len(shape.points) for shape in shapes).most_common(1)[0][0]
    for shape in shapes:
        require(
            len(shape.points) == usual,
            f"{shape.where}: there are {len(shape.points)} points, where the others have {usual}",
        )
    return replace(next(iter(found.values())), shapes=shapes)


def _files_in(folder: Location) -> list[str]:
    names = sorted(name for name in folder.files() if not any(map(is_litter, name.split("/"))))
    if beside := [name for name in names if (folder / name).suffix in _SIDECARS]:
        kinds = sorted({(folder / name).suffix for name in beside})
        require(len(kinds) == 1, f"{folder} mixes {' and '.join(kinds)} files; keep one kind")
        return beside
    others = [name for name in names if (folder / name).suffix in _READERS]
    require(
        len(others) <= 1 or {(folder / name).suffix for name in others} == {".tps"},
        f"{folder} holds {' and '.join(others[:2])}; name the landmark file",
    )
    return others


def _read_file(location: Location) -> Landmarks:
    require(location.suffix in _READERS, f"{location}: a landmark file ends in one of {', '.join(_READERS)}")
    try:
        return _READERS[location.suffix](location)
    except Refusal:
        raise
    except (AttributeError, IndexError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise Refusal(
            f"{location} is not laid out as a {location.suffix} landmark file ({type(error).__name__}: {error})"
        ) from None


def encode_landmarks(name: str, landmarks: Landmarks, caseless: bool = False) -> dict[str, bytes | memoryview]:
    """The files for a name that ends in .csv, .tps, .json (COCO) or .pts; or, with no extension, a folder of .pts."""
    shapes, suffix = landmarks.shapes, posixpath.splitext(name)[1].lower()
    if suffix in _WRITERS:
        return {name: _WRITERS[suffix](landmarks)}
    if suffix == ".pts":
        require(len(shapes) == 1, f"a .pts file holds one shape, not {len(shapes)}; name a folder, with no extension")
        return {name: sidecars.write_pts(shapes[0])}
    require(not suffix, f"{name}: landmarks are written as .csv, .tps, .json (COCO), or a folder of .pts")
    files = output_names([shape.file for shape in shapes], [shape.part for shape in shapes], ".pts", caseless)
    return {f"{name}/{file}": sidecars.write_pts(shape) for file, shape in zip(files, shapes, strict=True)}


def write_landmarks(location: Location, landmarks: Landmarks) -> None:
    location.parent.write_all(encode_landmarks(location.name, landmarks))

"""Choose the format that landmarks are written in, and say what it cannot hold."""

from collections.abc import Callable

from dfunnel.annotations.landmarks import coco, deeplabcut, sidecars, table_writer, tps, yolo
from dfunnel.annotations.landmarks.document import Landmarks
from dfunnel.annotations.landmarks.shape import HIDDEN, Shape
from dfunnel.errors import require, require_choice
from dfunnel.files.location import Location
from dfunnel.files.names import output_names
from dfunnel.settings import POINT_FORMATS

_SUFFIXES = {
    "csv": (".csv",),
    "tps": (".tps",),
    "coco": (".json",),
    "deeplabcut": (".csv",),
    "pts": ("", ".pts"),
    "yolo": ("",),
}
FOLDER_SUFFIXES = {"pts": ".pts", "yolo": ".txt"}  # of the files in a folder
_CONTENTS: dict[str, tuple[Callable[[Shape], object], str]] = {  # each with the formats that hold it, besides COCO
    "landmarks": (lambda shape: len(shape.points), "csv tps pts yolo deeplabcut"),
    "curves": (lambda shape: shape.curves, "csv tps yolo deeplabcut"),
    "boxes": (lambda shape: shape.box is not None, "csv yolo"),
    "polygons": (lambda shape: shape.polygons, ""),
    "masks": (lambda shape: shape.mask, ""),
    "further points and boxes": (lambda shape: shape.attached, ""),
    "marks of hidden points": (lambda shape: shape.visibility is not None and HIDDEN in shape.visibility, "yolo"),
    "scales": (lambda shape: shape.scale, "csv tps"),
    "other fields": (lambda shape: shape.columns, "csv"),
}


def format_for(target: Location, chosen: str | None = None, source: str = "") -> str:
    """That which was chosen, or which the name implies. `source` is the one that the landmarks were read from."""
    if chosen:
        require_choice("format", chosen, POINT_FORMATS)
        ending = _SUFFIXES[chosen][0]
        wanted = f"a file that ends in {ending}" if ending else "a folder, with no extension"
        require(target.suffix in _SUFFIXES[chosen], f"{target.name}: for {chosen}, name {wanted}")
        return chosen
    fitting = [name for name, suffixes in _SUFFIXES.items() if target.suffix in suffixes]
    require(
        fitting, f"{target.name}: landmarks are written as .csv, .tps, .json (COCO), or a folder of .pts or YOLO labels"
    )
    implied = deeplabcut.FORMAT if target.name.startswith(deeplabcut.PREFIX) else yolo.FORMAT * (source == yolo.FORMAT)
    return implied if implied in fitting else fitting[0]


def _present(landmarks: Landmarks) -> list[str]:
    return [name for name, (has, _) in _CONTENTS.items() if any(map(has, landmarks.shapes))]


def lost_in(landmarks: Landmarks, format: str) -> list[str]:
    """The kinds of content that it cannot hold."""
    return [name for name in _present(landmarks) if format not in _CONTENTS[name][1].split()]


def losses(landmarks: Landmarks, format: str) -> list[str]:
    """Notes. Refuses if nothing would be left."""
    if format in (coco.FORMAT, landmarks.format):
        return []
    present, lost = _present(landmarks), lost_in(landmarks, format)
    fault = f"{format} cannot hold the {', '.join(lost)}; a .json (COCO) holds everything"
    has_bounds = format == yolo.FORMAT  # which makes a box of any region
    require(has_bounds or {"landmarks", "curves", "boxes"} & {*present} - {*lost}, fault)
    return [fault] if lost else []


def encode_landmarks(
    target: Location, landmarks: Landmarks, format: str | None = None, caseless: bool = False
) -> dict[str, bytes | memoryview]:
    """The files, by their paths from the target's folder."""
    name, format = target.name, format_for(target, format, landmarks.format)
    if format == yolo.FORMAT:
        images = {(shape.file, shape.part): None for shape in landmarks.shapes}
        files = output_names([file for file, _ in images], [part for _, part in images], ".txt", caseless)
        return {
            f"{name}/{file}": data
            for file, data in yolo.write(landmarks, dict(zip(images, files, strict=True))).items()
        }
    if format == deeplabcut.FORMAT:
        return {name: deeplabcut.write(landmarks, target)}
    if format != "pts":
        writers: dict[str, Callable[[Landmarks], bytes | memoryview]] = {
            "csv": table_writer.write,
            "tps": tps.write,
            "coco": coco.write,
        }
        return {name: writers[format](landmarks)}
    shapes = [shape for shape in landmarks.shapes if len(shape.points)]
    if target.suffix:
        require(len(shapes) == 1, f"a .pts file holds one shape, not {len(shapes)}; name a folder, with no extension")
        return {name: sidecars.write_pts(shapes[0])}
    files = output_names([shape.file for shape in shapes], [shape.part for shape in shapes], ".pts", caseless)
    return {f"{name}/{file}": sidecars.write_pts(shape) for file, shape in zip(files, shapes, strict=True)}


def write_landmarks(location: Location, landmarks: Landmarks, format: str | None = None) -> None:
    location.parent.write_all(encode_landmarks(location, landmarks, format))

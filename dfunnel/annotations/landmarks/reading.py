"""Find which format a file or a folder of landmarks is in, and read it."""

import posixpath
import re
from collections import defaultdict
from dataclasses import replace

from dfunnel.annotations.landmarks import coco, cvat, deeplabcut, labelme, sidecars, sleap, table, tps, xml, yolo
from dfunnel.annotations.landmarks.document import Landmarks, Source, understood
from dfunnel.annotations.landmarks.drawings import with_common_names
from dfunnel.errors import Refusal, require
from dfunnel.files.catalogue import SPLIT, Catalogue
from dfunnel.files.location import Location
from dfunnel.files.names import stem
from dfunnel.files.tables import TextTable, find_table
from dfunnel.files.walk import without_clutter
from dfunnel.text import common_start

FORMATS = (
    "dfunnel reads tables (.csv, .tsv, .txt; also Fiji's, DeepLabCut's and SLEAP's), .tps, COCO and labelme .json, "
    "dlib, CVAT and Pascal VOC .xml, SLEAP .slp, and folders of .pts, .asf, .ljson, YOLO labels or x and y text files"
)
_SIDECARS = {".pts": sidecars.read_pts, ".asf": sidecars.read_asf, ".ljson": sidecars.read_ljson}
_TEXTS = (".csv", ".tsv", ".txt")
_OTHERS = (".tps", ".json", ".xml", ".slp")
_NOT_LABELS = re.compile(r"(.*/)?(classes|readme.*|licen[sc]e|train|val|valid|test)\.txt", re.IGNORECASE)


def read_landmarks(
    location: Location, catalogue: Catalogue | None = None, wanted: str = "", bare: bool = False
) -> Landmarks:
    """Of a file, or of a folder's files. `catalogue`, `wanted` and `bare` are as in `Source`."""
    catalogue, is_folder = catalogue or Catalogue([]), location.is_folder() or location.suffix in (".yaml", ".yml")
    require(location.exists(), f"{location} does not exist")
    folder = location if location.is_folder() else location.parent
    files = _files_in(folder) if is_folder else [location.name]
    places = [folder / file for file in files] if is_folder else [location]
    sources = [
        Source(*each, catalogue, wanted, bare)
        for each in zip(places, _image_names(folder, files, catalogue), strict=True)
    ]
    require(sources, f"{location} holds no landmark files; {FORMATS}")

    parts = _read_texts(sources, folder) if sources[0].location.suffix in _TEXTS else list(folder.each(_read, sources))
    if len(parts) > 1:
        whole = [part for part in parts if len({shape.file for shape in part.shapes}) > 1]
        is_one = len({part.format for part in parts}) == 1 and (
            not whole or parts[0].format in ("tps", deeplabcut.FORMAT)
        )
        require(is_one, f"{location} holds {' and '.join(files[:2])}; name the landmark file")
    shapes = [shape for part in parts for shape in part.shapes]
    if parts[0].format in (labelme.FORMAT, cvat.FORMAT) or (len(parts) > 1 and parts[0].format == table.FORMAT):
        shapes = with_common_names(shapes)
    may_be_bare = bare and (parts[0].format == table.FORMAT or any(shape.columns or shape.scale for shape in shapes))
    require(
        may_be_bare or not all(shape.is_empty for shape in shapes), f"{location} holds no {wanted or 'annotations'}"
    )
    notes = tuple({note: None for part in parts for note in part.notes})
    landmarks = replace(parts[0], shapes=shapes, notes=notes)
    landmarks.require_equal_counts()
    landmarks.require_pixels()
    return landmarks


def _files_in(folder: Location) -> list[str]:
    """Those of one kind: the only one of which there are several, or the only one at all."""
    names = [name for name in sorted(without_clutter(folder.files(), set(), [])) if not _NOT_LABELS.fullmatch(name)]
    kinds = defaultdict[str, list[str]](list)
    for name in names:
        if (suffix := posixpath.splitext(name)[1].lower()) in (*_SIDECARS, *_TEXTS, *_OTHERS):
            kinds[suffix].append(name)
    for prefix in ("labels/", deeplabcut.PREFIX):  # a whole data set's or project's folder
        for suffix, some in kinds.items():
            if suffix in _TEXTS and (chosen := [name for name in some if f"/{prefix}" in f"/{name}"]):
                return chosen
    suffixes = sorted(kinds.keys() & _SIDECARS.keys() or {s for s in kinds if len(kinds[s]) > 1} or kinds)
    require(
        len(suffixes) <= 1, f"{folder} mixes {' and '.join(suffixes)} files; name the landmark file, or keep one kind"
    )
    return kinds[suffixes[0]] if suffixes else []


def _image_names(folder: Location, files: list[str], catalogue: Catalogue) -> list[str]:
    """Of the images that files are named after. Labels lie as their images do, in a data set's splits; and all may
    share an ending, such as _landmarks."""
    outer = [folder.parent.name, folder.name]
    splits = [SPLIT.fullmatch(name) is not None for name in outer]
    start = "".join(f"{name}/" for name in outer[splits.index(True) :]) if any(splits) else ""
    names = [re.sub(r"(?<![^/])labels/", "images/", start + stem(file)) for file in files]
    plain = [stem(file) for file in files]
    ending = re.search(r"[_.\- ][^/]*", common_start([name[::-1] for name in plain])[::-1])
    shortened = [name.removesuffix(ending[0]) for name in names] if ending and len(files) > 1 else names
    return next((some for some in (names, plain, shortened) if any(map(catalogue.candidates, some))), plain)


def _read(source: Source) -> Landmarks:
    location, suffix = source.location, source.location.suffix
    with understood(location, f"a {suffix} landmark file"):
        if suffix in _SIDECARS:
            return _SIDECARS[suffix](source)
        if suffix == ".tps":
            return tps.read(source)
        if suffix == ".slp":
            return sleap.read(source)
        if suffix == ".json" and isinstance(document := location.json(), dict):
            if "shapes" in document:
                return labelme.read(document, source)
            if "annotations" in document:
                return coco.read(document, source)
        if suffix == ".xml" and (root := xml.parse(location)).tag in ("dataset", "annotation", "annotations"):
            is_voc = root.tag == "annotation"
            return (
                xml.read_dlib(root)
                if root.tag == "dataset"
                else xml.read_voc(root, source)
                if is_voc
                else cvat.read(root)
            )
    raise Refusal(f"{location} is not in a format that is read; {FORMATS}")


def _read_texts(sources: list[Source], folder: Location) -> list[Landmarks]:
    """Tables; or else lines of numbers, which are YOLO's or x and y."""
    table_found, is_lone = _find_table(sources[0]), len(sources) == 1
    if table_found and (table_found.columns != ["x", "y"] or is_lone):
        return list(folder.each(_read_table, sources))
    numbers = list(folder.each(sidecars.lines_of_numbers, sources))
    if None in numbers:
        return list(folder.each(_read_table, sources))
    files = [(source, lines or []) for source, lines in zip(sources, numbers, strict=True)]
    if all(len(lines[0][1]) < yolo.BOX for _, lines in files if lines):
        return [sidecars.read_xy(source, lines) for source, lines in files]
    labels = [yolo.Line(source.name, *line) for source, lines in files for line in lines]
    return [yolo.read(labels, [source for source, lines in files if not lines], folder)]


def _find_table(source: Source) -> TextTable | None:
    found = find_table(source.location, lambda titles: deeplabcut.is_header(titles) or table.is_header(titles))
    found = found or find_table(source.location, table.is_header, separators=" ")
    return found or (find_table(source.location, table.is_bare_header) if source.bare else None)


def _read_table(source: Source) -> Landmarks:
    found = _find_table(source)
    if found is None:
        raise Refusal(f"{source.location}: none of its first lines is a header with {table.WANTED}; {FORMATS}")
    with understood(found.at(found.header_line), "a table of landmarks"):
        return deeplabcut.read(found) if deeplabcut.is_header(found.columns) else table.read(found, source)

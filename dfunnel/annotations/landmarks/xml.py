"""XML as a tree whose elements know their lines, and the two simple formats in it: dlib's and Pascal VOC's."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any
from xml.sax import ContentHandler, SAXParseException

import numpy as np
from defusedxml import DefusedXmlException, sax

from dfunnel.annotations.landmarks.document import Landmarks, Source
from dfunnel.annotations.landmarks.points import as_outline, as_points, parse_number
from dfunnel.annotations.landmarks.shape import NO_POINTS, STORED, Kind, Shape, box_round, stated_size
from dfunnel.errors import Refusal
from dfunnel.files.location import Location
from dfunnel.geometry.matrices import Size


@dataclass(slots=True)
class Element:
    tag: str
    attributes: dict[str, str]
    file: str
    line: int
    text: str = ""
    children: list[Element] = field(default_factory=list)

    @property
    def where(self) -> str:
        return f"{self.file}, line {self.line}"

    def all(self, tag: str) -> Iterator[Element]:
        """The outermost elements below it that have this tag."""
        for child in self.children:
            yield from [child] if child.tag == tag else child.all(tag)

    def get(self, key: str) -> str:
        """An attribute, or the text of a child."""
        if key in self.attributes:
            return self.attributes[key]
        return next((child.text.strip() for child in self.children if child.tag == key), "")

    def numbers(self, *keys: str) -> list[float]:
        return [parse_number(self.get(key), f"{self.where}, {key}") for key in keys]

    def size(self) -> Size | None:
        return stated_size(*self.numbers("width", "height")) if self.get("width") and self.get("height") else None


class _Builder(ContentHandler):
    """SAX, because only it tells the line of an element."""

    def __init__(self, file: str) -> None:
        self.file, self.open = file, [Element("", {}, file, 0)]

    def setDocumentLocator(self, locator: Any) -> None:
        self.locator = locator

    def startElement(self, name: str, attrs: Any) -> None:
        self.open[-1].children.append(
            element := Element(name, dict(attrs.items()), self.file, self.locator.getLineNumber())
        )
        self.open.append(element)

    def endElement(self, name: str) -> None:
        self.open.pop()

    def characters(self, content: str) -> None:
        if not self.open[-1].children:
            self.open[-1].text += content


def parse(location: Location) -> Element:
    builder = _Builder(str(location))
    try:
        sax.parseString(location.given_bytes().lstrip(), builder)
    except DefusedXmlException:
        raise Refusal(f"{location} declares XML entities, which dfunnel does not expand; remove its DOCTYPE") from None
    except SAXParseException as error:
        fault = f"this is not valid XML ({error.getMessage()})"
        raise Refusal(f"{location}, line {error.getLineNumber()}: {fault}") from None
    return builder.open[0].children[0]


def read_dlib(root: Element) -> Landmarks:
    """Several boxes to an image, each with parts that are ordered by name. dlib ignores EXIF orientation."""
    found = {part.get("name") for part in root.all("part")}
    names = sorted(found, key=lambda name: name.zfill(9) if name.isdecimal() else name)
    labels, shapes = () if all(map(str.isdecimal, names)) else tuple(names), []
    for image in root.all("image"):
        for box in image.all("box"):
            parts = {part.get("name"): part.numbers("x", "y") for part in box.all("part")}
            shapes.append(
                Shape(
                    image.get("file"),
                    as_points([parts.get(name, [np.nan] * 2) for name in names]) if parts else NO_POINTS,
                    box.where,
                    box=as_outline(box.numbers("left", "top", "width", "height")).ravel(),
                    size=image.size(),
                    basis=STORED,
                    kind=Kind(box.get("label"), labels),
                    columns={"iscrowd": 1} if box.get("ignore") == "1" else {},
                )
            )
    return Landmarks(shapes, "dlib")


def read_voc(root: Element, source: Source) -> Landmarks:
    """A file to an image, with a box by its corners for each object. Its own name counts before the one it states."""
    file = source.name if source.catalogue.candidates(source.name) else root.get("filename") or source.name
    blank = Shape(file, where=root.where, size=next((size.size() for size in root.all("size")), None))
    shapes = [
        replace(
            blank,
            where=thing.where,
            box=box_round(as_outline(box.numbers("xmin", "ymin", "xmax", "ymax"))),
            kind=Kind(thing.get("name")),
            columns={
                each.tag: each.text.strip() for each in thing.children if not each.children and each.tag != "name"
            },
        )
        for thing in root.all("object")
        for box in thing.children
        if box.tag == "bndbox"
    ]
    return Landmarks(shapes or [blank], "voc")

"""dlib's XML: several boxes to an image, each with parts that are ordered by name."""

from typing import Any
from xml.sax import ContentHandler, SAXParseException

import numpy as np
from defusedxml import DefusedXmlException, sax

from dfunnel.annotations.landmarks.shape import Landmarks, Shape, as_points, parse_number
from dfunnel.errors import Refusal
from dfunnel.files.location import Location


class _Boxes(ContentHandler):
    """SAX, because only it tells the line of an element."""

    def __init__(self, location: Location) -> None:
        self.location, self.file = location, ""
        self.boxes: list[tuple[str, str, list[float] | None, dict[str, list[float]]]] = []

    def setDocumentLocator(self, locator: Any) -> None:
        self.locator = locator

    def startElement(self, name: str, attrs: Any) -> None:
        where = f"{self.location}, line {self.locator.getLineNumber()}"

        def numbers(*keys: str) -> list[float]:
            return [parse_number(attrs.get(key, ""), f"{where}, {key}") for key in keys]

        if name == "image":
            self.file = attrs.get("file", "")
        elif name == "box":
            self.boxes.append(
                (
                    self.file,
                    where,
                    None if attrs.get("ignore") == "1" else numbers("left", "top", "width", "height"),
                    {},
                )
            )
        elif name == "part" and self.boxes:
            self.boxes[-1][3][attrs.get("name", "")] = numbers("x", "y")


def read(location: Location) -> Landmarks:
    found = _Boxes(location)
    try:
        sax.parseString(location.read(), found)
    except DefusedXmlException:
        raise Refusal(f"{location} declares XML entities, which dfunnel does not expand; remove its DOCTYPE") from None
    except SAXParseException as error:
        raise Refusal(
            f"{location}, line {error.getLineNumber()}: this is not valid XML ({error.getMessage()})"
        ) from None
    names = sorted(
        {name for *_, parts in found.boxes for name in parts},
        key=lambda name: name.zfill(9) if name.isdecimal() else name,
    )
    shapes = [
        Shape(file, as_points([parts.get(name, [np.nan] * 2) for name in names]), where, box=np.array(box))
        for file, where, box, parts in found.boxes
        if box
    ]
    return Landmarks(shapes, () if all(name.isdecimal() for name in names) else tuple(names))

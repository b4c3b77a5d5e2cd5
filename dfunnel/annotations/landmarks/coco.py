"""COCO: boxes, polygons, masks, and keypoints as (x, y, v). Whatever else a file holds is written back as it was."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from typing import Any

import numpy as np

from dfunnel.annotations.landmarks.document import Landmarks, Source, understood
from dfunnel.annotations.landmarks.masks import Mask
from dfunnel.annotations.landmarks.points import DECIMALS, as_outline, as_points
from dfunnel.annotations.landmarks.shape import NO_POINTS, Kind, Shape, stated_size
from dfunnel.errors import require
from dfunnel.files.names import WHOLE
from dfunnel.rows import Array
from dfunnel.text import unicode_name

FORMAT = "coco"
_OWN = {"image_id", "category_id", "keypoints", "num_keypoints", "bbox", "segmentation", "area"}
_ADDED = {"part", "curves", "pixel_size"}  # dfunnel's own fields
_MORE_POINTS, _MORE_BOXES = re.compile(r".+_(kpts|keypoints)"), re.compile(r".+_b?box")  # as in COCO-WholeBody


def read(document: dict[str, Any], source: Source) -> Landmarks:
    name, shapes, unmoved = str(source.location), list[Shape](), set[str]()
    images = {image["id"]: image for image in document["images"]}
    require(len(images) == len(document["images"]), f"{name}: two images have the same id")
    kinds = {category["id"]: _kind(category) for category in document.get("categories", [])}
    for number, annotation in enumerate(document["annotations"], 1):
        where = f"{name}, annotation {annotation.get('id', number)}"
        with understood(where, "a COCO annotation"):
            require(
                annotation["image_id"] in images, f"{where}: there is no image with the id {annotation['image_id']}"
            )
            kind = kinds.get(annotation.get("category_id")) or Kind(number=annotation.get("category_id"))
            shapes.append(shape := _shape(annotation, images[annotation["image_id"]], kind, where))
        unmoved.update(key for key, value in shape.columns.items() if _may_be_coordinates(value))
    marked = {annotation["image_id"] for annotation in document["annotations"]}
    shapes += [_on(image, f"{name}, image {id}") for id, image in images.items() if id not in marked]
    notes = [f"copied {', '.join(sorted(unmoved))} unchanged, so any coordinates there have not moved"] * bool(unmoved)
    return Landmarks(shapes, FORMAT, document | {"annotations": []}, tuple(notes))


def _kind(category: dict[str, Any]) -> Kind:
    """The skeleton counts from 1 unless it holds a 0, and may give names."""
    names = [str(name) for name in category.get("keypoints") or ()]
    ends = [(a, b) for a, b in category.get("skeleton") or ()]
    first = 0 if any(0 in pair for pair in ends) else 1
    numbers = [[names.index(end) if end in names else int(end) - first for end in pair] for pair in ends]
    unique = (f"{name}{i}" if names.count(name) > 1 else name for i, name in enumerate(names))
    return Kind(str(category.get("name", "")), tuple(unique), tuple((a, b) for a, b in numbers), category["id"])


def _on(image: dict[str, Any], where: str, **fields: Any) -> Shape:
    size, extras = stated_size(image.get("width"), image.get("height")), fields.pop("extras", {})
    return Shape(str(image["file_name"]), where=where, size=size, extras=extras | {"image": image}, **fields)


def _shape(annotation: dict[str, Any], image: dict[str, Any], kind: Kind, where: str) -> Shape:
    points, flags = _keypoints(annotation.get("keypoints"))
    wanted = len(kind.points)
    require(not wanted or len(points) in (0, wanted), f"{where}: it has {len(points)} points, not {wanted}")
    columns, attached = {}, []
    for key, value in annotation.items():
        if isinstance(value, list) and _MORE_POINTS.fullmatch(key):
            more, their_flags = _keypoints(value)
            attached.append((key, Shape("", more, visibility=their_flags)))
        elif isinstance(value, list) and _MORE_BOXES.fullmatch(key) and any(value):
            attached.append((key, Shape("", box=_box(value))))
        elif key not in _OWN and key not in _ADDED:
            columns[key] = value
    region: Any = annotation.get("segmentation") or []
    is_mask, is_flat = isinstance(region, dict), isinstance(region, list) and region and np.isscalar(region[0])
    return _on(
        image,
        where,
        points=points,
        part=int(annotation.get("part", WHOLE)),
        box=_box(annotation.get("bbox")),
        kind=kind,
        visibility=flags,
        curves=tuple(map(as_points, annotation.get("curves", ()))),
        polygons=() if is_mask else tuple(as_outline(each) for each in ([region] if is_flat else region) if each),
        mask=Mask.of_coco(region) if is_mask else None,
        area=None if annotation.get("area") is None else float(annotation["area"]),
        scale=annotation.get("pixel_size") and float(annotation["pixel_size"]),
        attached=tuple(attached),
        columns=columns,
        extras={FORMAT: {key: annotation[key] for key in _OWN & annotation.keys() if not annotation[key]}},
    )


def _keypoints(values: Any) -> tuple[Array, Array | None]:
    if not values:
        return NO_POINTS, None
    if (triples := np.array(values, float)).size % 3:
        raise ValueError("keypoints must be x, y, v triples")
    triples = np.nan_to_num(triples.reshape(-1, 3), nan=-1, posinf=-1)
    return as_points(np.where(triples[:, 2:] > 0, triples[:, :2], np.nan)), triples[:, 2].clip(0)


def _box(values: Any) -> Array | None:
    return as_outline(values).reshape(4) if values and any(values) else None


def _may_be_coordinates(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, float | int | list) and item for item in value[1:])


def write(landmarks: Landmarks) -> bytes:
    """Ids stay, but where one image or annotation has become several, the later ones get new ids."""
    document = landmarks.extras if landmarks.format == FORMAT else {}
    shapes, images = landmarks.shapes, dict[str, dict[str, Any]]()
    order = {image["id"]: place for place, image in enumerate(document.get("images", ()))}
    for shape in sorted(shapes, key=lambda shape: order.get(shape.extras.get("image", {}).get("id"), 0)):
        if shape.file not in images:
            stated = dict(zip(("width", "height"), shape.size or (0, 0), strict=True))
            images[shape.file] = {"id": None, **shape.extras.get("image", {}), "file_name": unicode_name(shape.file)}
            images[shape.file] |= stated
    _give_ids(images.values())

    shapes = [shape for shape in shapes if not shape.is_empty or FORMAT in shape.extras]
    kinds = {(shape.kind, len(shape.points)): shape for shape in shapes}
    categories = {shape.kind: _category(shape) for _, shape in sorted(kinds.items(), key=lambda item: item[0][1])}
    if not document.get("categories"):
        _give_ids(categories.values())
    annotations = [_annotation(shape, images[shape.file]["id"], categories[shape.kind]["id"]) for shape in shapes]
    _give_ids(annotations)
    lists = {"images": [*images.values()], "annotations": annotations}
    return json.dumps(document | lists | {"categories": document.get("categories") or [*categories.values()]}).encode()


def _give_ids(items: Iterable[dict[str, Any]]) -> None:
    taken, items = set[Any](), list(items)
    fresh: Iterator[int] = count(1 + max((item["id"] for item in items if isinstance(item["id"], int)), default=0))
    for item in items:
        if not isinstance(item["id"], int | str) or item["id"] in taken:
            item["id"] = next(fresh)
        taken.add(item["id"])


def _category(shape: Shape) -> dict[str, Any]:
    skeleton = {"keypoints": shape.labels, "skeleton": [[a + 1, b + 1] for a, b in shape.kind.segments]}
    return {"id": shape.kind.number, "name": unicode_name(shape.kind.name) or "object"} | (
        skeleton if shape.labels else {}
    )


def _annotation(shape: Shape, image: Any, category: Any) -> dict[str, Any]:
    is_coco = FORMAT in shape.extras
    columns = (
        shape.columns if is_coco else {k: _typed(k, v) for k, v in shape.columns.items() if k not in _OWN | _ADDED}
    )
    if columns.get("id") is None and shape.columns.get("id"):  # a name, where COCO wants a number
        columns = columns | {"ID": shape.columns["id"]}
    fields = {"id": None, **shape.extras.get(FORMAT, {}), "image_id": image, "category_id": category}
    if len(shape.points):
        fields |= {"keypoints": _triples(shape), "num_keypoints": int(np.count_nonzero(shape.flags))}
    if (bounds := shape.bounds) is not None and "bbox" not in fields:
        fields |= {"bbox": bounds.round(4).tolist(), "area": round(_area(shape, bounds), 2)}
    elif len(shape.points):  # all are missing, but COCO's tools want a box
        fields.setdefault("bbox", [0, 0, 0, 0])
    if shape.polygons or shape.mask:
        fields["segmentation"] = shape.mask.rle if shape.mask else _flat(shape.polygons)
    fields |= {"area": 0 if shape.area is None else round(shape.area, 2)} if "area" not in fields else {}
    for key, more in shape.attached:
        fields[key] = _triples(more) if more.box is None else more.box.round(4).tolist()
    curves = [np.nan_to_num(curve, nan=-1) for curve in shape.curves]
    added = {
        "part": None if shape.part == WHOLE else shape.part,
        "curves": _flat(curves) or None,
        "pixel_size": shape.scale,
    }
    return fields | {"iscrowd": 0} | columns | {key: value for key, value in added.items() if value is not None}


def _area(shape: Shape, bounds: Array) -> float:
    return (shape.region_area or float(bounds[2] * bounds[3])) if shape.area is None else shape.area


def _triples(shape: Shape) -> list[float]:
    triples = zip(shape.points.round(DECIMALS).tolist(), shape.flags.tolist(), strict=True)
    return [value for point, v in triples for value in ((*point, v if v % 1 else int(v)) if v else (0, 0, 0))]


def _flat(outlines: Iterable[Array]) -> list[list[float]]:
    return [outline.round(DECIMALS).ravel().tolist() for outline in outlines]


def _typed(key: str, value: Any) -> Any:
    """A table's cells are text, but COCO's tools want these as numbers."""
    with suppress(ValueError):
        return {"id": int, "iscrowd": int, "score": float}[key](value) if key in ("id", "iscrowd", "score") else value
    return None if key == "id" else value

"""COCO keypoints: (x, y, v) triples, where v = 0 is a missing point, and a skeleton that counts from 1."""

import json
from typing import Any

import numpy as np

from dfunnel.annotations.landmarks.shape import Landmarks, Shape, as_points
from dfunnel.errors import require
from dfunnel.files.location import Location
from dfunnel.files.names import WHOLE
from dfunnel.text import unicode_name


def read(location: Location) -> Landmarks:
    document = location.json()
    files = {image["id"]: image["file_name"] for image in document["images"]}
    categories = {category["id"]: category for category in document.get("categories", [])}
    shapes, kinds = [], dict[tuple[str, ...], Any]()
    for number, annotation in enumerate(document["annotations"], 1):
        where = f"{location}, annotation {annotation.get('id', number)}"
        require(annotation["image_id"] in files, f"{where}: there is no image with the id {annotation['image_id']}")
        values, category = annotation.get("keypoints") or [], categories.get(annotation.get("category_id"), {})
        names = tuple(category.get("keypoints", ()))
        require(len(values) % 3 == 0, f"{where}: keypoints must be x, y, v triples")
        require(
            not names or len(values) in (0, 3 * len(names)),
            f"{where}: it has {len(values) // 3} points, not {len(names)}",
        )
        triples = np.array(values or [0] * 3 * len(names), float).reshape(-1, 3)
        kinds[names] = category.get("skeleton", ())
        box = np.array(annotation["bbox"], float) if annotation.get("bbox") else None
        extras = {"visibility": triples[:, 2], "category": category}
        points = as_points(np.where(triples[:, 2:] > 0, triples[:, :2], np.nan))
        shapes.append(
            Shape(files[annotation["image_id"]], points, where, annotation.get("part", WHOLE), box, extras=extras)
        )
    require(len(kinds) <= 1, f"{location} has categories with different keypoints; keep one")
    names, skeleton = next(iter(kinds.items()), ((), ()))
    return Landmarks(shapes, names, tuple((int(a) - 1, int(b) - 1) for a, b in skeleton))


def write(landmarks: Landmarks) -> bytes:
    images: dict[str, dict[str, Any]] = {}
    plain = {
        "id": 1,
        "name": "object",
        "keypoints": landmarks.labels,
        "skeleton": [[a + 1, b + 1] for a, b in landmarks.segments],
    }
    annotations, categories = list[dict[str, Any]](), {}
    for shape in landmarks.shapes:
        width, height = shape.size or (0, 0)
        new = {"id": len(images) + 1, "file_name": unicode_name(shape.file), "width": width, "height": height}
        category = shape.extras.get("category") or plain
        categories[category["id"]] = category
        known = ~np.isnan(shape.points[:, 0])
        marked = shape.points[known] if known.any() else np.zeros((1, 2))
        box = np.r_[marked.min(axis=0), np.ptp(marked, axis=0)] if shape.box is None else shape.box
        visible = (known * shape.extras.get("visibility", 2)).astype(int).tolist()
        points = np.nan_to_num(shape.points).round(4).tolist()
        annotations.append(
            {
                "id": len(annotations) + 1,
                "image_id": images.setdefault(shape.file, new)["id"],
                "category_id": category["id"],
                "keypoints": [value for point, v in zip(points, visible, strict=True) for value in (*point, v)],
                "num_keypoints": int(known.sum()),
                "bbox": box.round(4).tolist(),
                "area": round(float(box[2] * box[3]), 2),
                "iscrowd": 0,
                **({} if shape.part == WHOLE else {"part": shape.part}),
            }
        )
    return json.dumps(
        {"images": [*images.values()], "annotations": annotations, "categories": [*categories.values()]}
    ).encode()

"""How a later record of an object replaces an earlier one."""

from dataclasses import replace
from itertools import product

import numpy as np

from dfunnel.annotations.landmarks.shape import VISIBLE, Shape
from dfunnel.files.names import WHOLE


def corrected(earlier: Shape, later: Shape, places: list[int], count: int) -> Shape:
    """`earlier` has `count` points or none, and `places` says which of those the later record's are. It keeps whatever
    the later one says nothing of. Marks in another frame, on an image of unknown size, cannot be mixed with those."""
    said = {title: value for title, value in later.columns.items() if value != "" or title not in earlier.columns}
    columns, extras, scale = earlier.columns | said, earlier.extras | later.extras, later.scale or earlier.scale
    kind = later.kind if later.kind.name and not earlier.kind.name else earlier.kind
    if later.is_empty:
        return replace(earlier, columns=columns, extras=extras, scale=scale, kind=kind)
    base = earlier if earlier.basis == later.basis else Shape(earlier.file)
    points, flags = base.points, base.visibility
    if places:
        points = points.copy() if len(points) else np.full((count, 2), np.nan)
        points[places] = later.points
        if flags is not None or later.visibility is not None:
            flags = np.full(count, float(VISIBLE)) if flags is None else flags.astype(float)
            flags[places] = VISIBLE if later.visibility is None else later.visibility
    region = later if later.polygons or later.mask else base
    return replace(
        later,
        points=points,
        visibility=flags,
        part=earlier.part if later.part == WHOLE else later.part,
        box=base.box if later.box is None else later.box,
        size=later.size or base.size,
        kind=kind,
        curves=later.curves or base.curves,
        polygons=region.polygons,
        mask=region.mask,
        area=later.area or base.area,
        scale=scale,
        attached=later.attached or base.attached,
        columns=columns,
        extras=extras,
    )


def pairs(earlier: list[Shape], later: list[Shape], is_one_object: bool) -> list[tuple[int, int]]:
    """Which of an image's earlier records each later one corrects: by part, or else by place, or else by order.
    `is_one_object` is for a box or a page, where the parts have served already."""
    old_parts, new_parts = ([WHOLE if is_one_object else shape.part for shape in some] for some in (earlier, later))
    if len(earlier) == len(later) == 1 and old_parts == new_parts:
        return [(0, 0)]
    everything = [*product(range(len(earlier)), range(len(later)))]
    if any(len(some) == 1 and some[0].is_empty and some[0].part == WHOLE for some in (earlier, later)):
        return everything  # a record of the whole image, such as its scale
    old_boxes, new_boxes = ([shape.bounds for shape in some] for some in (earlier, later))

    def cost(old: int, new: int) -> float:
        """Up to 1 for the same object."""
        if WHOLE not in (old_parts[old], new_parts[new]):
            return -1 if old_parts[old] == new_parts[new] else np.inf
        one, other = old_boxes[old], new_boxes[new]
        if one is None or other is None or earlier[old].basis != later[new].basis:
            numbers = [at if part == WHOLE else part for at, part in ((old, old_parts[old]), (new, new_parts[new]))]
            return 1 if numbers[0] == numbers[1] else np.inf
        radius = max(np.hypot(*one[2:]), np.hypot(*other[2:]), 1) / 2
        return float(np.hypot(*(one[:2] + one[2:] / 2 - other[:2] - other[2:] / 2)) / radius)

    found, taken = dict[int, int](), set[int]()
    for distance, old, new in sorted((cost(*pair), *pair) for pair in everything):
        if distance <= 1 and old not in found and new not in taken:
            found[old] = new
            taken.add(new)
    return [*found.items()]

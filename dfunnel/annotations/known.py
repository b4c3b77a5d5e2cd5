"""What the files of `--landmarks` say together: a record for each object, where later files correct earlier ones."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from dfunnel.annotations.corrections import corrected, pairs
from dfunnel.annotations.fit_tables import without_verdicts
from dfunnel.annotations.landmarks import Kind, Landmarks, Shape, read_landmarks
from dfunnel.annotations.landmarks.document import POINTS, with_curves_as_points
from dfunnel.annotations.landmarks.match import ABSENT, Located, Placed, ShapeMatcher
from dfunnel.annotations.landmarks.point_names import are_named, fullest, places
from dfunnel.annotations.own_columns import with_plain_columns
from dfunnel.errors import require
from dfunnel.files.catalogue import Catalogue
from dfunnel.files.location import Location
from dfunnel.files.names import WHOLE, folded, stem

type Labelling = tuple[tuple[str, ...], int]  # the names of a shape's points, if it has any, and their number
_OF_POINTS = ("categories", "flip_idx")  # the extras of COCO and YOLO that hold only for points in the file's own order


@dataclass(frozen=True)
class LandmarkFiles:
    """As they were read, before their records are paired with images and with each other."""

    locations: Sequence[Location]
    documents: list[Landmarks]

    @classmethod
    def read(
        cls, locations: Sequence[Location], catalogue: Catalogue, category: str | None, has_boxes: bool = False
    ) -> LandmarkFiles:
        """A file with no classes is taken whole, if `category` may be meant for another file or for the boxes."""
        documents = [without_verdicts(read_landmarks(file, catalogue, POINTS, bare=True)) for file in locations]
        classed = [any(shape.kind.name or shape.kind.number for shape in each.shapes) for each in documents]
        titles = dict[str, str]()
        chosen = [
            each.of_category(category if has_classes or not (any(classed) or has_boxes) else None)
            for each, has_classes in zip(documents, classed, strict=True)
        ]
        return cls(locations, [with_plain_columns(each.of_one_kind(), titles) for each in chosen])

    def require_marks(self) -> None:
        is_bare = all(shape.is_empty for each in self.documents for shape in each.shapes)
        require(
            not is_bare, f"{' and '.join(map(str, self.locations))} hold{'s' * (len(self.locations) == 1)} no points"
        )

    def merged(
        self,
        matcher_of: Callable[[list[Shape]], ShapeMatcher],
        count: int,
        names: tuple[str, ...] = (),
        owner: str = "",
        loose: bool = False,
    ) -> Known:
        """The points on a record's curves are landmarks if that makes `count` in all. `names` are those of the `owner`,
        such as a model, whose order the points then take. `loose` is as for `places`."""
        curved = [shape for each in self.documents for shape in each.shapes if shape.curves and shape.total == count]
        files = [
            [with_curves_as_points(shape) if shape.curves and shape.total == count else shape for shape in each.shapes]
            for each in self.documents
        ]
        firsts = dict[Labelling, Shape]()
        for shape in (shape for shapes in files for shape in shapes if len(shape.points)):
            firsts.setdefault(_labelling(shape), shape)
        kinds = [*firsts.values()]
        common, common_owner = names, owner
        if kinds and not are_named(names) and (not names or any(are_named(shape.labels) for shape in kinds)):
            common = fullest(shape.labels for shape in kinds)
            common_owner = next(shape.where for shape in kinds if shape.labels == common)
            places(common, common_owner, names or common, owner)  # refuses another number of points
        orders = {_labelling(shape): places(shape.labels, shape.where, common, common_owner, loose) for shape in kinds}

        records = list[Located]()
        for shapes in files:
            matcher = replace(matcher_of(shapes), shares_empty=True)
            located = matcher.locate(shapes)
            Placed.of(located).require_some(next(iter(matcher.catalogue.rows)))
            _merge(records, located, orders, len(common), matcher)
        unmoved = (shape for shape in kinds if orders[_labelling(shape)] == [*range(len(common))])
        segments = next((shape.kind.segments for shape in unmoved if shape.kind.segments), ())
        curves = tuple(map(len, curved[0].curves)) if curved else ()
        source, first = self.documents[0], next((shape for shape in files[0] if len(shape.points)), None)
        is_as_first = first is not None and orders[_labelling(first)] == [*range(len(common))]
        extras = {key: value for key, value in source.extras.items() if is_as_first or key not in _OF_POINTS}
        source = Landmarks([], source.format, extras)
        return Known(records, Kind("", names or common, segments), curves, source)


@dataclass(frozen=True)
class Known:
    records: list[Located]  # in the order that the files first name them; each has all of `kind`'s points, or none
    kind: Kind  # the points' names, and their segments
    curves: tuple[int, ...]  # how many of the last points were on each curve
    source: Landmarks  # the first file's format and extras, with no shapes

    def marked(self, least: int) -> Placed:
        """The records with at least so many points."""
        counts = [record.shape.known.sum() for record in self.records]
        require(
            any(counts), "the file marks no landmarks, only boxes, regions, or curves whose numbers of points differ"
        )
        return Placed.of([record for record, count in zip(self.records, counts, strict=True) if count >= least])


def _labelling(shape: Shape) -> Labelling:
    return shape.kind.points, len(shape.points)


def _merge(
    records: list[Located],
    later: list[Located],
    orders: dict[Labelling, list[int]],
    count: int,
    matcher: ShapeMatcher,
) -> None:
    """Correct the records in place, and add those of other objects."""

    def by_image(some: list[Located]) -> dict[object, list[int]]:
        groups = defaultdict[object, list[int]](list)
        for at, (shape, row, _) in enumerate(some):
            groups[(stem(folded(shape.file)), shape.part) if row == ABSENT else row].append(at)
        return groups

    olds, corrects = by_image(records), defaultdict[int, list[int]](list)
    for image, news in by_image(later).items() if records else ():
        if image in olds:
            is_one_object = isinstance(image, int) and matcher.parts[image] != WHOLE
            shapes = [records[at].shape for at in olds[image]], [later[at].shape for at in news]
            for old, new in pairs(*shapes, is_one_object):
                corrects[news[new]].append(olds[image][old])

    before, replaced, in_order = records.copy(), set[int](), [*range(count)]
    for new, (shape, row, is_readable) in enumerate(later):
        order = orders.get(_labelling(shape), [])
        for old in corrects.get(new, ()):
            earlier = before[old]
            record = Located(corrected(earlier.shape, shape, order, count), row, is_readable and earlier.is_readable)
            if old in replaced:  # a record of the whole image has become several objects
                records.append(record)
            else:
                records[old] = record
                replaced.add(old)
        if new not in corrects:
            is_ready = not order or order == in_order
            whole = shape if is_ready else corrected(Shape(shape.file, kind=shape.kind), shape, order, count)
            records.append(Located(whole, row, is_readable))

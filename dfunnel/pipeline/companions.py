"""Pair companions, such as masks, with the rows of a run."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dfunnel.annotations.transforms import ROW, TRANSFORMS
from dfunnel.errors import Refusal, Unreadable, require
from dfunnel.files.catalogue import Catalogue
from dfunnel.files.names import WHOLE, output_names, stem
from dfunnel.geometry.matrices import Size, is_same_shape
from dfunnel.images.collection import Collection
from dfunnel.images.renamed import Renamed
from dfunnel.results import UNREADABLE, Alignments
from dfunnel.rows import Array, objects

NO_TWIN, NO_COMPANION = "the run has no aligned image with this path", "it has no companion"


@dataclass(frozen=True)
class Pairs:
    companions: Collection  # a row for each companion and each box or page of its twin
    rows: Array  # the twin's, or -1
    faults: Array  # why it has no alignment
    namesakes: Collection | None = None  # what the results are named after, if not the companions
    note: str = ""  # how they were paired, if that leaves out rows on purpose
    is_in_order: bool = False  # they are the pages of a stack or an array, each in its twin's place


def require_twins(pairs: Pairs, names: Sequence[str], run: object) -> None:
    if (pairs.rows >= 0).any():
        return
    first = str(pairs.companions.keys[0])
    namesakes = (name for name in names if stem(posixpath.basename(name)) == stem(posixpath.basename(first)))
    compare = f"compare {first} with {next(namesakes, names[0])}"
    raise Refusal(f"no file has the path of an image in {run}, extension aside: {compare}")


def with_originals(companions: Collection, twins: Collection, alignments: Alignments) -> Pairs:
    """Of companions that lie as the originals do."""
    if in_order := _in_order(companions, twins, alignments):
        return in_order
    is_same = np.array_equal(companions.keys, twins.keys) and np.array_equal(companions.parts, twins.parts)
    if is_same and twins.boxes is None:  # the usual case needs no index
        return Pairs(companions, np.arange(len(twins)), np.where(alignments.readable, objects([""]), NO_TWIN))
    catalogue, pairs, faults = Catalogue(twins.names), list[tuple[int, int, int]](), list[str]()
    for own, (name, page) in enumerate(zip(companions.names, companions.parts.tolist(), strict=True)):
        files = sorted(catalogue.twins(name))
        rows = catalogue.rows[files[0]] if len(files) == 1 else []
        if page != WHOLE and len(rows) > 1:
            rows = [row for row in rows if twins.parts[row] == page and twins.boxes is None]
        fault = f"it could belong to {files[0]} or to {files[1]}" if len(files) > 1 else NO_TWIN
        pairs += [(own, row, twins.parts[row] if page == WHOLE else page) for row in rows] or [(own, -1, page)]
        faults += [fault * (alignments.status[row] == UNREADABLE) for row in rows] or [fault]
    owners, rows_of_twins, parts = np.array(pairs).T
    # One image that serves several parts is marked as boxes are, so that its part numbers are not taken for pages.
    shared = (companions.parts[owners] == WHOLE) & (parts != WHOLE)
    boxes = np.where(shared[:, None], alignments.boxes[rows_of_twins], np.nan) if shared.any() else None
    return Pairs(
        Collection(companions.origin, companions.keys[owners], parts, boxes), rows_of_twins, np.array(faults, object)
    )


def row_for_row(pairs: Pairs, twins: Collection, alignments: Alignments) -> Pairs:
    """One companion for each of the twins, in their order. One that is missing has a fault, and its twin's name."""
    given, owners = pairs.companions, np.full(len(twins), -1)
    paired = np.flatnonzero(pairs.rows >= 0)
    owners[pairs.rows[paired]] = paired
    rivals = defaultdict[int, list[int]](list)
    for own in paired[np.bincount(pairs.rows[paired])[pairs.rows[paired]] > 1].tolist():
        rivals[pairs.rows[own]].append(own)
    for row, candidates in rivals.items():
        names, twin = given[np.array(candidates)].names, str(twins.keys[row])
        likeness = [(name == twin, stem(name) == stem(twin)) for name in names]
        best = [at for at, each in enumerate(likeness) if each == max(likeness)]
        require(len(best) == 1, f"{names[best[0]]} and {names[best[-1]]} could both belong to {twin}; keep one")
        owners[row] = candidates[best[0]]
    some, is_missing = given[owners], owners < 0
    if given.are_files:
        some = replace(some, keys=np.where(is_missing, objects(twins.names), some.keys))
    faults = np.where(is_missing, np.where(alignments.readable, NO_COMPANION, NO_TWIN), pairs.faults[owners]).astype(
        object
    )
    return Pairs(replace(some, parts=np.where(is_missing, twins.parts, some.parts)), np.arange(len(twins)), faults)


def as_in_array(found: Pairs, twins: Collection, alignments: Alignments, length: int | None) -> Pairs:
    """For an array whose rows are those of the run's table or, given its `length`, of the run's own array, from
    whose table some may have been deleted."""
    pairs, strays = row_for_row(found, twins, alignments), found.companions[found.rows < 0]
    if length is None:
        return pairs
    places = _places_by_name(twins, strays, length) if alignments.rows is None else alignments.rows
    is_sound = len(np.unique(places)) == len(places) and 0 <= places.min() <= places.max() < length
    require(is_sound, f"the {ROW} column of the run's {TRANSFORMS} no longer numbers the rows of its array")
    rows = np.full(length, -1)
    rows[places] = np.arange(len(places))
    some, gaps = pairs.companions[rows], np.flatnonzero(rows < 0)
    if some.are_files:
        some.keys[gaps] = [f"(row {row})" for row in gaps.tolist()]
    faults = np.where(rows < 0, "it was deleted from the run's table", pairs.faults[rows])
    return Pairs(some, rows, faults)


def _places_by_name(twins: Collection, strays: Collection, length: int) -> Array:
    """A table with no row numbers was written in the order of its files. Companions show where rows were deleted."""
    others = strays[:0] if len(twins) == length else strays
    names, parts = twins.names + others.names, np.r_[twins.parts, others.parts]
    fault = f"the run's table has lost rows and has no {ROW} column, so its array's order is not known"
    require(len(names) == length, f"{fault}; write files, or make both arrays with `dfunnel export`")
    keys = np.array([*map(int, names)]) if all(map(str.isdecimal, names)) else objects(names)
    return np.lexsort((parts, keys)).argsort()[: len(twins)]


def with_aligned(
    pictures: Collection, twins: Collection, alignments: Alignments, names: list[str], size: Size
) -> Pairs:
    """Of pictures that lie in the aligned frame, whose images have these `names` and this size. One picture that is
    named after none of those is on the mean."""
    if (places := _places_in_stack(pictures)) is not None:
        return _in_order(pictures, twins, alignments) or _as_written(pictures, places, twins, alignments)
    aligned = replace(twins, keys=np.array(names, object), parts=np.full(len(names), WHOLE), boxes=None)
    pairs = with_originals(pictures, aligned, alignments)
    return pairs if len(pictures) > 1 or pairs.rows[0] >= 0 else _on_the_mean(pictures, twins, alignments, size)


def _as_written(stack: Collection, places: Array, twins: Collection, alignments: Alignments) -> Pairs:
    """A stack's pictures are in the order of their files, however the table has been sorted since."""
    fault = f"the stack has {len(places)} pictures, but the run's table has {len(twins)} rows"
    require(len(places) == len(twins), fault)
    rows = np.lexsort((twins.parts, twins.keys))[places]
    return Pairs(stack, rows, alignments.faults[rows], namesakes=twins[rows], is_in_order=True)


def _on_the_mean(picture: Collection, twins: Collection, alignments: Alignments, size: Size) -> Pairs:
    """It goes to every image of the view that the mean shows."""
    name, rows = picture.names[0], np.flatnonzero(alignments.readable & (alignments.view == 0))
    try:
        width, height = next(picture.originals()).header().size
    except Unreadable as error:
        raise Refusal(f"cannot read {name}: {error}") from None
    fault = f"at {width} × {height}, {name} is not the shape of the run's mean, {size[0]} × {size[1]}"
    require(is_same_shape((width, height), size), fault)
    copies = output_names(twins[rows].names, twins.parts[rows].tolist(), posixpath.splitext(name)[1] or ".png")
    origin = Renamed(picture.origin.url, files_by_name=dict.fromkeys(copies, picture.origin / picture.keys[0]))
    whose = "every image of view 0, which that shows" if alignments.view.max() > 0 else "every image"
    note = f"{name} was taken as drawn on the mean, and went to {whose}"
    return Pairs(Collection.of(origin, copies), rows, np.full(len(rows), "", object), note=note)


def _in_order(companions: Collection, twins: Collection, alignments: Alignments) -> Pairs | None:
    """If each is one stack or one array, whatever they are called."""
    if (places := _places_in_stack(companions)) is None or (theirs := _places_in_stack(twins)) is None:
        return None
    name = companions.keys[0] if companions.are_files else "the array"
    short = f"{name} is a stack of {len(places)}, but the run's has {theirs.max() + 1}"
    require(len(places) > theirs.max(), f"{short}, so their pages may not belong together")
    rows_at = dict(zip(theirs.tolist(), range(len(twins)), strict=True))
    rows = np.array([rows_at.get(place, -1) for place in places.tolist()])
    is_lost = (rows < 0) | (alignments.status[rows] == UNREADABLE)
    faults = np.where(is_lost, "the run has no aligned image at this place", "").astype(object)
    return Pairs(companions, rows, faults, is_in_order=True)


def _places_in_stack(images: Collection) -> Array | None:
    if images.boxes is not None:
        return None
    if (images.parts != WHOLE).all() and (images.keys == images.keys[0]).all():
        return images.parts
    return images.keys.astype(int) if not images.are_files and all(map(str.isdecimal, images.names)) else None

"""A subfolder, a glob or a list starts its names elsewhere than a run did. Find where the run's would start."""

from collections.abc import Sequence

import numpy as np

from dfunnel.errors import require
from dfunnel.files.catalogue import Catalogue, split_of
from dfunnel.files.names import folded
from dfunnel.images.collection import Collection
from dfunnel.images.listing import Listing

TRIED = 256  # names, spread through the listing


def named_as_in_run(
    listing: Listing, twins: Collection, folders: Sequence[str], are_originals: bool = False
) -> Listing:
    """With the longest names that the run knows: test/0.jpg, though it also has a 0.jpg. `folders` are the last two on
    the way to the run's images."""
    keys = listing.images.keys
    is_alike = len(keys) > 1 and np.array_equal(keys, twins.keys)
    if not is_alike:
        listing = _with_longest_names(listing, twins, folders, are_originals)
    ours, theirs = (split_of(tuple(map(folded, reversed(each)))) for each in (listing.images.folders, folders))
    fault = f"{listing.source} is of the split {ours}, but the run's images are of {theirs}"
    require(ours == theirs or not (ours and theirs), f"{fault}; align that split first")
    return listing


def _with_longest_names(listing: Listing, twins: Collection, folders: Sequence[str], are_originals: bool) -> Listing:
    if not (roots := listing.roots()):
        return listing
    keys, given = listing.images.keys, listing.root
    catalogue, sample = Catalogue(twins.names), keys[:: len(keys) // TRIED + 1]
    known = [root for root in roots if any(map(catalogue.twins, listing.names_from(root, sample)))]
    own = next((root for root in reversed(roots) if folders and root.endswith(f"/{'/'.join(folders)}/")), None)
    # In the run's own folder an original has one name, even if its row is gone.
    root = own if own and are_originals else known[0] if known else given
    if root == own != given and given in known and not are_originals:
        inner = listing.names_from(root, sample[:1])[0]
        remedy = "name the whole folder, or keep companions outside it"
        require(
            inner not in catalogue.rows, f"{inner} is in the run, but could be a companion of {sample[0]}; {remedy}"
        )
    return listing if root == given else listing.from_root(root)

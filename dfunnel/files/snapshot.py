"""What some files were like when they were listed, so that a change to any of them is noticed."""

import hashlib
import os
import posixpath
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from xxhash import xxh3_64_intdigest

from dfunnel.files.location import Location
from dfunnel.files.walk import ABSENT, Entry, all_keys, entries_in, entry_of
from dfunnel.rows import Array

SAMPLED_FILES, SAMPLED_BYTES = 32, 1 << 20  # whose contents are compared: a few milliseconds of reading


@dataclass(frozen=True)
class Snapshot:
    root: Location
    names: Array  # below the root
    stamps: Array  # (N, 2): a hash of each file's size and modification time; when it last changed in any way
    digest: str  # of the names, sizes and modification times
    change_digest: str  # of their inodes and the times when they last changed in any way, which no copy has
    listed: bool  # whether the stamps came from listing folders, or from asking for each file

    @classmethod
    def of(cls, root: Location, entries: list[Entry], listed: bool) -> Snapshot:
        digest, change_digest = hashlib.sha256(), hashlib.sha256()
        for name, stamp, changed, inode in entries:
            digest.update(os.fsencode(f"{name}\0{stamp}\0"))
            change_digest.update(b"%d %d " % (changed, inode))
        names = np.array([entry[0] for entry in entries], object)
        hashes = np.fromiter((xxh3_64_intdigest(entry[1].encode()) for entry in entries), np.uint64).view(np.int64)
        stamps = np.column_stack([hashes, np.fromiter((entry[2] for entry in entries), np.int64)])
        return cls(root, names, stamps, digest.hexdigest(), change_digest.hexdigest(), listed)

    @classmethod
    def take(cls, root: Location, names: list[str]) -> Snapshot:
        return cls.of(root, list(root.each(partial(entry_of, root), names)), listed=False)

    def retaken(self) -> Snapshot:
        """Of the same files, now."""
        root, names = self.root, self.names.tolist()
        if root.is_local or not self.listed:
            return Snapshot.take(root, names)
        folders = {posixpath.dirname(name) for name in names}  # a listing answers for a thousand files at once
        if root.is_object_store and folders != {""}:
            found = {name: (name, *stamp) for name, stamp in all_keys(root)}
        else:
            found = {entry[0]: entry for some in root.each(partial(entries_in, root), folders) for entry in some}
        return Snapshot.of(root, [found.get(name, (name, *ABSENT)) for name in names], listed=True)

    def sample_digest(self) -> str:
        """Of the contents of a few files. An object store's stamps hold a checksum already."""
        digest = hashlib.sha256()
        for name in self.names[:: len(self.names) // SAMPLED_FILES + 1] if self.root.is_local else ():
            with suppress(OSError, ValueError):
                if os.path.isfile((self.root / name).path):
                    digest.update((self.root / name).read(0, SAMPLED_BYTES))
        return digest.hexdigest()


def digest_of(array: Array | None) -> str:
    return "" if array is None else hashlib.sha256(array.tobytes()).hexdigest()


def digest_of_names(names: list[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(names))).hexdigest()

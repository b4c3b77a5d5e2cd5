"""Whether a disk has room for what a job will write."""

import os
import shutil
from collections import Counter
from collections.abc import Iterable

from dfunnel.errors import require
from dfunnel.files.location import Location
from dfunnel.text import in_bytes


class DiskBudget:
    """Adds up what a job needs on each disk. Object stores are taken to have room."""

    def __init__(self, reusable: Iterable[Location] = ()) -> None:
        """What earlier attempts left in the `reusable` folders counts as free."""
        self._reusable, self._needed = list(reusable), Counter[int]()

    def reserve(self, folder: Location, size: int, what: str, remedy: str) -> None:
        if not folder.is_local:
            return
        disk, free = _disk_of(folder)
        needed = self._needed[disk] + size
        if needed > free:
            left = (each for each in self._reusable if each.is_local and each.exists() and _disk_of(each)[0] == disk)
            free += sum(each.fs.du(each.path) for each in left)
        spare = in_bytes(max(free - self._needed[disk], 0))
        require(needed <= free, f"{what} needs {in_bytes(size)} at {folder}, which has {spare} to spare; {remedy}")
        self._needed[disk] = needed


def _disk_of(folder: Location) -> tuple[int, int]:
    """Its device, and the bytes that are free there."""
    while not folder.exists():
        folder = folder.parent
    return os.stat(folder.path).st_dev, shutil.disk_usage(folder.path).free

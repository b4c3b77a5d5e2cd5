"""Make sure that files are on the disk, so that a power cut cannot undo what was reported as done."""

import ctypes
import os
import sys
from collections.abc import Collection

MANY = 256  # files, past which flushing their whole file system at once is quicker than flushing each


def sync(folder: str, names: Collection[str] = ()) -> None:
    """Flush a local folder's entries, and the named files below it with the folders that lead to them."""
    if len(names) > MANY and sys.platform == "linux":
        _flush(folder, whole_file_system=True)
        return
    for name in (*names, *parent_folders(names), ""):
        _flush(os.path.join(folder, name))


def parent_folders(names: Collection[str]) -> set[str]:
    """Every folder on the way to some relative paths."""
    parents = {name.rpartition("/")[0] for name in names} - {""}
    return parents | parent_folders(parents) if parents else parents


def _flush(path: str, whole_file_system: bool = False) -> None:
    if os.name == "nt" and os.path.isdir(path):  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        if not whole_file_system:
            os.fsync(descriptor)
        elif ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)
    finally:
        os.close(descriptor)

"""The files in .tar and .zip archives. Each is read by its own range of bytes, so readers share nothing."""

import io
import posixpath
import re
import struct
import tarfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dfunnel.errors import Refusal, Unreadable, require
from dfunnel.files.location import Location

SUFFIXES = (".tar", ".zip")
COMPRESSED_TAR = re.compile(r"\.(tgz|tbz2?|txz|tar\.(gz|bz2|xz|zst))$", re.IGNORECASE)
MAX_UNPACKED = 4e9  # bytes of a compressed member, which is unpacked in memory
_ZIP_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of the name and the extra field that follow
_ZIP_ROOM = 512  # bytes that those rarely exceed, so that one request gets the header and the data


class Member(NamedTuple):
    archive: Location
    offset: int  # of its data; in a .zip, of its header
    size: int
    packing: tuple[int, int, int] | None = None  # in a .zip: the method, the packed size and the CRC


@dataclass(frozen=True, repr=False)
class Archived(Location):
    """A folder whose files are members of archives, or one such file."""

    members: Mapping[str, Member] = field(default_factory=dict, compare=False)

    def __truediv__(self, name: str) -> Archived:
        return Archived(self.url, posixpath.join(self.inner, name), self.members)

    def only(self, names: Iterable[str]) -> Archived:
        """Small enough to go with a task, whose worker then need not read the archive's index."""
        return replace(self, members={name: self.members[name] for name in names if name in self.members})

    def stamp(self) -> tuple[int, str]:
        member = self.members[self.inner]
        return member.size, f"{member.archive.stamp()} {member.offset}"

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        archive, offset, size, packing = self.members[self.inner]
        stop = size if stop is None else min(stop, size)
        if packing is None:
            return archive.read(offset + start, offset + stop)
        if size > MAX_UNPACKED:
            raise Unreadable("it is too large to be read inside a .zip; unpack it")
        info = zipfile.ZipInfo(self.inner)
        info.file_size, (info.compress_type, info.compress_size, info.CRC) = size, packing
        data = archive.read(offset, offset + _ZIP_ROOM + info.compress_size)
        begin = _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack_from(data))
        packed = data[begin:] if begin <= _ZIP_ROOM else archive.read(offset + begin, offset + begin + packing[1])
        return zipfile.ZipExtFile(io.BytesIO(packed), "r", info).read(stop)[start:]

    def open(self) -> io.BufferedIOBase:
        return self._by_ranges() if self.members[self.inner].packing is None else io.BytesIO(self.read())


def split_archive(location: Location) -> tuple[Location, str] | None:
    """The archive and the path or glob inside it, from `a.tar`, `a.zip/inner` or fsspec's `zip://inner::a.zip`."""
    if match := re.fullmatch(r"(?:tar|zip)://(.*?)::(.+)", location.url):
        return Location.of(match[2]), match[1].strip("/")
    for match in re.finditer(r"\.(tar|zip|tgz|tbz2?|txz|tar\.\w+)(?=/|$)", location.url, re.IGNORECASE):
        archive = Location(location.url[: match.end()])
        if archive.exists() and not archive.is_folder():
            return archive, location.url[match.end() :].strip("/")
    return None


def members_of(archive: Location) -> dict[str, Member]:
    """By their paths. Of two with one path, the later counts, as it would if the archive were unpacked."""
    remedy = "decompress it to a plain .tar, or use a .zip"
    require(not COMPRESSED_TAR.search(archive.name), f"{archive} can only be read from its start; {remedy}")
    require(archive.exists(), f"{archive} does not exist")
    try:
        return dict(_in_zip(archive) if archive.read(0, 2) == b"PK" and archive.suffix != ".tar" else _in_tar(archive))
    except (tarfile.TarError, zipfile.BadZipFile, NotImplementedError) as error:
        raise Refusal(f"{archive} is damaged, truncated or not a plain archive ({error})") from None


def _path(name: str) -> str:
    return posixpath.normpath(f"/{name}").lstrip("/")


def _in_zip(archive: Location) -> Iterator[tuple[str, Member]]:
    with archive.open() as stream, zipfile.ZipFile(stream) as zipped:
        for info in zipped.infolist():
            require(not info.flag_bits & 1, f"{archive} has a password; unpack it")
            if not info.is_dir():
                packing = info.compress_type, info.compress_size, info.CRC
                yield _path(info.filename), Member(archive, info.header_offset, info.file_size, packing)


def _in_tar(archive: Location) -> Iterator[tuple[str, Member]]:
    found, links = dict[str, Member](), dict[str, str]()
    with archive.open() as stream, tarfile.TarFile(fileobj=stream) as tar:
        while info := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # or it would keep a kilobyte for each
            name = _path(info.name)
            if info.issparse():
                raise Refusal(f"{archive} holds {name} as a sparse file; make it again without --sparse")
            if info.isreg():
                found[name] = Member(archive, info.offset_data, info.size)
            elif info.islnk() or info.issym():
                links[name] = _path(posixpath.join(posixpath.dirname(name) * info.issym(), info.linkname))
        stream.seek(tar.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile stops at a bad header, silently
            raise tarfile.ReadError(f"it breaks off at byte {tar.offset:,}")
    yield from found.items()
    yield from ((name, found.get(target, Member(archive, 0, 0))) for name, target in links.items())

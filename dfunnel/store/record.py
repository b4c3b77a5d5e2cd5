"""An output folder's dfunnel.json: which job it holds, and how that went."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from dfunnel.errors import Refusal, require
from dfunnel.files.location import Location
from dfunnel.files.snapshot import Snapshot
from dfunnel.files.walk import RECORD
from dfunnel.geometry.matrices import Size
from dfunnel.results import Choice, Summary
from dfunnel.settings import Framing
from dfunnel.version import __version__

RECORD_VERSION = 2
UPDATABLE = "funnel", "ftsm fit"  # commands whose result for an image does not depend on the others
_OF_IMAGES = "images", "files_digest", "members_digest", "boxes_digest", "landmarks_digest"


@dataclass
class Record:
    job: dict[str, Any]  # the command, and all that its result depends on
    sample_digest: str | None = None  # two more digests of the input files: see `Snapshot`
    change_digest: str | None = None
    version: str = __version__  # of dfunnel
    finished: bool = False
    scratch: list[str] = field(default_factory=list)  # working folders that an unfinished job made elsewhere
    summary: Summary = field(default_factory=Summary)
    canvas: list[int] | None = None  # the aligned images' size
    fill: str = Framing.fill
    interpolation: str = Framing.interpolation
    extent: dict[str, Any] | None = None  # the fields of an `Extent`, on the aligned images
    mean_shape: dict[str, list[float]] | None = None  # of a fit's model: each landmark's x and y
    table_checksum: int | None = None  # as it was written, if the job can be updated
    folders: list[str] = field(default_factory=list)  # the names of the images' folder and its parent: see `Catalogue`
    format_version: int = RECORD_VERSION

    @classmethod
    def read(cls, folder: Location) -> Record | None:
        if not (folder / RECORD).exists():
            return None
        try:
            stored = {"format_version": 1} | (folder / RECORD).json()
            newer = stored["format_version"] > RECORD_VERSION
            if stored["format_version"] == 1:  # its summary was sentences
                stored["summary"] = {"notes": stored["summary"]}
            record = None if newer else cls(**stored | {"summary": Summary(**stored["summary"])})
        except KeyError, TypeError, ValueError:
            raise Refusal(f"{folder / RECORD} is damaged; choose another folder, or delete this one") from None
        require(record, f"{folder} was written by a newer dfunnel than this one ({__version__}); upgrade dfunnel")
        return record

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self), indent=1).encode()

    def has_other_contents(self, files: Snapshot | None, folders: list[str]) -> bool:
        """Whether these are the job's own folder and as many files, but a sample of their contents differs."""
        if files is None or folders != self.folders or len(files.names) != self.job.get("images"):
            return False
        return files.digest != self.job["files_digest"] and self.sample_digest not in (None, files.sample_digest())

    def without_images(self) -> Record:
        """The job, whatever it was run on."""
        return Record({key: value for key, value in self.job.items() if key not in _OF_IMAGES})

    def differences(self, new: Record, strict: bool) -> list[str]:
        """How this job differs from a new one. Files with the same names, sizes and times may still be other files.
        Unless `strict`, they pass for copies if a sample of their contents agrees."""
        keys = [key for key in self.job | new.job if self.job.get(key) != new.job.get(key)]
        if self.format_version == 1 and (self.job.get("features"), new.job.get("features")) == ("sift", "auto"):
            keys.remove("features")  # the default then, and now
        if keys:
            return [_difference(key, self.job, new.job) for key in (["command"] if "command" in keys else keys)]
        if strict and self.version != new.version:
            return [f"it was made by dfunnel {self.version}"]
        if strict and self.summary.choice == Choice.NO_WEIGHTS:
            return ["it lacked the network's weights"]
        are_copies = self.sample_digest in (None, new.sample_digest)
        return [] if are_copies and (not strict or self.change_digest == new.change_digest) else ["its files differed"]


def _difference(key: str, old: dict[str, Any], new: dict[str, Any]) -> str:
    if key.endswith("_digest"):
        return f"its {key.removesuffix('_digest')} differed"
    return f"its {key} was {old.get(key)}, not {new.get(key)}" if key in old else f"it had no {key}"


def finished_record(folder: Location) -> Record:
    record = Record.read(folder)
    if record is None:
        raise Refusal(f"{folder} is not a run of dfunnel; name the folder that a command such as `congeal` wrote")
    require(record.finished, f"{folder} is unfinished; run its command again to resume it")
    return record


@dataclass(frozen=True)
class AlignedFrame:
    """How a finished run's images were resampled."""

    size: Size
    fill: str
    interpolation: str


def aligned_frame(folder: Location) -> AlignedFrame:
    record = finished_record(folder)
    if record.canvas is None:
        raise Refusal(f"{folder} was written by `{record.job['command']}`, which has no aligned frame")
    return AlignedFrame((record.canvas[0], record.canvas[1]), record.fill, record.interpolation)

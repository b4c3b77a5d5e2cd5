"""Which run a report tells of. Reports are shared and folders move, so it gives no absolute path of the machine."""

import glob
import os
import re
import shlex
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self

from dfunnel.files.location import Location
from dfunnel.store.output import Output
from dfunnel.text import printable

ELSEWHERE = "path/to"  # stands for folders that are not named
_ABSOLUTE = re.compile(r"(|-\w|--[\w-]+=|.*::)(?:file://)?(/.*)", re.DOTALL)  # alone, in an option or in a chained URL
_FILES = {
    "transforms.csv": "Each image's status, quality and transform",
    "landmarks.csv": "Each image's status, quality and points, with how far off each point is expected to be",
    "parameters.csv": "Each fit's mismatch S, its pose (gamma) and its texture (alpha)",
    "validation.csv": "Each example's errors, and where a model that had not seen it put the points",
    "examples.csv": "The marks, as they were learned",
    "summary.json": "The main figures, for scripts",
    "aligned": "The aligned images",
    "model-images": "Each image as the model draws it",
    "normalised-images": "Each image with its pose taken out",
    "mean.png": "The mean of a sample of the aligned images, to draw points or masks on",
    "mean.tiff": "The mean of all ok images, as floats in their own units",
    "std.tiff": "Their standard deviation at each pixel: low where they agree",
    "count.tiff": "How many of them cover each pixel",
}


@dataclass(frozen=True)
class Run:
    command: str
    folder: Location
    source: Location | None  # of the images, as the user named it
    names: Collection[str]  # of files and folders that lie beside the report

    @classmethod
    def of(cls, output: Output, source: Location | None, names: Collection[str]) -> Self:
        return cls(output.record.job["command"], output.folder, source, names)

    @property
    def title(self) -> str:
        images = f" on {_name(str(self.source))}" if self.source else ""
        return f"{_name(str(self.folder))}: dfunnel {self.command}{images}"

    @property
    def files(self) -> dict[str, str]:
        return {name: meaning for name, meaning in _FILES.items() if name in self.names}

    @property
    def command_line(self) -> str:
        return _quoted(map(_without_machine, sys.argv[1:]))

    @property
    def review_command(self) -> str:
        """`review` needs a folder on its own machine."""
        folder = str(self.folder) if self.folder.is_local else f"{ELSEWHERE}/{_name(str(self.folder))}"
        return _quoted(map(_without_machine, ["review", folder, str(self.source or "IMAGES")]))


def _name(path: str) -> str:
    """The last part of a path; of a pattern, from the folder that it searches."""
    parts = path.rstrip("/").split("/")
    first = next((index for index, part in enumerate(parts) if glob.has_magic(part)), len(parts))
    return "/".join(parts[max(first - 1, 0) :])


def _without_machine(argument: str) -> str:
    match = _ABSOLUTE.fullmatch(argument)
    return match[1] + _portable(match[2]) if match else argument


def _portable(path: str) -> str:
    """From the working folder, if it lies below that or was typed so; otherwise only its name."""
    relative = os.path.relpath(path)
    is_below = os.getcwd() != "/" and relative.split("/")[0] != ".."
    if is_below or relative in map(os.path.normpath, sys.argv[1:]):
        return "./" * relative.startswith("-") + relative
    return f"{ELSEWHERE}/{_name(path)}"


def _quoted(arguments: Iterable[str]) -> str:
    return shlex.join(["dfunnel", *map(printable, arguments)])

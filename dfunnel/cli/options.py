"""The arguments and options that several commands share."""

import re
import sys
from collections.abc import Iterable
from typing import Annotated, Any

from typer import Argument, Option

from dfunnel.errors import Refusal
from dfunnel.settings import FILLS, FORMATS, INTERPOLATIONS, Framing
from dfunnel.text import printable


def _lower(value: str | None) -> str | None:
    return value and value.lower()


def choice(help: str, metavar: str, *names: str) -> object:
    """An option whose value may be typed in any case. The library checks it, for Python's callers too."""
    return Option(*names, help=help, metavar=metavar, callback=_lower)


Images = Annotated[
    str,
    Argument(
        metavar="IMAGES",
        help="A folder, quoted glob, list of paths, .tar, .zip, .npy or Zarr array. URLs such as s3:// work too.",
    ),
]
Run = Annotated[str, Argument(metavar="RUN", help="The folder that congeal or funnel wrote.")]
Output = Annotated[str, Option("--output", "-o", metavar="FOLDER", help="Where the results go.")]
Boxes = Annotated[
    str | None,
    Option(metavar="FILE", help="Boxes, as a table, COCO, YOLO labels and so on: each is treated as an image."),
]
Category = Annotated[str | None, Option(metavar="NAME", help="Take only this class of a file's objects.")]
LandmarkPaths = Annotated[
    list[str],
    Option(
        "--landmarks",
        metavar="PATH",
        help="A table, .tps, COCO, XML or .slp file; or a folder with a file to an image. "
        "May be repeated: later files correct earlier ones.",
    ),
]
Weights = Annotated[
    str | None,
    Option(metavar="PATH", help="The network's folder, or its name on the Hugging Face hub. Default: DINOv2 small."),
]
NoImages = Annotated[bool, Option("--no-images", help="Write no aligned images.")]
Format = Annotated[
    str | None,
    choice(
        "Lossless files, one aligned.zarr, or one aligned.tiff. Default: each input's own format.", "|".join(FORMATS)
    ),
]
FrameSize = Annotated[
    str | None, Option(metavar="WxH", help="The aligned images' size. Default: the median image's, or its object's.")
]
Crop = Annotated[
    bool | None, Option("--crop/--no-crop", help="Crop the frame to the object that was found.", show_default=False)
]
Fill = Annotated[
    str | None, choice(f"What lies outside the original. Default: {Framing.fill}, or the saved one.", "|".join(FILLS))
]
Interpolation = Annotated[
    str | None,
    choice(f"How pixels are blended. Default: {Framing.interpolation}, or the saved one.", "|".join(INTERPOLATIONS)),
]
Workers = Annotated[int | None, Option(metavar="N", help="Local cores to use. Default: all.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster: its address or scheduler file.")
]
Scratch = Annotated[
    str | None, Option(metavar="PATH", help="Where the working arrays go. Default: in the output folder.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what dfunnel wrote there for another job.")]
Update = Annotated[
    bool, Option("--update", help="Bring the output up to date, working only on new and changed images.")
]
Seed = Annotated[int, Option(metavar="N", help="For every random choice.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print only errors.")]
Imageless = Annotated[bool, Option("--no-images", hidden=True)]  # accepted by commands that write none anyway
Unseeded = Annotated[int, Option("--seed", hidden=True)]  # accepted by commands that make no random choice


def framing(size: str | None, crop: bool | None, fill: str | None, interpolation: str | None) -> dict[str, Any]:
    """Only what the user chose."""
    match = re.fullmatch(r"\s*(\d+)\s*(?:[x×,*]\s*(\d+))?\s*", size or "", re.IGNORECASE)
    if size is not None and not match:
        raise Refusal(f"size must be a width and a height, such as 128x128, not {size!r}")
    chosen = {
        "size": match and (int(match[1]), int(match[2] or match[1])),
        "crop": crop,
        "fill": {"gray": "grey"}.get(fill or "", fill),
        "interpolation": interpolation,
    }
    return {name: value for name, value in chosen.items() if value is not None}


def tell(lines: Iterable[str], quiet: bool) -> None:
    if not quiet:
        print(*map(printable, lines), sep="\n", file=sys.stderr)

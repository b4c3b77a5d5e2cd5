"""`dfunnel export`, from Python."""

from collections.abc import Mapping, Sequence

from dfunnel.estimators.base import Path
from dfunnel.files.location import Location
from dfunnel.geometry.matrices import Size
from dfunnel.jobs.export import ExportJob
from dfunnel.pipeline.job import Destination, run_command
from dfunnel.results import Summary
from dfunnel.runtime.cluster import Resources
from dfunnel.settings import ExportOptions


def export(
    source: Path,
    images: Path,
    output: Path,
    *,
    companions: Mapping[str, Path] | None = None,
    landmarks: Path | Sequence[Path] = (),
    category: str | None = None,
    keep: str = ExportOptions.keep,
    format: str = ExportOptions.format,
    image_format: str | None = None,
    frame: Path | None = None,
    size: Size | None = None,
    crop: bool | None = None,
    fill: str | None = None,
    interpolation: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    scratch: Path | None = None,
    overwrite: bool = False,
) -> Summary:
    """Write a training set from the folder of a run or a fit. The parameters are the command's options, but that
    `--with` is `companions`, since `with` is a keyword. The result has the `.counts` by status, and `.notes`."""
    chosen = {"size": tuple(size) if isinstance(size, list) else size, "crop": crop, "fill": fill}
    framing = {name: value for name, value in (chosen | {"interpolation": interpolation}).items() if value is not None}
    files = landmarks if isinstance(landmarks, Sequence) and not isinstance(landmarks, str) else [landmarks]
    destination, options = Destination(Location.of(output), overwrite), ExportOptions(keep, format, image_format)
    pairs = [*(companions or {}).items()]
    job = ExportJob.of(source, images, pairs, framing, options, frame, files, category, destination.folder)
    return run_command(
        job, destination, Resources(workers, scheduler, Location.of(scratch) if scratch else None)
    ).summary

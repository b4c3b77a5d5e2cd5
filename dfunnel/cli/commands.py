"""The commands."""

import json
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from dfunnel import __version__
from dfunnel.cli import options as o
from dfunnel.text import printable

app = Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
ftsm = Typer(no_args_is_help=True, help="Learn landmarks from examples, and find them in new images.")
app.add_typer(ftsm, name="ftsm")


def _version(wanted: bool) -> None:
    if wanted:
        print(f"dfunnel {__version__}")
        raise Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    """Align image collections without labels, on a laptop or a Dask cluster."""


@app.command()
def demo(
    output: o.Output = "dfunnel-demo",
    count: Annotated[int, Option(metavar="N", help="Cartoon faces to draw.")] = 200,
    seed: o.Seed = 0,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    no_images: o.NoImages = False,
    overwrite: o.Overwrite = False,
    quiet: o.Quiet = False,
) -> None:
    """Draw a collection, align it, and fit its landmarks."""
    from dfunnel.jobs.demo import run_demo

    summary, reports = run_demo(
        o.request("", output, None, overwrite, workers, scheduler, None, quiet), count, seed, not no_images
    )
    o.tell(summary, quiet)
    print(*map(printable, map(str, reports)), sep="\n")


@app.command()
def congeal(
    images: o.Images,
    output: o.Output,
    transform: Annotated[
        str, o.choice("translation, rigid, similarity or affine. The first two keep sizes.", "FAMILY")
    ] = "similarity",
    rotation: Annotated[
        float | None,
        Option(metavar="DEGREES", help="How far an image may be turned; 180 is any angle. Default: roughly upright."),
    ] = None,
    mirror: Annotated[bool, Option("--mirror", help="Images may be mirrored, as left and right wings are.")] = False,
    views: Annotated[int, Option(metavar="N", help="Split the collection into N views, and align each.")] = 1,
    features: Annotated[
        str, o.choice("intensity is classic congealing, for digits and the like.", "sift|intensity")
    ] = "sift",
    clusters: Annotated[int, Option(metavar="K", help="The codebook's size.")] = 32,
    window: Annotated[
        str, o.choice("The part to align: auto, none (every pixel alike), or a box in pixels.", "auto|none|X,Y,W,H")
    ] = "auto",
    sample: Annotated[int | None, Option(metavar="N", help="Learn from N images, and funnel the rest.")] = None,
    boxes: o.Boxes = None,
    no_images: o.NoImages = False,
    format: o.Format = None,
    size: o.FrameSize = None,
    crop: o.Crop = None,
    fill: o.Fill = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    scratch: o.Scratch = None,
    seed: o.Seed = 0,
    overwrite: o.Overwrite = False,
    quiet: o.Quiet = False,
) -> None:
    """Align a collection jointly, and learn its funnel."""
    from dfunnel.congeal.canvas import Framing
    from dfunnel.congeal.settings import Settings
    from dfunnel.jobs.align_folder import Writing, congeal_folder

    request = o.request(images, output, boxes, overwrite, workers, scheduler, scratch, quiet)
    settings = Settings(transform, clusters, window, features, rotation, mirror, views, seed)
    summary = congeal_folder(
        request, settings, Framing(**o.framing(size, crop, fill)), Writing(not no_images, format), sample
    )
    o.tell([*summary, f"Report: {request.output / 'report.html'}"], quiet)


@app.command()
def funnel(
    saved: Annotated[str, Argument(metavar="FUNNEL", help="A funnel.zarr, or the run that holds it.")],
    images: o.Images,
    output: o.Output,
    boxes: o.Boxes = None,
    no_images: o.NoImages = False,
    format: o.Format = None,
    size: o.FrameSize = None,
    crop: o.Crop = None,
    fill: o.Fill = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    scratch: o.Scratch = None,
    seed: o.Unseeded = 0,
    overwrite: o.Overwrite = False,
    quiet: o.Quiet = False,
) -> None:
    """Align new images with a saved funnel, in the frame saved with it."""
    from dfunnel.files.location import Location
    from dfunnel.jobs.align_folder import Writing, funnel_folder

    request = o.request(images, output, boxes, overwrite, workers, scheduler, scratch, quiet)
    summary = funnel_folder(request, Location.of(saved), o.framing(size, crop, fill), Writing(not no_images, format))
    o.tell([*summary, f"Report: {request.output / 'report.html'}"], quiet)


@app.command()
def apply(
    run: o.Run,
    images: o.Images,
    output: o.Output,
    format: o.Format = None,
    interpolation: Annotated[
        str, o.choice("auto takes the nearest pixel for label images, and blends others.", "auto|nearest|linear")
    ] = "auto",
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    scratch: o.Scratch = None,
    overwrite: o.Overwrite = False,
    seed: o.Unseeded = 0,
    quiet: o.Quiet = False,
) -> None:
    """Warp masks and other companions as a run warped their twins."""
    from dfunnel.files.location import Location
    from dfunnel.jobs.align_folder import Writing
    from dfunnel.jobs.apply import apply_folder

    request = o.request(images, output, None, overwrite, workers, scheduler, scratch, quiet)
    o.tell(apply_folder(request, Location.of(run), Writing(True, format).format, interpolation), quiet)


@app.command()
def points(
    run: o.Run,
    source: Annotated[
        str, Argument(metavar="POINTS", help="Landmarks in any format that dfunnel reads, or a CSV of boxes.")
    ],
    output: Annotated[
        str, Option("--output", "-o", metavar="FILE", help="A .csv, .tps or COCO .json file, or a folder for .pts.")
    ],
    inverse: Annotated[
        bool, Option("--inverse", help="From the aligned frame, or mean.png, back to the originals.")
    ] = False,
    overwrite: o.Overwrite = False,
    quiet: o.Quiet = False,
) -> None:
    """Carry annotations into the aligned frame, or back."""
    from dfunnel.files.location import Location
    from dfunnel.jobs.points import carry_points

    o.tell(carry_points(Location.of(run), Location.of(source), Location.of(output), inverse, overwrite), quiet)


@ftsm.command()
def train(
    images: o.Images,
    landmarks: o.LandmarkPath,
    output: Annotated[str, Option("--output", "-o", metavar="MODEL", help="The folder for the model.")],
    segments: Annotated[
        str | None, Option(metavar="FILE", help="A CSV with the columns from and to: the landmarks that lines join.")
    ] = None,
    matcher: Annotated[
        str, o.choice("The one that the model fits with; edges is the paper's.", "learned|edges")
    ] = "learned",
    boxes: o.Boxes = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    scratch: o.Scratch = None,
    seed: o.Seed = 0,
    overwrite: o.Overwrite = False,
    quiet: o.Quiet = False,
) -> None:
    """Learn a model of texture and pose from landmarked images."""
    from dfunnel.files.location import Location
    from dfunnel.ftsm.settings import Settings
    from dfunnel.jobs.ftsm_folder import train_folder

    request = o.request(images, output, boxes, overwrite, workers, scheduler, scratch, quiet)
    o.tell(
        train_folder(
            request, Location.of(landmarks), Location.of(segments) if segments else None, Settings(matcher, seed=seed)
        ),
        quiet,
    )


@ftsm.command()
def fit(
    model: Annotated[str, Argument(metavar="MODEL", help="What `ftsm train` wrote.")],
    images: o.Images,
    output: o.Output,
    matcher: Annotated[str | None, o.choice("Default: the model's own.", "learned|edges")] = None,
    ks: Annotated[float | None, Option(metavar="WEIGHT", help="The weight of S_feat in S. Default: 1.")] = None,
    kt: Annotated[float | None, Option(metavar="WEIGHT", help="The weight of S_text in S. Default: 1.")] = None,
    export: Annotated[
        list[str] | None, Option(metavar="pts|tps|coco", help="Write the landmarks in this format too.")
    ] = None,
    model_images: Annotated[bool, Option("--model-images", help="Write each image as the model draws it.")] = False,
    normalised_images: Annotated[
        bool, Option("--normalised-images", help="Write each image with its pose taken out.")
    ] = False,
    boxes: o.Boxes = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    scratch: o.Scratch = None,
    seed: o.Unseeded = 0,
    overwrite: o.Overwrite = False,
    no_images: o.Imageless = False,
    quiet: o.Quiet = False,
) -> None:
    """Find the landmarks, pose and texture of new images."""
    from dfunnel.files.location import Location
    from dfunnel.jobs.ftsm_folder import Extras, fit_folder

    request = o.request(images, output, boxes, overwrite, workers, scheduler, scratch, quiet)
    changes = {name: value for name, value in {"matcher": matcher, "ks": ks, "kt": kt}.items() if value is not None}
    extras = Extras(tuple(sorted({name.lower() for name in export or ()})), model_images, normalised_images)
    o.tell(
        [*fit_folder(request, Location.of(model), changes, extras), f"Report: {request.output / 'report.html'}"], quiet
    )


@app.command()
def evaluate(
    result: Annotated[str, Argument(metavar="RUN|OUT", help="The folder that congeal, funnel or ftsm fit wrote.")],
    landmarks: o.LandmarkPath,
) -> None:
    """Score a result against known landmarks, as JSON."""
    from dfunnel.files.location import Location
    from dfunnel.jobs.evaluate import evaluate_folder

    print(json.dumps(evaluate_folder(Location.of(result), Location.of(landmarks))))


@app.command()
def info(path: Annotated[str, Argument(metavar="PATH", help="A run, a funnel or a model.")]) -> None:
    """Describe a run or a model, finished or not."""
    from dfunnel.files.location import Location
    from dfunnel.jobs.info import describe

    print(*map(printable, describe(Location.of(path))), sep="\n")

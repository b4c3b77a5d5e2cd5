"""The commands."""

import json
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from dfunnel.cli import options as o
from dfunnel.settings import (
    ALL,
    DEFAULT_SAMPLE,
    DEMO_COUNT,
    EXPORTS,
    FEATURES,
    FTSM_FEATURES,
    IMAGE_FORMATS,
    INTERPOLATIONS,
    KEEPS,
    MATCHERS,
    POINT_FORMATS,
    SEED,
    SET_FORMATS,
    CongealSettings,
    ExportOptions,
    FitOptions,
    Framing,
    FtsmSettings,
    ImageOptions,
    TrainOptions,
)
from dfunnel.text import count, printable
from dfunnel.version import __version__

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
    count: Annotated[int, Option(metavar="N", help="Cartoon faces to draw.")] = DEMO_COUNT,
    seed: o.Seed = SEED,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    no_images: o.NoImages = False,
    overwrite: o.Overwrite = False,
    quiet: o.Quiet = False,
) -> None:
    """Draw a collection, align it, and fit its landmarks."""
    from dfunnel.cli.running import Command, tell_demo
    from dfunnel.jobs.demo import run_demo

    command = Command.of(output, overwrite, workers, scheduler, None, quiet)
    tell_demo(run_demo(command.destination, command.resources, count, seed, ImageOptions(not no_images)), quiet)


@app.command()
def congeal(
    images: o.Images,
    output: o.Output,
    transform: Annotated[
        str, o.choice("translation, rigid, similarity or affine. The first two keep sizes.", "FAMILY")
    ] = CongealSettings.family,
    rotation: Annotated[
        float | None,
        Option(metavar="DEGREES", help="How far an image may be turned; 180 is any angle. Default: roughly upright."),
    ] = CongealSettings.rotation,
    mirror: Annotated[
        bool, Option("--mirror", help="Images may be mirrored, as left and right wings are.")
    ] = CongealSettings.mirror,
    dense: Annotated[
        bool, Option("--dense", help="Also find a smooth warp for each image, so that their parts lie over each other.")
    ] = CongealSettings.dense,
    views: Annotated[
        int, Option(metavar="N", help="Split the collection into N views, and align each.")
    ] = CongealSettings.views,
    features: Annotated[
        str,
        o.choice(
            "auto takes sift where that works, or else dino, a network. intensity is for digits and the like.",
            "|".join(FEATURES),
        ),
    ] = CongealSettings.features,
    weights: o.Weights = None,
    clusters: Annotated[int, Option(metavar="K", help="The codebook's size.")] = CongealSettings.clusters,
    window: Annotated[
        str, o.choice("The part to align: auto, none (every pixel alike), or a box in pixels.", "auto|none|X,Y,W,H")
    ] = CongealSettings.window,
    sample: Annotated[
        str | None, o.choice(f"Learn from N images, and funnel the rest. Default: {DEFAULT_SAMPLE}.", f"N|{ALL}")
    ] = None,
    boxes: o.Boxes = None,
    category: o.Category = None,
    no_images: o.NoImages = False,
    format: o.Format = None,
    size: o.FrameSize = None,
    crop: o.Crop = None,
    fill: o.Fill = None,
    interpolation: o.Interpolation = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    scratch: o.Scratch = None,
    seed: o.Seed = SEED,
    overwrite: o.Overwrite = False,
    quiet: o.Quiet = False,
) -> None:
    """Align a collection jointly, and learn its funnel."""
    from dfunnel.cli.running import Command
    from dfunnel.jobs.congeal import CongealJob

    command = Command.of(output, overwrite, workers, scheduler, scratch, quiet, boxes, category)
    settings = CongealSettings(transform, clusters, window, features, rotation, mirror, views, seed, dense)
    framing, options = Framing(**o.framing(size, crop, fill, interpolation)), ImageOptions(not no_images, format)
    learned = int(sample) if sample and sample.isdecimal() else sample
    command.run(CongealJob(command.find(images), settings, framing, learned, options, weights))


@app.command()
def funnel(
    saved: Annotated[str, Argument(metavar="FUNNEL", help="A funnel.zarr, or the run that holds it.")],
    images: o.Images,
    output: o.Output,
    weights: o.Weights = None,
    boxes: o.Boxes = None,
    category: o.Category = None,
    no_images: o.NoImages = False,
    format: o.Format = None,
    size: o.FrameSize = None,
    crop: o.Crop = None,
    fill: o.Fill = None,
    interpolation: o.Interpolation = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    scratch: o.Scratch = None,
    seed: o.Unseeded = SEED,
    overwrite: o.Overwrite = False,
    update: o.Update = False,
    quiet: o.Quiet = False,
) -> None:
    """Align new images with a saved funnel, in the frame saved with it."""
    from dfunnel.cli.running import Command
    from dfunnel.files.location import Location
    from dfunnel.jobs.funnel import FunnelJob
    from dfunnel.store.models import load_model
    from dfunnel.store.schema import FUNNEL

    command = Command.of(output, overwrite, workers, scheduler, scratch, quiet, boxes, category, update)
    framing, options = o.framing(size, crop, fill, interpolation), ImageOptions(not no_images, format)
    loaded = load_model(Location.of(saved), FUNNEL)
    command.run(FunnelJob.with_saved(command.find(images), loaded, framing, options, weights))


@app.command()
def apply(
    run: o.Run,
    images: o.Images,
    output: o.Output,
    format: o.Format = None,
    interpolation: Annotated[
        str,
        o.choice(
            "auto takes the nearest pixel for label images, and blends others.", "|".join(("auto", *INTERPOLATIONS))
        ),
    ] = ImageOptions.interpolation,
    inverse: Annotated[
        bool, Option("--inverse", help="From one picture on mean.png, or one for each aligned image, to the originals.")
    ] = False,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    scratch: o.Scratch = None,
    overwrite: o.Overwrite = False,
    seed: o.Unseeded = SEED,
    quiet: o.Quiet = False,
) -> None:
    """Warp masks and other companions as a run warped their twins."""
    from dfunnel.cli.running import Command
    from dfunnel.files.location import Location
    from dfunnel.jobs.apply import ApplyJob

    command, options = (
        Command.of(output, overwrite, workers, scheduler, scratch, quiet),
        ImageOptions(True, format, interpolation),
    )
    command.run(ApplyJob.of(command.find(images), Location.of(run), options, inverse))


@app.command()
def points(
    run: o.Run,
    source: Annotated[
        str, Argument(metavar="POINTS", help="Landmarks, boxes or regions, in any format that dfunnel reads.")
    ],
    output: Annotated[
        str, Option("--output", "-o", metavar="FILE", help="A .csv, .tps or COCO .json file, or a folder.")
    ],
    format: Annotated[str | None, o.choice("Default: by the output's name.", "|".join(POINT_FORMATS))] = None,
    category: o.Category = None,
    inverse: Annotated[
        bool, Option("--inverse", help="From the aligned frame, or mean.png, back to the originals.")
    ] = False,
    overwrite: o.Overwrite = False,
    quiet: o.Quiet = False,
) -> None:
    """Carry annotations into the aligned frame, or back."""
    from dfunnel.files.location import Location
    from dfunnel.jobs.points import carry_points

    target = Location.of(output)
    carried = carry_points(Location.of(run), Location.of(source), target, inverse, overwrite, format, category)
    notes = [f"Note: {note}." for note in carried.notes]
    o.tell([f"Wrote {count(carried.written, 'annotation')} to {target}.", *notes], quiet)


@app.command()
def export(
    source: Annotated[str, Argument(metavar="RUN|FIT", help="The folder that congeal, funnel or ftsm fit wrote.")],
    images: o.Images,
    output: o.Output,
    companions: Annotated[
        list[str] | None, Option("--with", metavar="NAME=IMAGES", help="Companions, such as masks. May be repeated.")
    ] = None,
    landmarks: Annotated[
        list[str] | None, Option(metavar="PATH", help="Annotations to carry along. Default: a fit's own landmarks.")
    ] = None,
    category: o.Category = None,
    keep: Annotated[str, o.choice("all takes the poor rows too.", "|".join(KEEPS))] = ExportOptions.keep,
    format: Annotated[
        str, o.choice("Folders, WebDataset shards, or one group for xarray.", "|".join(SET_FORMATS))
    ] = ExportOptions.format,
    image_format: Annotated[
        str | None, o.choice("Default: the run's, or else each input's own.", "|".join(IMAGE_FORMATS))
    ] = None,
    frame: Annotated[
        str | None,
        Option(
            metavar="FILE", help="Where things go: a CSV of x,y,to_x,to_y on mean.png, or name,to_x,to_y for a fit."
        ),
    ] = None,
    size: Annotated[str | None, Option(metavar="WxH", help="Default: the run's, or 256x256 for a fit.")] = None,
    crop: o.Crop = None,
    fill: o.Fill = None,
    interpolation: o.Interpolation = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    scratch: o.Scratch = None,
    seed: o.Unseeded = SEED,
    overwrite: o.Overwrite = False,
    quiet: o.Quiet = False,
) -> None:
    """Make a training set from a run or a fit, without aligning again."""
    from dfunnel.cli.running import Command
    from dfunnel.jobs.export import ExportJob

    command, options = (
        Command.of(output, overwrite, workers, scheduler, scratch, quiet),
        ExportOptions(keep, format, image_format),
    )
    pairs, framing = [each.partition("=")[::2] for each in companions or ()], o.framing(size, crop, fill, interpolation)
    command.run(
        ExportJob.of(
            source, images, pairs, framing, options, frame, landmarks or (), category, command.destination.folder
        )
    )


@ftsm.command()
def train(
    images: o.Images,
    landmarks: o.LandmarkPaths,
    output: Annotated[str, Option("--output", "-o", metavar="MODEL", help="The folder for the model.")],
    segments: Annotated[
        str | None, Option(metavar="FILE", help="A CSV with the columns from and to: the landmarks that lines join.")
    ] = None,
    matcher: Annotated[
        str, o.choice("The one that the model fits with; edges is the paper's.", "|".join(MATCHERS))
    ] = FtsmSettings.matcher,
    features: Annotated[
        str, o.choice("auto takes sift where that does well, or else dino, a network.", "|".join(FTSM_FEATURES))
    ] = TrainOptions.features,
    weights: o.Weights = None,
    boxes: o.Boxes = None,
    category: o.Category = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    scratch: o.Scratch = None,
    seed: o.Seed = SEED,
    overwrite: o.Overwrite = False,
    quiet: o.Quiet = False,
) -> None:
    """Learn landmarks from one example or more, and measure the error."""
    from dfunnel.annotations.examples import Examples
    from dfunnel.cli.running import Command
    from dfunnel.files.location import Location
    from dfunnel.jobs.train import TrainJob

    command, settings = (
        Command.of(output, overwrite, workers, scheduler, scratch, quiet, boxes, category),
        FtsmSettings(matcher, seed=seed),
    )
    listing, files, joins = (
        command.find(images),
        [*map(Location.of, landmarks)],
        Location.of(segments) if segments else None,
    )
    examples = Examples.read(listing.images, files, joins, category)
    command.run(
        TrainJob.of(listing, examples, settings, TrainOptions(features, weights), *files, *filter(None, [joins]))
    )


@ftsm.command()
def fit(
    model: Annotated[str, Argument(metavar="MODEL", help="What `ftsm train` wrote.")],
    images: o.Images,
    output: o.Output,
    landmarks: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="Known points, IDs and scales, which stay as they are. May be repeated."),
    ] = None,
    matcher: Annotated[str | None, o.choice("Default: the model's own.", "|".join(MATCHERS))] = None,
    ks: Annotated[
        float | None, Option(metavar="WEIGHT", help="The weight of S_feat in S. Default: the model's own.")
    ] = None,
    kt: Annotated[
        float | None, Option(metavar="WEIGHT", help="The weight of S_text in S. Default: the model's own.")
    ] = None,
    export: Annotated[
        list[str] | None, Option(metavar="|".join(EXPORTS), help="Write the landmarks in this format too.")
    ] = None,
    model_images: Annotated[bool, Option("--model-images", help="Write each image as the model draws it.")] = False,
    normalised_images: Annotated[
        bool, Option("--normalised-images", help="Write each image with its pose taken out.")
    ] = False,
    weights: o.Weights = None,
    boxes: o.Boxes = None,
    category: o.Category = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    scratch: o.Scratch = None,
    seed: o.Unseeded = SEED,
    overwrite: o.Overwrite = False,
    update: o.Update = False,
    no_images: o.Imageless = False,
    quiet: o.Quiet = False,
) -> None:
    """Find the landmarks, pose and texture of new images."""
    from dfunnel.annotations.given import Given
    from dfunnel.cli.running import Command
    from dfunnel.files.location import Location
    from dfunnel.jobs.fit import FitJob
    from dfunnel.store.models import load_model
    from dfunnel.store.schema import LANDMARK_MODEL

    command = Command.of(output, overwrite, workers, scheduler, scratch, quiet, boxes, category, update)
    changes = {name: value for name, value in {"matcher": matcher, "ks": ks, "kt": kt}.items() if value is not None}
    options = FitOptions(tuple(sorted({name.lower() for name in export or ()})), model_images, normalised_images)
    loaded = load_model(Location.of(model), LANDMARK_MODEL)
    listing, files = command.find(images), [*map(Location.of, landmarks or ())]
    given = Given.read(listing.images, files, loaded.model.names, category) if files else None
    command.run(FitJob.with_saved(listing, loaded, changes, options, given, weights))


@app.command()
def evaluate(
    result: Annotated[str, Argument(metavar="RUN|OUT", help="The folder that congeal, funnel or ftsm fit wrote.")],
    landmarks: o.LandmarkPaths,
    category: o.Category = None,
) -> None:
    """Score a result against known landmarks, as JSON."""
    from dfunnel.files.location import Location
    from dfunnel.jobs.evaluate import LEFT_OUT, evaluate

    scores = evaluate(Location.of(result), [*map(Location.of, landmarks)], category)
    if left_out := int(scores.get("left_out", 0)):
        o.tell([f"Left out {count(left_out, 'image')} that {LEFT_OUT}."], quiet=False)
    print(json.dumps(scores))


@app.command()
def review(
    folder: Annotated[
        str, Argument(metavar="RUN|FIT|MODEL", help="What a job wrote; or a new folder, to mark the first examples.")
    ],
    images: o.Images,
    boxes: o.Boxes = None,
    category: o.Category = None,
    port: Annotated[int, Option(metavar="N", help="On 127.0.0.1. Default: any free one.", show_default=False)] = 0,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the page's address.")] = False,
    quiet: o.Quiet = False,
) -> None:
    """Look through results in a browser, and correct or mark landmarks."""
    from dfunnel.cli.reviewing import run_review
    from dfunnel.review.review import Arguments

    run_review(Arguments(folder, images, boxes, category), port, not no_browser, quiet)


@app.command()
def info(path: Annotated[str, Argument(metavar="PATH", help="A run, a funnel or a model.")]) -> None:
    """Describe a run or a model, finished or not."""
    from dfunnel.cli.describing import describe
    from dfunnel.files.location import Location
    from dfunnel.jobs.info import info

    print(*map(printable, describe(info(Location.of(path)))), sep="\n")

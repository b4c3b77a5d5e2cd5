"""Run a job for a command, and say how it went."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dfunnel.annotations.boxes import find_boxed_images
from dfunnel.cli.options import tell
from dfunnel.errors import require
from dfunnel.files.location import Location
from dfunnel.images.listing import Listing
from dfunnel.pages.summary import sentences
from dfunnel.pipeline.job import Destination, Job, Outcome, run_command, where_to_look
from dfunnel.runtime.cluster import Resources
from dfunnel.store.manifest import top_of
from dfunnel.text import count, printable

if TYPE_CHECKING:
    from dfunnel.jobs.demo import Demo


@dataclass(frozen=True)
class Command:
    """The options that every job has."""

    destination: Destination
    resources: Resources
    category: str | None  # of the boxes and landmarks to take

    @classmethod
    def of(
        cls,
        output: str,
        overwrite: bool,
        workers: int | None,
        scheduler: str | None,
        scratch: str | None,
        quiet: bool,
        boxes: str | None = None,
        category: str | None = None,
        update: bool = False,
    ) -> Command:
        destination = Destination(Location.of(output), overwrite, Location.of(boxes) if boxes else None, update)
        return cls(
            destination, Resources(workers, scheduler, Location.of(scratch) if scratch else None, quiet), category
        )

    def find(self, images: str) -> Listing:
        folder = self.destination.folder
        require(
            Location.of(images).real_path != folder.real_path,
            "the output folder cannot be the images' own; name a new one",
        )
        return find_boxed_images(images, self.destination.boxes, self.category, [folder])

    def run(self, job: Job[Any, Any]) -> None:
        folder = self.destination.folder
        lines = _lines(folder, run_command(job, self.destination, self.resources))
        tell(lines + where_to_look(folder), self.resources.quiet)


def tell_demo(demo: Demo, quiet: bool) -> None:
    lines = [line for folder, outcome in demo.outcomes.items() for line in _lines(folder, outcome)]
    scores = (
        f"congealing left {demo.excess:.1f} % of the eye gap, and landmarks are off by {demo.error:.1f} % of a face"
    )
    tell([*lines, f"Against the truth: {scores}."], quiet)
    print(*(printable(str(report)) for report in demo.reports), sep="\n")


def _lines(folder: Location, outcome: Outcome) -> list[str]:
    if outcome.restored is None:
        return sentences(outcome.summary) + ([str(outcome.changes)] if outcome.changes else [])
    tops = Counter(map(top_of, outcome.restored))
    made = [top if top in outcome.restored else f"{count(files, 'file')} in {top}" for top, files in tops.items()]
    lines = [f"{folder} already holds this job, finished.", *sentences(outcome.summary)]
    return lines + [f"Made again what was missing: {', '.join(made)}."] * bool(made)

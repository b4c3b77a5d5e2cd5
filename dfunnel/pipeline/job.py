"""Every job is four steps: check, learn, apply, publish. The estimators run the first three."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from dfunnel.errors import Failure, Refusal
from dfunnel.files.archive import Archived
from dfunnel.files.location import Location
from dfunnel.files.snapshot import digest_of_names
from dfunnel.images.listing import Listing
from dfunnel.pages.live import Ending
from dfunnel.pipeline import costs
from dfunnel.pipeline.monitor import monitored
from dfunnel.pipeline.plan import Plan
from dfunnel.pipeline.reports import REPORT
from dfunnel.pipeline.session import Session, command_session
from dfunnel.pipeline.update import CACHE, Changes, Updatable, plan_update, stage_cache
from dfunnel.results import Results, Summary
from dfunnel.rows import put
from dfunnel.runtime.cluster import Resources, connect
from dfunnel.runtime.progress import Forecast
from dfunnel.store.output import Output, open_output
from dfunnel.store.record import Record

MAX_REDOS = 3  # of the images that change while a job runs: more, and something is rewriting them all the time


@dataclass(frozen=True)
class Job[Model, R: Results](ABC):
    listing: Listing

    @property
    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """The command, and all that its result depends on besides the images."""

    @property
    def inputs(self) -> list[Location]:
        """What it reads besides the images."""
        return []

    @property
    def forecast(self) -> Forecast:
        """What its progress is measured against. By default, the job is one quick pass, in `apply`."""
        return Forecast(applying=costs.FUNNEL * len(self.listing.images))

    @property
    def updatable(self) -> Updatable | None:
        return None

    @abstractmethod
    def check(self, session: Session) -> Plan:
        """Refuse what cannot work, before anything is computed or deleted."""

    @abstractmethod
    def learn(self, session: Session) -> Model:
        """Whatever takes the whole collection; or a saved model."""

    @abstractmethod
    def apply(self, session: Session, model: Model, plan: Plan) -> R:
        """A result for each of the plan's rows, each of which depends only on its own image."""

    @abstractmethod
    def publish(self, session: Session, model: Model, plan: Plan, results: R) -> Summary:
        """Stage the files that tell of the whole collection."""


@dataclass(frozen=True)
class Computed[Model, R: Results]:
    model: Model
    plan: Plan
    results: R
    listing: Listing  # with the files as they were when they were last read
    changes: Changes | None = None  # in an update


def with_contents(places: Iterable[Location]) -> list[Location]:
    """Each, and its files if it is a folder."""
    return [each for place in places for each in (place, *(place / name for name in place.files()))]


def compute[Model, R: Results](job: Job[Model, R], session: Session) -> Computed[Model, R]:
    session.engine.progress.start(job.forecast)
    plan = rest = job.check(session)
    changes = None
    if session.has_output and session.output.is_update and job.updatable:
        rest, changes = plan_update(session, job.updatable, job.listing, plan)
    session.begin()
    model = job.learn(session)
    session.engine.progress.end_learning()
    results = job.apply(session, model, plan) if rest.known is None else _apply_to_rest(job, session, model, rest)

    listing = job.listing
    for _ in range(MAX_REDOS + 1):
        listing, changed = listing.retaken()
        if not len(changed):
            return Computed(model, plan, results, listing, changes)
        if session.is_restoring or isinstance(listing.images.origin, Archived):  # whose members may have moved
            break
        results = put(results, changed, job.apply(session, model, replace(plan[changed], afresh=True)))
    raise Failure(f"{listing.images.keys[changed[0]]} is being changed while the job runs")


def _apply_to_rest[Model, R: Results](job: Job[Model, R], session: Session, model: Model, plan: Plan) -> R:
    """Rows that are known have their files. An array is written whole, since its rows move."""
    known = cast(R, plan.known)
    is_new = known.status == ""
    plan = replace(plan, names=None if plan.names is None else np.where(is_new, plan.names, ""))
    if plan.bands is not None or plan.writes_warps:
        return job.apply(session, model, plan)
    rows = np.flatnonzero(is_new)
    return put(known, rows, job.apply(session, model, plan[rows])) if len(rows) else known


@dataclass(frozen=True)
class Destination:
    """Where a command writes."""

    folder: Location
    overwrite: bool = False
    boxes: Location | None = None  # the file that the images' boxes came from
    update: bool = False


@dataclass(frozen=True)
class Outcome:
    summary: Summary
    restored: list[str] | None = None  # if the folder held this job already: what it lacked, which was made again
    changes: Changes | None = None


def run_command(job: Job[Any, Any], destination: Destination, resources: Resources) -> Outcome:
    """Run a job into a folder. If that holds it already, go on from where it stopped, or make only what is missing."""
    with (
        connect(resources, job.forecast.work) as connection,  # first, so that a wrong address costs nothing
        monitored(resources.quiet) as monitor,
        open_output(
            destination.folder, _record(job), destination.overwrite, _inputs(job, destination), destination.update
        ) as output,
    ):
        finished = output.previous if output.is_finished else None
        if finished and not output.manifest.missing:
            output.close_scratch()
            return Outcome(finished.summary, [])
        with command_session(connection, resources, job.listing, output, monitor) as session:
            done = compute(job, session)
            _require_whole(done.plan, done.results, output)
            output.record.summary = job.publish(session, done.model, done.plan, done.results)
        if job.updatable and done.plan.saved is None and not output.keeps(CACHE):
            stage_cache(output, job.updatable, done.listing, done.plan, done.results)
        output.record = _with_files(output.record, done.listing)
        if finished and done.plan.saved is None:
            output.require_agreement(destination.overwrite)
        made = output.publish()
        outcome = Outcome(finished.summary, made) if finished else Outcome(output.record.summary, changes=done.changes)
        monitor.ending = Ending.finished(outcome.summary, where_to_look(destination.folder))
    return outcome


def where_to_look(folder: Location) -> list[str]:
    """The line that follows a summary, if the job has a report."""
    return [f"Report: {folder / REPORT}"] * (folder / REPORT).exists()


def _require_whole(plan: Plan, results: Results, output: Output) -> None:
    if plan.saved is not None and (lost := plan.saved.readable & ~results.readable).any():
        row = lost.argmax()
        raise Refusal(f"{plan.images.keys[row]} has a result, but can no longer be read: {results.reason[row]}")
    names = () if plan.names is None else plan.names[results.readable]
    output.expect(f"{folder}/{name}" for folder in plan.folders for name in names if name)


def _record(job: Job[Any, Any]) -> Record:
    images = job.listing.images
    identity = job.identity | {"images": len(images), "files_digest": "", "boxes_digest": job.listing.boxes_digest}
    identity |= {"members_digest": digest_of_names(images.names)} if isinstance(images.origin, Archived) else {}
    return _with_files(Record(json.loads(json.dumps(identity)), folders=images.folders), job.listing)


def _with_files(record: Record, listing: Listing) -> Record:
    if (files := listing.files) is None:
        return record
    job = record.job | {"files_digest": files.digest}
    return replace(record, job=job, sample_digest=files.sample_digest(), change_digest=files.change_digest)


def _inputs(job: Job[Any, Any], destination: Destination) -> Iterator[Location]:
    yield from (each for each in (job.listing.source, destination.boxes, *job.inputs) if each)
    if files := job.listing.files:
        yield from (files.root / name for name in files.names)

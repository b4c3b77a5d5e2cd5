"""The `info` command: describe a run or a model, finished or not."""

from dataclasses import asdict

from dfunnel.congeal.model import Model as FunnelModel
from dfunnel.files.location import Location
from dfunnel.ftsm.model import Model as LandmarkModel
from dfunnel.store.models import FUNNEL, VERSION, find_model, load_model
from dfunnel.store.run import LEASE, Record
from dfunnel.text import count


def describe(location: Location) -> list[str]:
    record = Record.read(location) if location.is_folder() else None
    if record is None:
        return _model(location)
    state = "finished" if record.finished else "unfinished; run its command again to resume it"
    if not record.finished and (location / LEASE).exists():
        state = "unfinished: running now, or killed; in that case, run its command again to resume it"
    settings = {key: value for key, value in record.job.items() if key != "command" and not key.endswith("_digest")}
    lines = [f"A run of `dfunnel {record.job['command']}`, {state}.", *_listed(settings), *record.summary]
    if record.finished and record.job["command"] in ("congeal", "ftsm train"):
        lines += _model(location)[:1]
    return lines


def _model(location: Location) -> list[str]:
    location, kind = find_model(location)
    if kind == FUNNEL:
        saved = load_model(location, kind, FunnelModel)[0]
        fields = sum(len(stage.fields) for view in saved.funnel.views for stage in view.stages)
        holds = f"{count(len(saved.funnel.views), 'view')} and {count(fields, 'field')}"
        size = " × ".join(map(str, saved.canvas.size))
        title = f"A funnel of {holds}, learned from {count(saved.images, 'image')}; it aligns to {size} pixels."
        return [title, *_listed({"format version": VERSION} | asdict(saved.settings) | asdict(saved.framing))]
    model = load_model(location, kind, LandmarkModel)[0]
    holds = f"{len(model.pose.spreads)} pose and {len(model.texture.spreads)} texture components"
    title = f"A model of {len(model.names)} landmarks with {holds}, learned from {model.examples:,} examples."
    return [title, *_listed({"format version": VERSION, "landmarks": ", ".join(model.names)} | asdict(model.settings))]


def _listed(values: dict[str, object]) -> list[str]:
    return [f"  {key}: {value}" for key, value in values.items() if value is not None]

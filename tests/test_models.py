"""Saved funnels and models."""

import json
import shutil

import pytest
import zarr
from helpers import dfunnel, refusal

from dfunnel import Refusal, load


@pytest.fixture
def saved(run, tmp_path):
    return shutil.copytree(run / "funnel.zarr", tmp_path / "funnel.zarr")


def edit(saved, change):
    document = json.loads((saved / "zarr.json").read_text())
    change(document["attributes"])
    (saved / "zarr.json").write_text(json.dumps(document))


def chunk(saved):
    return max((path for path in saved.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)


DAMAGE = {
    "newer": lambda saved: edit(saved, lambda attributes: attributes.update(format_version=99)),
    "incomplete: the array": lambda saved: chunk(saved).unlink(),
    "incomplete: zarr.json": lambda saved: (saved / "zarr.json").unlink(),
    "incomplete: saving": lambda saved: edit(saved, lambda attributes: attributes.pop("checksums")),
    "damaged: the array": lambda saved: chunk(saved).write_bytes(chunk(saved).read_bytes()[:-9] + bytes(9)),
    "damaged: its description": lambda saved: edit(saved, lambda attributes: attributes["contents"].update(images=1)),
    "damaged: its zarr.json": lambda saved: (saved / "zarr.json").write_text("{"),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_funnel_is_refused_and_says_how(saved, folder, tmp_path, message):
    DAMAGE[message](saved)
    assert message in refusal("funnel", saved, folder, "-o", tmp_path / "out")


def test_saving_replaces_only_a_model(saved, folder):
    load(saved).set_params(fill="white").save(saved)
    assert load(saved).fill == "white"
    with pytest.raises(Refusal, match="not a dfunnel model"):
        load(saved).save(folder)


def test_info(run, model):
    assert "finished" in dfunnel("info", run).out
    assert "64 images" in dfunnel("info", run / "funnel.zarr").out
    assert zarr.open_group(model, mode="r").attrs["format_version"] == 2
    assert "15 landmarks" in dfunnel("info", model).out

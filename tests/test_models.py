"""Saved funnels and models."""

import json
import shutil

import pytest
import zarr
from helpers import dfunnel, refusal

from dfunnel import Congealer, Refusal, load
from dfunnel.store import schema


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
    assert ", finished." in dfunnel("info", run).out
    assert "64 images" in dfunnel("info", run / "funnel.zarr").out
    assert zarr.open_group(model, mode="r").attrs["format_version"] == 2
    assert "15 landmarks" in dfunnel("info", model).out


def test_fields_are_stored_by_their_clusters_alone(folder, tmp_path):
    Congealer(clusters=5).fit(folder / "00*").save(tmp_path / "funnel.zarr")
    arrays = zarr.open_group(tmp_path / "funnel.zarr", mode="r").arrays()
    assert {array.shape[-1] for name, array in arrays if ".field" in name} == {5}


def test_a_file_made_with_other_constants_is_refused(saved, monkeypatch):
    monkeypatch.setitem(schema.FUNNEL.constants, "codebook.sharpness", 8)
    assert "codebook.sharpness = 12" in refusal("info", saved)


@pytest.mark.parametrize(
    "name", ["run/dfunnel.json", "run/funnel.zarr/zarr.json", "a.json", "a.ljson", "in.zarr/zarr.json"]
)
def test_deeply_nested_json_is_refused(run, tmp_path, name):
    run, path = shutil.copytree(run, tmp_path / "run"), tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("[" * 100_000 + "]" * 100_000)
    if name.startswith("a."):
        assert "nested too deeply" in refusal("evaluate", run, "--landmarks", path)
    elif name.startswith("in."):
        assert "is damaged" in refusal("congeal", path.parent, "-o", tmp_path / "out")
    else:
        assert "is damaged" in refusal("info", path.parent)

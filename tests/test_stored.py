"""What each release stored still opens, and gives what it gave then."""

import json

import numpy as np
import pytest
import stored_cases as cases
from helpers import ROOT, dfunnel, faces

from dfunnel import load
from dfunnel.geometry.matrices import move

STORED = ROOT / "tests/stored/1"
RESULTS = json.loads((STORED / "results.json").read_text())


def check(found, expected):
    """Rounding on another CPU may end one image's search a step sooner. A changed constant moves them all."""
    assert found.keys() == expected.keys()
    for name, values in found.items():
        errors = np.abs(values - np.array(expected[name])).reshape(len(values), -1).max(axis=1)
        usual, most = (0.01, 0.3) if name == "points" else (0.001, 0.03)
        assert np.quantile(errors, 0.75) < usual and errors.max() < most, (name, errors)


@pytest.mark.parametrize("name", cases.FUNNELS)
def test_funnels(name):
    parameters, change = cases.FUNNELS[name]
    congealer = load(STORED / f"{name}.zarr")
    assert all(getattr(congealer, key) == value for key, value in parameters.items() if key != "window")
    check(cases.funnelled(congealer, change), RESULTS[name])


@pytest.mark.parametrize("name", ["model", "few-points"])
@pytest.mark.parametrize("matcher", ["learned", "edges"])
def test_models(name, matcher):
    check(cases.fitted(load(STORED / f"{name}.zarr"), matcher), RESULTS[f"{name} {matcher}"])


def test_the_default_funnel():
    drawn = faces(4, 900)
    found = load(STORED / "funnel.zarr").align([face.image for face in drawn]).matrices
    expected = json.loads((STORED / "expected.json").read_text())["aligned"]
    check({"points": move(found, np.array([face.landmarks for face in drawn]))}, {"points": expected})


@pytest.mark.parametrize("name", cases.RUNS)
def test_runs_are_scored_as_they_were(name, tmp_path):
    cases.write_run_inputs(tmp_path)
    scores = json.loads(dfunnel("evaluate", STORED / "runs" / name, "--landmarks", tmp_path / "truth.csv").out)
    assert scores == pytest.approx(RESULTS[f"run {name}"], abs=0.002)

"""The estimators."""

import pickle
import subprocess
import sys
import threading

import cv2
import dask.array as da
import helpers
import numpy as np
import pytest
import zarr
from helpers import matrices
from PIL import Image
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import dfunnel
from dfunnel.congeal.funnel import Funnel
from dfunnel.pipeline.resampler import Resampler


@pytest.fixture
def stack(drawn):
    return np.array([face.image for face in drawn])


@pytest.mark.parametrize("kind", ["folder", "paths", "arrays", "numpy", "dask", "zarr"])
def test_every_kind_of_input_gives_the_commands_result(kind, folder, stack, run):
    images = {
        "folder": folder,
        "paths": sorted(folder.iterdir()),
        "arrays": iter(stack),
        "numpy": stack,
        "dask": da.from_array(stack, chunks=(7, 80, 160, 3)),
        "zarr": zarr.create_array({}, data=stack, chunks=(5, 160, 160, 3)),
    }[kind]
    np.testing.assert_allclose(dfunnel.Congealer().fit(images).alignment_.matrices, matrices(run), atol=1e-6)


def test_transform_gives_the_commands_pixels_and_is_lazy_where_the_input_is(run, folder, stack):
    congealer, expected = dfunnel.load(run / "funnel.zarr"), np.asarray(Image.open(run / "aligned/005.png"))
    np.testing.assert_array_equal(congealer.transform(stack)[5], expected)
    np.testing.assert_array_equal(congealer.transform([folder / "009.png", folder / "005.png"])[1], expected)
    for lazy in (
        da.from_array(stack, chunks=(4, 80, 160, 3)),
        zarr.create_array({}, data=stack, chunks=(4, 160, 160, 3)),
    ):
        aligned = congealer.transform(lazy)
        assert isinstance(aligned, da.Array)
        np.testing.assert_array_equal(aligned[5], expected)


def test_one_image_starts_no_cluster(run, model, stack, monkeypatch):
    monkeypatch.setattr("dfunnel.pipeline.session.connect", None)
    np.testing.assert_allclose(dfunnel.load(run).align(stack[3:4]).matrices[0], matrices(run)[3], atol=1e-6)
    assert dfunnel.load(model).predict([stack[3]]).shape == (1, 15, 2)


def test_scikit_learn_conventions(stack, model, tmp_path):
    congealer = dfunnel.Congealer(family="rigid", size=(40, 40), seed=3)
    assert clone(congealer).get_params() == congealer.get_params()
    with pytest.raises(NotFittedError):
        congealer.align(stack)
    pipeline = make_pipeline(congealer, FunctionTransformer(lambda x: x.reshape(len(x), -1)), PCA(2))
    assert pipeline.fit_transform(stack[:12]).shape == (12, 2) and pipeline.transform(stack[12:15]).shape == (3, 2)
    congealer.save(tmp_path / "funnel.zarr")
    for copy in (pickle.loads(pickle.dumps(congealer)), dfunnel.load(tmp_path / "funnel.zarr")):
        assert copy.get_params() == congealer.get_params()
        np.testing.assert_array_equal(copy.transform(stack[:2]), congealer.transform(stack[:2]))
    fitter = dfunnel.load(model)
    np.testing.assert_array_equal(fitter.predict(stack[:2]), pickle.loads(pickle.dumps(fitter)).predict(stack[:2]))
    assert not hasattr(clone(fitter), "model_")


def test_results_display_as_pictures(run, model, stack):
    for estimator in (dfunnel.load(run), dfunnel.load(model)):
        assert "data:image" in estimator._repr_mimebundle_()["text/html"]
        assert "<svg" in estimator.align(stack[:3])._repr_html_()
    assert "text/html" in dfunnel.FTSM()._repr_mimebundle_()


def test_mistakes(stack):
    with pytest.raises(ValueError, match="put a single image in a list"):
        dfunnel.Congealer().fit(stack[0])
    with pytest.raises(ValueError, match=r"\(64, landmarks, 2\)"):
        dfunnel.FTSM().fit(stack, np.zeros((3, 5, 2)))
    with pytest.raises(ValueError, match="no images"):
        dfunnel.Congealer().fit([])


def test_a_plain_script_needs_no_guard_and_leaves_nothing_running(folder, tmp_path):
    (tmp_path / "script.py").write_text(
        f"import cv2, dfunnel, psutil\nthreads = cv2.getNumThreads()\ndfunnel.Congealer().fit({str(folder)!r})\n"
        "me = psutil.Process()\nprint(me.children(), me.net_connections(), cv2.getNumThreads() == threads)"
    )
    (tmp_path / "temp").mkdir()
    ended = subprocess.run(
        [sys.executable, tmp_path / "script.py"], capture_output=True, text=True, env={"TMPDIR": str(tmp_path / "temp")}
    )
    assert (ended.stdout.strip(), ended.stderr) == ("[] [] True", "")
    assert not list((tmp_path / "temp").glob("dfunnel-*"))


@pytest.mark.parametrize("lazy", [False, True])
def test_fit_transform_gives_the_pixels_of_the_fit_and_aligns_nothing_again(stack, monkeypatch, lazy):
    monkeypatch.setattr(Funnel, "align", None)
    congealer = dfunnel.Congealer()
    aligned = congealer.fit_transform(da.from_array(stack[:9], chunks=(4, -1, -1, -1)) if lazy else stack[:9])
    expected = [cv2.warpAffine(*each, (160, 160)) for each in zip(stack, congealer.alignment_.matrices, strict=False)]
    np.testing.assert_array_equal(aligned, expected)


@pytest.mark.parametrize("workers", [1, 3])
def test_transform_uses_the_workers_that_it_is_given(run, stack, monkeypatch, workers):
    seen, fill, together = set(), Resampler.fill_array, threading.Barrier(workers, timeout=60)

    def note(*arguments):
        together.wait()
        seen.add((threading.get_ident(), cv2.getNumThreads()))
        return fill(*arguments)

    monkeypatch.setattr(Resampler, "fill_array", note)
    dfunnel.load(run).set_params(workers=workers).transform(np.tile(stack[:, ::4, ::4], (6, 1, 1, 1)))
    assert [threads for _, threads in seen] == [1] * workers


def test_the_estimators_defaults_are_the_commands(few, tmp_path):
    helpers.dfunnel("congeal", few, "-o", tmp_path / "run", "--no-images")
    assert dfunnel.load(tmp_path / "run").get_params() == dfunnel.Congealer().get_params()

"""Save small funnels, models and runs of cartoon faces in a folder, with what they give, for later releases to open.

Usage: store_examples.py tests/stored/VERSION. Run it with the release that introduces that format version. What the
folder already holds is kept.
"""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from dfunnel import FTSM, Congealer, cartoons, load

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
import stored_cases as cases


def command(line: str) -> str:
    return subprocess.check_output([sys.executable, "-m", "dfunnel", *line.split()], text=True)


def main(folder: Path) -> None:
    expected = {}
    for name, (parameters, change) in cases.FUNNELS.items():
        if not (path := folder / f"{name}.zarr").exists():
            Congealer(**parameters).fit(cases.faces(0, 60, change)).save(path)
        expected[name] = cases.funnelled(load(path), change)

    faces = [cartoons.draw(index) for index in range(12)]
    for name, landmarks, matcher in (("model", 10, "learned"), ("few-points", 4, "edges")):
        if not (path := folder / f"{name}.zarr").exists():
            points = [face.landmarks[:landmarks] for face in faces]
            FTSM(matcher=matcher).fit([face.image for face in faces], points).save(path)
        expected |= {f"{name} {matcher}": cases.fitted(load(path), matcher) for matcher in ("learned", "edges")}

    with tempfile.TemporaryDirectory() as temporary, contextlib.chdir(temporary):
        shutil.copytree(folder, ".", dirs_exist_ok=True)
        cases.write_run_inputs(Path())
        for name, line in cases.RUNS.items():
            if not (run := folder / "runs" / name).exists():
                command(f"{line} -o {name} --quiet")
                shutil.copytree(name, run, ignore=shutil.ignore_patterns("report.html"))  # it is large
            expected[f"run {name}"] = json.loads(command(f"evaluate {run} --landmarks truth.csv"))

    rounded = {
        name: {key: np.round(np.array(value, float), 4).tolist() for key, value in values.items()}
        for name, values in expected.items()
    }
    (folder / "results.json").write_text(json.dumps(rounded))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve()) if len(sys.argv) == 2 else sys.exit(__doc__)

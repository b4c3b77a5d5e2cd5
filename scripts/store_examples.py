"""Save a small funnel and model of cartoon faces in tests/stored/VERSION, for later releases to open, and draw the
README's picture."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from dfunnel import FTSM, Congealer, cartoons
from dfunnel.geometry import move
from dfunnel.store.models import VERSION

ROOT = Path(__file__).parent.parent
faces = [cartoons.draw(index) for index in range(200)]
images = np.array([face.image for face in faces])

if not (folder := ROOT / f"tests/stored/{VERSION}").exists():
    new = [cartoons.draw(index) for index in range(900, 904)]
    congealer = Congealer(clusters=8).fit(images[:60])
    fitter = FTSM().fit(images[:12], [face.landmarks[:10] for face in faces[:12]])
    congealer.save(folder / "funnel.zarr")
    fitter.save(folder / "model.zarr")
    aligned = move(congealer.align([face.image for face in new]).matrices, np.array([face.landmarks for face in new]))
    expected = {"aligned": aligned, "landmarks": fitter.predict([face.image for face in new])}
    (folder / "expected.json").write_text(
        json.dumps({name: value.round(3).tolist() for name, value in expected.items()})
    )

gap = np.full((160, 16, 3), 255, np.uint8)
rows = [
    np.hstack([*stack[:5], gap, stack.mean(axis=0).astype(np.uint8)])
    for stack in (images, Congealer(fill="edge").fit_transform(images))
]
Image.fromarray(np.vstack(rows)).save(ROOT / "docs/demo.jpg", quality=88)

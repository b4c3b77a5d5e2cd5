"""Draw the README's picture."""

from pathlib import Path

import numpy as np
from PIL import Image

from dfunnel import Congealer, cartoons

images = np.array([cartoons.draw(index).image for index in range(200)])
gap = np.full((160, 16, 3), 255, np.uint8)
rows = [
    np.hstack([*stack[:5], gap, stack.mean(axis=0).astype(np.uint8)])
    for stack in (images, Congealer(fill="edge").fit_transform(images))
]
Image.fromarray(np.vstack(rows)).save(Path(__file__).parent.parent / "docs/demo.jpg", quality=88)

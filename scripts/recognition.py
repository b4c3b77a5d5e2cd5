"""The congealing paper's recognition experiment: learn a funnel on 300 faces, funnel the pairs, and plot ROC curves.

Usage: recognition.py PLOT.png. The matcher is fixed and untrained: it correlates histograms of oriented gradients.
"""

import csv
import sys

import matplotlib.pyplot as plt
import numpy as np
from measuring import DATA, FACES
from sklearn.metrics import RocCurveDisplay

from dfunnel import Congealer
from dfunnel.features.histograms import cell_histograms
from dfunnel.images.listing import find_images

MIDDLE = np.s_[76:180, 83:167]  # of a 250 × 250 frame: brows to chin


def signatures(images: np.ndarray) -> np.ndarray:
    cells = np.array([cell_histograms(image[MIDDLE].mean(axis=2).astype(np.uint8))[:, ::2, ::2] for image in images])
    flat = np.sqrt(cells / (cells.sum(axis=1, keepdims=True) + 16)).reshape(len(images), -1)
    flat -= flat.mean(axis=0)
    return flat / np.linalg.norm(flat, axis=1, keepdims=True)


def main(plot: str) -> None:
    congealer = Congealer().fit(sorted(FACES.iterdir())[:300])
    collection = find_images(DATA / "pairs/images").images
    pairs = list(csv.DictReader((DATA / "pairs/pairs.csv").read_text().splitlines()))
    first, second = ([collection.names.index(pair[side]) for pair in pairs] for side in "ab")
    as_found = np.array([original.raster().pixels for original in collection.originals()])
    axes = plt.figure(figsize=(5, 5), layout="tight").gca()
    for name, images in (("unaligned", as_found), ("funnelled", congealer.transform(as_found))):
        found = signatures(images)
        likeness = (found[first] * found[second]).sum(axis=1)
        curve = RocCurveDisplay.from_predictions([int(pair["same"]) for pair in pairs], likeness, name=name, ax=axes)
        print(f"{name}: ROC area {curve.roc_auc:.3f}")
    plt.savefig(plot)


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)

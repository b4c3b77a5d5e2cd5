"""The network against its publisher's implementation, which runs in an environment of its own."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from dfunnel import cartoons
from dfunnel.features.dino import network
from dfunnel.pipeline.weights import DIGEST, find_weights
from dfunnel.semantic.cells import unit

TOOLS = Path(os.environ["DFUNNEL_TOOLS"])
REFERENCE = """
import sys, numpy as np, torch, transformers
model = transformers.AutoModel.from_pretrained(sys.argv[1], attn_implementation="eager").eval()
pixels = (np.load("pixels.npy") / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
last = []
model.encoder.layer[-1].register_forward_hook(lambda _, given, made: last.append(made))
with torch.no_grad():
    out = model(torch.tensor(pixels).permute(2, 0, 1)[None].float(), output_hidden_states=True, output_attentions=True)
tokens = np.stack([out.hidden_states[9][0, 5:], last[0][0, 5:]], axis=1)
np.savez("out.npz", tokens=tokens, attention=out.attentions[-1][0, :, 0, 5:].mean(0))
"""


@pytest.mark.parametrize(("rows", "columns"), [(20, 20), (13, 30)])
def test_tokens_and_attention_are_the_publishers(tmp_path, rows, columns):
    pixels = cartoons.draw(3, size=420).image[: 14 * rows, : 14 * columns].copy()
    np.save(tmp_path / "pixels.npy", pixels)
    subprocess.check_call([TOOLS / "reference/bin/python", "-c", REFERENCE, TOOLS / "dinov2"], cwd=tmp_path)
    expected = np.load(tmp_path / "out.npz")

    tokens, attention = network(find_weights(str(TOOLS / "dinov2"), DIGEST).digest).describe(pixels)
    cosines = (unit(tokens) * unit(expected["tokens"])).sum(axis=-1)
    assert cosines.mean() > 0.999 and cosines.min() > 0.99  # what bfloat16 leaves
    assert np.corrcoef(attention, expected["attention"])[0, 1] > 0.99

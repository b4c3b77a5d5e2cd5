"""DINOv2 (Oquab and others; Darcet and others for the registers), a vision transformer, on OpenVINO.

A process holds one copy of a network, which all its threads share, and knows it by the digest of its weights.
"""

import functools
import hashlib
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from dfunnel.errors import Refusal
from dfunnel.rows import Array

PATCH = 14  # pixels along a cell's side
LEVELS = 127  # of a signed byte, to a feature of 1, where features are kept as bytes
HEAD = 64  # channels of an attention head
EARLY = 0.75  # of the layers: tokens there know an object's parts apart, and the last ones know its kind
MEAN, SPREAD = 255 * np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)  # of its training images

_lock, _installed = threading.Lock(), dict[str, "Network"]()


@dataclass(frozen=True)
class Weights:
    data: bytes = field(repr=False)  # a .safetensors file, which cannot hold code

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    def install(self) -> None:
        """Make their network known to this process."""
        from safetensors import SafetensorError
        from safetensors.numpy import load

        with _lock:
            if self.digest not in _installed:
                try:
                    tensors = {name: tensor.astype(np.float32, copy=False) for name, tensor in load(self.data).items()}
                    _installed[self.digest] = Network(tensors)
                except (SafetensorError, KeyError, RuntimeError, TypeError, ValueError) as error:
                    cause = f"it lacks {error}" if isinstance(error, KeyError) else error
                    raise Refusal(f"the weights are not those of a small, base or large DINOv2: {cause}") from None


def network(digest: str) -> Network:
    return _installed[digest]


class Network:
    def __init__(self, tensors: dict[str, Array]) -> None:
        self._model, positions = _Graph(tensors).model(), tensors["embeddings.position_embeddings"][0, 1:]
        side = round(len(positions) ** 0.5)
        self._positions = positions.reshape(side, side, -1)
        self._lock, self._streams, self._running = threading.Lock(), 0, 0
        self._compiled: Any = None
        self._idle: list[Any] = []

    def describe(self, pixels: Array) -> tuple[Array, Array]:
        """For each cell of an RGB image: its early and its last token, (cells, 2, width), and how much the whole
        image's token attends to it. The sides are multiples of PATCH."""
        rows, columns = pixels.shape[0] // PATCH, pixels.shape[1] // PATCH
        patches = pixels.reshape(rows, PATCH, columns, -1).swapaxes(1, 2).reshape(1, rows * columns, -1)
        with self._request() as request:
            tokens, attention = request.infer([patches, self._positions_for(rows, columns)]).to_tuple()
        return tokens[0, -rows * columns :], attention[0, :, 0, -rows * columns :].mean(axis=0)

    def _positions_for(self, rows: int, columns: int) -> Array:
        side = len(self._positions)
        stretched = (_resizing(side, rows) @ self._positions.reshape(side, -1)).reshape(rows, side, -1)
        positions: Array = (_resizing(side, columns) @ stretched).reshape(1, rows * columns, -1)
        return positions

    @contextmanager
    def _request(self) -> Iterator[Any]:
        """Each image runs on one thread, so that its result is the same for any workers. OpenVINO must be told how
        many run at once, and is told again when there are more."""
        with self._lock:
            if self._running == self._streams:
                streams = max(1, 2 * self._streams)
                self._compiled, self._streams, self._idle = _compile(self._model, streams), streams, []
            request, idle = self._idle.pop() if self._idle else self._compiled.create_infer_request(), self._idle
            self._running += 1
        try:
            yield request
        finally:
            with self._lock:
                self._running -= 1
                idle.append(request)


@functools.cache
def _resizing(before: int, after: int) -> Array:
    """(after, before): the anti-aliased cubic interpolation that the publisher resizes the positions with."""
    return np.asarray(
        Image.fromarray(np.eye(before, dtype=np.float32)).resize((before, after), Image.Resampling.BICUBIC)
    )


def _compile(model: Any, streams: int) -> Any:
    core = _openvino().Core()
    precision = "bf16" if "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES") else "f32"
    threads = {"NUM_STREAMS": streams, "INFERENCE_NUM_THREADS": streams, "ENABLE_CPU_PINNING": False}
    return core.compile_model(model, "CPU", threads | {"INFERENCE_PRECISION_HINT": precision})


@functools.cache
def _openvino() -> Any:
    """Importing it reports to its maker, unless it cannot find its telemetry package."""
    modules: dict[str, Any] = sys.modules
    is_hidden = modules.setdefault("openvino_telemetry", None) is None
    try:
        import openvino
    finally:
        if is_hidden:
            del modules["openvino_telemetry"]
    return openvino


class _Graph:
    """The transformer, from tensors under the publisher's names."""

    def __init__(self, tensors: dict[str, Array]) -> None:
        self.tensors, self.op, self.width = tensors, _openvino().opset15, len(tensors["layernorm.bias"])

    def model(self) -> Any:
        op, tensors = self.op, self.tensors
        patches, positions = (
            op.parameter([1, -1, 3 * PATCH**2], np.uint8),
            op.parameter([1, -1, self.width], np.float32),
        )
        shades = op.divide(
            op.subtract(op.convert(patches, np.float32), np.tile(MEAN, PATCH**2)), np.tile(SPREAD, PATCH**2)
        )
        kernel = tensors["embeddings.patch_embeddings.projection.weight"].transpose(2, 3, 1, 0).reshape(-1, self.width)
        cells = op.matmul(shades, np.ascontiguousarray(kernel), False, False)
        cells = op.add(op.add(cells, tensors["embeddings.patch_embeddings.projection.bias"]), positions)
        whole = tensors["embeddings.cls_token"] + tensors["embeddings.position_embeddings"][:, :1]
        registers = tensors.get("embeddings.register_tokens", whole[:, :0])
        tokens = [op.concat([op.constant(np.concatenate([whole, registers], axis=1)), cells], 1)]
        for layer in range(sum(name.endswith("norm1.bias") for name in tensors)):
            x, query, key = self._layer(tokens[-1], f"encoder.layer.{layer}")
            tokens.append(x)
        kept = op.concat([op.unsqueeze(each, 2) for each in (tokens[round(EARLY * (len(tokens) - 1))], tokens[-1])], 2)
        logits = op.matmul(op.slice(query, [0], [1], [1], [2]), key, False, True)
        attention = op.softmax(op.multiply(logits, np.float32(HEAD**-0.5)), -1)
        return _openvino().Model([kept, attention], [patches, positions])

    def _layer(self, x: Any, name: str) -> tuple[Any, Any, Any]:
        """Its tokens, and the queries and keys of its attention."""
        op, normal = self.op, self._norm(x, f"{name}.norm1")
        query, key, value = (
            self._heads(self._linear(normal, f"{name}.attention.attention.{part}"))
            for part in ("query", "key", "value")
        )
        mixed = op.transpose(op.scaled_dot_product_attention(query, key, value), [0, 2, 1, 3])
        mixed = op.reshape(mixed, [1, -1, self.width], False)
        x = op.add(x, self._linear(mixed, f"{name}.attention.output.dense", f"{name}.layer_scale1"))
        hidden = op.gelu(self._linear(self._norm(x, f"{name}.norm2"), f"{name}.mlp.fc1"), "erf")
        return op.add(x, self._linear(hidden, f"{name}.mlp.fc2", f"{name}.layer_scale2")), query, key

    def _heads(self, x: Any) -> Any:
        return self.op.transpose(self.op.reshape(x, [1, -1, self.width // HEAD, HEAD], False), [0, 2, 1, 3])

    def _norm(self, x: Any, name: str) -> Any:
        normal = self.op.mvn(x, [-1], True, 1e-6, "inside_sqrt")
        return self.op.add(self.op.multiply(normal, self.tensors[f"{name}.weight"]), self.tensors[f"{name}.bias"])

    def _linear(self, x: Any, name: str, gains: str = "") -> Any:
        """A layer's gains are folded into its weights."""
        op, weight, bias = self.op, self.tensors[f"{name}.weight"], self.tensors[f"{name}.bias"]
        gain = self.tensors[f"{gains}.lambda1"] if gains else np.ones_like(bias)
        return op.add(op.matmul(x, weight * gain[:, None], False, True), bias * gain)

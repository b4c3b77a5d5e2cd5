"""Trees of dicts, lists and arrays, as JSON that names the large arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dfunnel.rows import Array

INLINE = 32  # numbers: an array of no more than this is not worth a file


def to_json(tree: Any, keep: Callable[[str, Array], str], place: str = "") -> Any:
    """`keep` takes a large array and its dotted place in the tree, and gives the name that it will be found by."""
    if isinstance(tree, dict):
        return {key: to_json(value, keep, f"{place}.{key}") for key, value in tree.items()}
    if isinstance(tree, list):
        return [to_json(value, keep, f"{place}.{index}") for index, value in enumerate(tree)]
    if not isinstance(tree, np.ndarray):
        return tree
    if tree.dtype == object or (tree.size <= INLINE and tree.dtype.kind in "buif" and np.isfinite(tree).all()):
        return {"dtype": tree.dtype.name, "shape": list(tree.shape), "values": tree.ravel().tolist()}
    return {"array": keep(place[1:], tree)}


def from_json(stored: Any, arrays: Any) -> Any:
    if isinstance(stored, list):
        return [from_json(value, arrays) for value in stored]
    if not isinstance(stored, dict):
        return stored
    if "array" in stored:
        return arrays[stored["array"]]
    if "dtype" in stored:
        return np.array(stored["values"], stored["dtype"]).reshape(stored["shape"])
    return {key: from_json(value, arrays) for key, value in stored.items()}

"""Frozen dataclasses as JSON and named arrays, and back. Nothing that is read can choose a class or run code."""

from dataclasses import fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from dfunnel.geometry.matrices import Array

INLINE = 32  # arrays of up to this many numbers are written in the JSON
T = TypeVar("T")


def flatten(value: Any, arrays: dict[str, Array], name: str = "") -> Any:
    """A description that JSON can hold. The larger arrays go into `arrays`, named by their place."""
    if is_dataclass(value):
        return {f.name: flatten(getattr(value, f.name), arrays, f"{name}.{f.name}") for f in fields(value)}
    if isinstance(value, tuple | list):
        return [flatten(item, arrays, f"{name}.{i}") for i, item in enumerate(value)]
    if isinstance(value, np.ndarray):
        if value.dtype == object or (value.size <= INLINE and np.isrealobj(value) and np.isfinite(value).all()):
            return {"dtype": value.dtype.name, "shape": value.shape, "values": value.ravel().tolist()}
        arrays[name[1:] or "array"] = value
        return {"array": name[1:] or "array"}
    return value.item() if isinstance(value, np.generic) else value


def rebuild(kind: type[T], description: Any, arrays: Any) -> T:
    """The reverse of `flatten`, guided by the type's annotations."""
    value: T = _rebuild(kind, description, arrays)
    return value


def _rebuild(kind: Any, description: Any, arrays: Any) -> Any:
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if description is None:
        return None
    if origin in (Union, UnionType):
        return _rebuild(next(argument for argument in arguments if argument is not NoneType), description, arrays)
    if is_dataclass(kind):
        hints = get_type_hints(kind)
        return origin(**{name: _rebuild(hints[name], part, arrays) for name, part in description.items()})
    if origin is tuple:
        kinds = arguments[:1] * len(description) if ... in arguments else arguments
        return tuple(_rebuild(*pair, arrays) for pair in zip(kinds, description, strict=True))
    if not isinstance(description, dict):
        return description
    if "array" in description:
        return arrays[description["array"]]
    return np.array(description["values"], description["dtype"]).reshape(description["shape"])

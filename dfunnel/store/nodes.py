"""The terms that the schema is written in. Each converts one value to a tree and back; nothing read can run code."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np


class Node(Protocol):
    def encode(self, value: Any) -> Any: ...
    def decode(self, stored: Any) -> Any: ...


@dataclass(frozen=True)
class Value:
    """A number, a truth value or a text."""

    kind: type

    def encode(self, value: Any) -> Any:
        return self.kind(value)

    decode = encode


@dataclass(frozen=True)
class Numbers:
    """An array. Its axes are named, or given by their lengths."""

    dtype: str
    axes: str

    def encode(self, value: Any) -> Any:
        array, axes = np.ascontiguousarray(value, self.dtype), self.axes.split(", ")
        if any(axis.isdecimal() and int(axis) != length for axis, length in zip(axes, array.shape, strict=True)):
            raise ValueError(f"an array of ({self.axes}) has the shape {array.shape}")
        return array

    decode = encode


@dataclass(frozen=True)
class Many:
    """A tuple."""

    item: Node

    def encode(self, value: Any) -> Any:
        return [self.item.encode(item) for item in value]

    def decode(self, stored: Any) -> Any:
        return tuple(self.item.decode(item) for item in stored)


@dataclass(frozen=True)
class Maybe:
    """A value, or None."""

    item: Node

    def encode(self, value: Any) -> Any:
        return None if value is None else self.item.encode(value)

    def decode(self, stored: Any) -> Any:
        return None if stored is None else self.item.decode(stored)


class Object[T]:
    """An instance of a dataclass, under a type tag."""

    def __init__(self, tag: str, cls: type[T], /, **fields: Node) -> None:
        assert list(fields) == list(vars(cls)["__match_args__"]), f"the schema of {tag} is not its class's"
        self.tag, self.cls, self.fields = tag, cls, fields

    def encode(self, value: T) -> dict[str, Any]:
        return {"type": self.tag} | {name: node.encode(getattr(value, name)) for name, node in self.fields.items()}

    def decode(self, stored: Any) -> T:
        if stored["type"] != self.tag:
            raise ValueError(f"it has a {stored['type']} where a {self.tag} belongs")
        return self.cls(**{name: node.decode(stored[name]) for name, node in self.fields.items()})


class Either:
    """One of several objects, which its tag chooses."""

    def __init__(self, *choices: Object[Any]) -> None:
        self.by_class, self.by_tag = {each.cls: each for each in choices}, {each.tag: each for each in choices}

    def encode(self, value: Any) -> Any:
        return self.by_class[type(value)].encode(value)

    def decode(self, stored: Any) -> Any:
        return self.by_tag[stored["type"]].decode(stored)

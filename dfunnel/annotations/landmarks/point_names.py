"""Which of one file's landmarks is which of another's, or of a model's."""

import re
from collections.abc import Iterable

from dfunnel.errors import Refusal, require

_ON_CURVE = re.compile(r"curve\d+_\d+", re.IGNORECASE)
_NUMBERED = re.compile(rf"p?\d+|{_ON_CURVE.pattern}", re.IGNORECASE)


def are_named(names: tuple[str, ...]) -> bool:
    """Numbers are not names, since files count from 0 or from 1."""
    return not all(map(_NUMBERED.fullmatch, names))


def fullest(choices: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    """The first of the longest, among those with names if there are any."""
    return max(choices, key=lambda names: (are_named(names), len(names)), default=())


def places(names: tuple[str, ...], where: str, onto: tuple[str, ...], owner: str, loose: bool = False) -> list[int]:
    """The place of each of `names` in `onto`: by name, in any letter case, or by position if either has only numbers.
    With `loose`, other names go by position too, unless those in common show that the order differs."""
    if names == onto:
        return [*range(len(names))]
    ours, index = [name.casefold() for name in names], {name.casefold(): at for at, name in enumerate(onto)}
    by_name, off_curves = are_named(names) and are_named(onto), {n for n in index if not _ON_CURVE.fullmatch(n)}
    if {*ours} <= index.keys() and len({*ours}) == len(ours) and (by_name or {*ours} in (off_curves, {*index})):
        return [index[name] for name in ours]
    if by_name and not (loose and all(index.get(name, at) == at for at, name in enumerate(ours))):
        odd = next((name for name in names if name.casefold() not in index), names[0])
        lacked = ", ".join([name for name in onto if name.casefold() not in ours][:5])
        fault = f"{where}: {owner} has no landmark called {odd}{f', but has {lacked}' * bool(lacked)}"
        raise Refusal(f"{fault}; give them the same names")
    require(len(names) == len(onto), f"{owner} has {len(onto)} landmarks, but {where} has {len(names)}")
    return [*range(len(names))]

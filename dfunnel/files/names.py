"""Which image a table means by a name, and what each aligned image is called."""

import posixpath
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

from dfunnel.errors import Refusal
from dfunnel.images.collection import WHOLE
from dfunnel.text import unicode_name


def stem(name: str) -> str:
    return posixpath.splitext(name)[0]


def _tidy(name: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", unicode_name(name)).replace("\\", "/").strip())


def folded(name: str) -> str:
    return _tidy(name).casefold()


class Catalogue:
    """The files of a collection, found by names as other people and programs spell them."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = dict.fromkeys(names)

    def find(self, name: str, where: str) -> str | None:
        """The file that `name` means: the same path; else with more or fewer folders, other case or no extension."""
        if name in self.names:
            return name
        if tidied := self._tidied.get(_tidy(name)):
            return tidied
        whole = folded(name)
        for wanted, shorten in ((whole, str), (whole, stem), (stem(whole), stem)):
            found = self._ending(wanted, shorten)
            if len(found) > 1:
                raise Refusal(f"{where}: {name} could be {found[0]} or {found[1]}; give its whole path and extension")
            if found:
                return found[0]
        return None

    def require(self, name: str, where: str) -> str:
        found = self.find(name, where)
        if found is None:
            raise Refusal(f"{where}: {name or 'a row with no file name'} is not among the images")
        return found

    def _ending(self, wanted: str, shorten: Callable[[str], str]) -> list[str]:
        """The files whose paths end as `wanted` does, or that it ends with; of the latter, only the longest."""
        index = self._by_stem if shorten is stem else self._by_name
        folders = wanted.split("/")
        for start in range(len(folders)):
            found = index.get("/".join(folders[start:]), [])
            if exact := [name for name, whole in found if whole]:
                return exact
            if found and not start:
                return [name for name, _ in found]
        return []

    @cached_property
    def _tidied(self) -> dict[str, str]:
        return {_tidy(name): name for name in self.names}

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[str, bool]]]:
        return self._endings(str)

    @cached_property
    def _by_stem(self) -> dict[str, list[tuple[str, bool]]]:
        return self._endings(stem)

    def _endings(self, shorten: Callable[[str], str]) -> dict[str, list[tuple[str, bool]]]:
        endings = defaultdict(list)
        for name in self.names:
            folders = shorten(folded(name)).split("/")
            for start in range(len(folders)):
                endings["/".join(folders[start:])].append((name, not start))
        return endings


def output_names(names: Sequence[str], parts: Sequence[int], suffix: str | None, caseless: bool = False) -> list[str]:
    """A different name for every row: its own, with its part and the new suffix, if any. `caseless` is for disks
    that take A.png and a.png to be one file."""

    def named(name: str, part: int, whole: bool) -> str:
        base, own = posixpath.splitext(name)
        base = name if whole and suffix and own != suffix else base
        return base + ("" if part == WHOLE else f".{part}") + (suffix or own)

    fold = folded if caseless else str
    wanted = [named(name, part, False) for name, part in zip(names, parts, strict=True)]
    uses = Counter(map(fold, wanted))
    taken = {name for name, used in uses.items() if used == 1} if len(uses) < len(wanted) else set()
    clashes = [row for row, name in enumerate(wanted) if uses[fold(name)] > 1]
    for row in sorted(clashes, key=lambda row: wanted[row] != names[row]):  # a file that keeps its name goes first
        name = first = named(names[row], parts[row], True)
        copies = 1
        while fold(name) in taken:
            copies += 1
            name = f"~{copies}".join(posixpath.splitext(first))
        taken.add(fold(name))
        wanted[row] = name
    return wanted

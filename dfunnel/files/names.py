"""Which image a table means by a name, and what each output is called."""

import posixpath
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

from dfunnel.errors import Refusal
from dfunnel.text import unicode_name

WHOLE = -1  # the part number of a file that has only one
Spelling = Callable[[str], str]


def stem(name: str) -> str:
    return posixpath.splitext(name)[0]


def _tidy(name: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", unicode_name(name)).replace("\\", "/").strip())


def folded(name: str) -> str:
    return _tidy(name).casefold()


def _tidy_stem(name: str) -> str:
    return stem(_tidy(name))


def _folded_stem(name: str) -> str:
    return stem(folded(name))


class Catalogue:
    """The files of a collection, found by names as other people and programs spell them."""

    def __init__(self, names: Sequence[str]) -> None:
        """`names` has a row for each part of each file."""
        self.rows: dict[str, list[int]] = {}
        for row, name in enumerate(names):
            self.rows.setdefault(name, []).append(row)
        self._indexes: dict[tuple[Spelling, bool], dict[str, list[str]]] = {}

    def find(self, name: str, where: str) -> str | None:
        """The file that `name` means: the same path; else with more or fewer folders, other case or no extension."""
        found = (
            self._same(name)
            or self._ending(folded(name), folded)
            or self._ending(folded(name), _folded_stem)
            or self._ending(_folded_stem(name), _folded_stem)
        )
        if len(found) > 1:
            raise Refusal(f"{where}: {name} could be {found[0]} or {found[1]}; give its whole path and extension")
        return found[0] if found else None

    def require(self, name: str, where: str) -> str:
        found = self.find(name, where)
        if found is None:
            raise Refusal(f"{where}: {name or 'a row with no file name'} is not among the images")
        return found

    def twins(self, name: str) -> list[str]:
        """The files with just this path, extension aside. Letter case counts only where it tells some apart."""
        return self._same(name) or self._spelled(name, _tidy_stem) or self._spelled(name, _folded_stem)

    def _same(self, name: str) -> list[str]:
        return [name] if name in self.rows else self._spelled(name, _tidy)

    def _spelled(self, name: str, spelling: Spelling) -> list[str]:
        return self._index(spelling).get(spelling(name), [])

    def _ending(self, wanted: str, spelling: Spelling) -> list[str]:
        """The files with this path; or whose paths end with it; or else the longest that it ends with."""
        whole = self._index(spelling)
        if found := whole.get(wanted) or self._index(spelling, endings=True).get(wanted):
            return found
        return next((whole[ending] for ending in _endings(wanted) if ending in whole), [])

    def _index(self, spelling: Spelling, endings: bool = False) -> dict[str, list[str]]:
        """Made when first needed, since most tables spell names just as the collection does."""
        if (spelling, endings) not in self._indexes:
            index = self._indexes[spelling, endings] = {}
            for name in self.rows:
                for key in _endings(spelling(name)) if endings else [spelling(name)]:
                    index.setdefault(key, []).append(name)
        return self._indexes[spelling, endings]


def _endings(path: str) -> list[str]:
    """Without its first folder, without its first two, and so on."""
    folders = path.split("/")
    return ["/".join(folders[start:]) for start in range(1, len(folders))]


def output_name(name: str, part: int, suffix: str | None, whole: bool = False) -> str:
    """With its part and the new suffix, if any. A `whole` name keeps its old extension before those."""
    base, own = posixpath.splitext(name)
    base = name if whole and suffix and own != suffix else base
    return base + ("" if part == WHOLE else f".{part}") + (suffix or own)


def output_names(names: Sequence[str], parts: Sequence[int], suffix: str | None, caseless: bool = False) -> list[str]:
    """A different name for every row. `caseless` is for disks that take A.png and a.png to be one file."""
    fold = folded if caseless else str
    wanted = [output_name(name, part, suffix) for name, part in zip(names, parts, strict=True)]
    uses = Counter(map(fold, wanted))
    taken = {name for name, used in uses.items() if used == 1} if len(uses) < len(wanted) else set()
    clashes = [row for row, name in enumerate(wanted) if uses[fold(name)] > 1]
    for row in sorted(clashes, key=lambda row: wanted[row] != names[row]):  # a file that keeps its name goes first
        name = first = output_name(names[row], parts[row], suffix, whole=True)
        copies = 1
        while fold(name) in taken:
            copies += 1
            name = f"~{copies}".join(posixpath.splitext(first))
        taken.add(fold(name))
        wanted[row] = name
    return wanted

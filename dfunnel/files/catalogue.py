"""Which image a table means by a name."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations, takewhile

from dfunnel.errors import Refusal
from dfunnel.files.names import folded, stem, tidy
from dfunnel.text import unicode_name

Spelling = Callable[[str], str]
Folders = tuple[str, ...]  # from the innermost outwards
_EXTENSION = re.compile(r"\.[a-z][a-z0-9]{1,3}$", re.IGNORECASE)  # not the 2 of wing.2
SPLIT = re.compile(r"(train|val|test)(?:ing|id|idation)?(?:[_-]?(?:\d+|set|images))?", re.IGNORECASE)


class Catalogue:
    """The files of a collection, found by names as other people and programs spell them."""

    def __init__(self, names: Sequence[str], folders: Sequence[str] = ()) -> None:
        """`names` has a row for each part of each file. `folders` are the last that lead to them, where known."""
        self.rows: dict[str, list[int]] = {}
        for row, name in enumerate(names):
            self.rows.setdefault(name, []).append(row)
        self._folders: Folders = tuple(map(folded, reversed(folders)))
        self._indexes: dict[tuple[Spelling, bool], dict[str, list[str]]] = {}

    def candidates(self, name: str) -> list[str]:
        """The files with the same path; else with more or fewer folders, other case, extension or leading zeros."""
        return (
            self._same(name)
            or self._ending(spelled := folded(name), folded)
            or self._ending(spelled, _folded_stem)
            or self._ending(_EXTENSION.sub("", spelled), _folded_stem)
            or (self._spelled(spelled, _number) if spelled.isdecimal() else [])
        )

    def find(self, name: str, where: str) -> str | None:
        found = self.candidates(name)
        if len(found) > 1:
            raise Refusal(f"{where}: {name} could be {found[0]} or {found[1]}; give its whole path and extension")
        if not found and (last := name.replace("\\", "/").rpartition("/")[2]) != unicode_name(last):
            raise Refusal(f"{where}: the name {last} is not UTF-8 text; save the file as UTF-8")
        return found[0] if found else None

    def require(self, name: str, where: str) -> str:
        found = self.find(name, where)
        if found is None:
            raise Refusal(f"{where}: {name or 'a row with no file name'} is not among the images")
        return found

    def match(self, names: Mapping[str, str]) -> dict[str, str]:
        """The files that a table's names mean, given where each stands. A name that only resembles a file's is not
        taken for it if another name fits better, or if its folder is shown to hold other images."""
        found, claims, foreign = dict[str, str](), defaultdict[str, list[str]](list), set[Folders]()
        for name, where in names.items():
            if file := self.find(name, where):
                claims[file].append(name)
        for file, rivals in claims.items():
            if len(rivals) > 1:
                ranks = {name: self._rank(name, file) for name in rivals}
                best = max(ranks.values())
                foreign |= {_extra_folders(name, file) for name in rivals if ranks[name][0] < best[0]}
                rivals = [name for name in rivals if ranks[name] == best]
                for one, other in combinations(rivals, 2):
                    if not _agree(_extra_folders(one, file), _extra_folders(other, file)):
                        raise Refusal(f"{names[other]}: {one} and {other} could both be {file}; keep only its rows")
            found |= dict.fromkeys(rivals, file)
        own = split_of(self._folders)

        def is_foreign(extra: Folders) -> bool:
            return extra in foreign or bool(own and split_of(extra[:2]) not in ("", own))

        return {
            name: file for name, file in found.items() if name == file or not is_foreign(_extra_folders(name, file))
        }

    def twins(self, name: str) -> list[str]:
        """The files with just this path, extension aside. Spelling counts only where it tells some apart."""
        spellings = (self._spelled(name, spelling) for spelling in (stem, tidy, _tidy_stem, _folded_stem, _ome_stem))
        return [name] if name in self.rows else next(filter(None, spellings), [])

    def _rank(self, name: str, file: str) -> tuple[int, bool]:
        """How far the folders that only the name has are the file's own, and whether the extension is."""
        extra = _extra_folders(name, file)
        shared = len([*takewhile(lambda pair: pair[0] == pair[1], zip(extra, self._folders, strict=False))])
        agrees = not extra or (self._folders and _agree(extra, self._folders))
        extension = _EXTENSION.search(folded(name))
        return len(self._folders) + 1 if agrees else shared, not extension or folded(file).endswith(extension[0])

    def _same(self, name: str) -> list[str]:
        for exact in (name, name.removeprefix("./")):
            if exact in self.rows:
                return [exact]
        return self._spelled(name, tidy)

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


def _tidy_stem(name: str) -> str:
    return stem(tidy(name))


def _folded_stem(name: str) -> str:
    return stem(folded(name))


def _ome_stem(name: str) -> str:
    return _folded_stem(name).removesuffix(".ome")


def _number(name: str) -> str:
    """As a spreadsheet, or COCO's image_id, leaves a name of digits."""
    return stem(posixpath.basename(name)).lstrip("0")


def _endings(path: str) -> list[str]:
    """Without its first folder, without its first two, and so on."""
    folders = path.split("/")
    return ["/".join(folders[start:]) for start in range(1, len(folders))]


def _extra_folders(name: str, file: str) -> Folders:
    """Those that the name has in front of the file's path."""
    folders = folded(name).split("/")[: -1 - file.count("/")]
    return tuple(folder for folder in reversed(folders) if folder not in ("", ".."))


def _agree(folders: Folders, others: Folders) -> bool:
    return all(one == other for one, other in zip(folders, others, strict=False))


def split_of(folders: Folders) -> str:
    """Whether the innermost folder that says so is for training, validation or testing."""
    return next((match[1] for folder in folders if (match := SPLIT.fullmatch(folder))), "")

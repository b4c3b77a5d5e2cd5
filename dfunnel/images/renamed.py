"""Images that a job lists under other names than their files'."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from dfunnel.files.location import Location


@dataclass(frozen=True, repr=False)
class Renamed(Location):
    """A folder, as it were, of links."""

    files_by_name: Mapping[str, Location] = field(default_factory=dict, compare=False)

    def __truediv__(self, name: str) -> Location:
        return self.files_by_name[name]

    def only(self, names: Iterable[str]) -> Renamed:
        """Small enough to go with a task."""
        return replace(self, files_by_name={name: self.files_by_name[name] for name in names})

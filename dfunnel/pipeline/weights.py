"""Find the network's weights: in a folder, in the Hugging Face cache, or on the hub. Nothing else goes online."""

import functools
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from dfunnel.errors import Refusal, require
from dfunnel.features.dino import Weights
from dfunnel.files.location import Location
from dfunnel.runtime.progress import Progress, ShownProgress
from dfunnel.text import redact
from dfunnel.threads import shared_context

DEFAULT = "facebook/dinov2-with-registers-small"
REVISION = "0d9846e56b43a21fa46d7f3f5070f0506a5795a9"
DIGEST = "78e7f952c5af83cf6da38f08ff52b062bbe00c1adf39c4c7e0361969f27abae7"
FILE = "model.safetensors"
MAX_TIMEOUT = 86_400  # seconds; the system cannot wait for more than 24 days
type Showing = Callable[[], AbstractContextManager[Progress]]  # where a download is shown


class Unavailable(Refusal):
    """The weights are not on this machine, and the hub did not give them."""


def is_on_hub(source: str | None) -> bool:
    """Whether it is a name such as the default's. One that begins with a folder that exists is a path."""
    return source is None or (
        bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source)) and not os.path.exists(source.split("/")[0])
    )


def find_weights(source: str | None, digest: str | None = None, showing: Showing = ShownProgress) -> Weights:
    """From a folder, its file, or a name on the hub; by default, the pinned ones. A funnel gives their `digest`."""
    other = f"the funnel was learned with other weights (SHA-256 {digest}) than {redact(source or DEFAULT)}"
    require(source or digest in (None, DIGEST), f"{other}; name those with --weights")
    name = source or DEFAULT
    file = (_cached(name) or _downloaded(name, showing)) if is_on_hub(source) else _file_in(Location.of(name))
    weights = _read(file, file.fs.ukey(file.path))
    is_sound = source not in (None, DEFAULT) or weights.digest == DIGEST
    require(is_sound, f"{file.real_path} fails its checksum; delete it, and it will be fetched again")
    require(digest in (None, weights.digest), other)
    weights.install()
    return weights


def _file_in(location: Location) -> Location:
    require(location.exists(), f"the weights {location} do not exist")
    file = location / FILE if location.is_folder() else location
    require(
        file.suffix == ".safetensors" and file.exists(),
        f"{location} holds no {FILE}, the only kind of weights that is read",
    )
    return file


@functools.lru_cache(maxsize=1)
def _read(file: Location, version: str) -> Weights:
    """Once, though a program may align its images one at a time."""
    return Weights(file.read())


def _cached(name: str) -> Location | None:
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(name, FILE, revision=_revision(name))
    return Location.of(path) if isinstance(path, str) else None


def _revision(name: str) -> str | None:
    return REVISION if name == DEFAULT else None


def _downloaded(name: str, showing: Showing) -> Location:
    from huggingface_hub import hf_hub_download, is_offline_mode

    cause = "HF_HUB_OFFLINE is set"
    if not is_offline_mode():
        with showing() as progress, _hub_settings():
            progress.say(f"Downloading the network's weights, once: {name}, from the Hugging Face hub")
            token, bar = False if name == DEFAULT else None, _bar(progress)
            try:
                return Location.of(hf_hub_download(name, FILE, revision=_revision(name), token=token, tqdm_class=bar))
            except Exception as error:  # its own, its HTTP client's or the disk's
                cause = redact(str(error.__cause__ or error).strip().partition("\n")[0])
    raise Unavailable(
        f"the network's weights could not be fetched ({cause}). On a machine that is online, run `hf download {name} "
        f"{FILE} --local-dir dinov2`; copy that folder here, and pass --weights dinov2"
    )


def _bar(progress: Progress) -> Any:
    """A class that the hub's client takes for its progress bar."""
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *, total: int | None = None, initial: int = 0, **_: Any) -> None:
            super().__init__(total=total, initial=initial, disable=True)
            progress.begin("megabytes", (total or 0) // 10**6)

        def update(self, n: float = 1) -> None:
            self.n += n
            progress.advance(int(self.n // 10**6) - progress.done)

    return Bar


@shared_context
def _hub_settings() -> Iterator[None]:
    """The hub's client would tell it what else is installed, and how the download went. And it cannot connect with
    the endless timeout that mirrors ask their users to set."""
    from huggingface_hub import constants

    before = constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_ETAG_TIMEOUT
    constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_ETAG_TIMEOUT = True, min(before[1], MAX_TIMEOUT)
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_ETAG_TIMEOUT = before

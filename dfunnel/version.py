"""Which code is running."""

import functools
import hashlib
from pathlib import Path

__version__ = "0.2.0"


@functools.cache
def source_digest(*packages: str) -> str:
    """A digest of the source of some of dfunnel's packages or, with none named, of all of it."""
    digest = hashlib.sha256()
    for package in packages or ("",):
        for file in sorted((Path(__file__).parent / package).rglob("*.py")):
            digest.update(file.read_text("utf-8").encode())
    return digest.hexdigest()[:8]


def code_version() -> str:
    """The version, and a digest that tells apart two commits that share it."""
    return f"{__version__} ({source_digest()})"

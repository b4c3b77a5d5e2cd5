"""Users' text, made safe to show and store."""

import re
from collections.abc import Sequence

_CREDENTIALS = re.compile(r"(?<=://)(?:[^/@\s:]*:[^@\s]*|[^/@\s]*)@")
_QUERY = re.compile(r"(\w://[^\s?]*)\?[^\s=]*=[^\s'\"]*")
_UNDECODED = re.compile("[\udc80-\udcff]")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SIGNED = re.compile(r"[-+][\d.,]+(e[-+]?\d+)?")
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")


def redact(text: str) -> str:
    """Leave the user, password and query out of every URL."""
    return _QUERY.sub(r"\1", _CREDENTIALS.sub("", text))


def unicode_name(name: str) -> str:
    """A file name that can be saved as UTF-8: bytes that were not UTF-8 become %XX."""
    return name if name.isascii() else _UNDECODED.sub(lambda match: f"%{ord(match[0]) - 0xDC00:02X}", name)


def printable(text: str) -> str:
    """One line that a terminal or a page will show, and not obey."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], unicode_name(redact(text)))


def is_formula(text: str) -> bool:
    return text.lstrip(" ").startswith(_FORMULA)


def file_cell(name: str) -> str:
    """A file name that a spreadsheet will not run."""
    return "./" * is_formula(name) + unicode_name(name)


def text_cell(text: str) -> str:
    """Any other text that a spreadsheet will not run."""
    return "'" * (is_formula(text) and not _SIGNED.fullmatch(text)) + unicode_name(text)


def common_start(texts: Sequence[str]) -> str:
    """As `os.path.commonprefix`, which Python 3.15 deprecates."""
    first, last = min(texts, default=""), max(texts, default="")  # all the others lie between these
    return first[: next((at for at, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), len(first))]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def in_bytes(number: float) -> str:
    return f"{number / 1e9:,.1f} GB" if number >= 1e9 else f"{number / 1e6:,.0f} MB"

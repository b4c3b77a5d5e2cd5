"""The errors that users are meant to read. Each message names the cause and, where there is one, the remedy."""

from numbers import Integral, Real

RESUME = "Nothing is lost: run the same command again to resume."


class Refusal(ValueError):
    """The job cannot be done as asked, and nothing was lost. The command exits with 2."""


class Failure(RuntimeError):
    """The job stopped part of the way; running it again resumes it. The command exits with 1."""


class Unreadable(Exception):
    """One image cannot be read. It gets an `unreadable` row with this reason, and the job goes on."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Refusal(message)


def require_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    require(value in choices, f"{name} must be {', '.join(choices[:-1])} or {choices[-1]}, not {value!r}")


def require_range(name: str, value: object, least: float, most: float) -> None:
    """Refuse a value outside the range, or a fraction where the limits are whole numbers."""
    kind, noun = (Integral, "a whole number") if isinstance(least, int) else (Real, "a number")
    fits = isinstance(value, kind) and least <= float(value) <= most
    require(fits, f"{name} must be {noun} from {least:,.0f} to {most:,.0f}, not {value!r}")

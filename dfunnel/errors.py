"""The errors that users are meant to read. Each message names the cause and, where there is one, the remedy."""


class Refusal(ValueError):
    """The job cannot be done as asked, and nothing was lost. The command exits with 2."""


class Failure(RuntimeError):
    """The job stopped part of the way; running it again resumes it. The command exits with 1."""


class Unreadable(Exception):
    """One image cannot be read. It gets an `unreadable` row with this reason, and the job goes on."""

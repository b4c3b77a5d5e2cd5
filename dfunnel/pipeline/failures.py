"""What stopped a job, in a sentence, for the terminal and for the live page."""

import errno

from dfunnel.errors import RESUME, Failure, Refusal

FAILED, REFUSED = 1, 2  # a command's exit statuses


def explain(error: Exception) -> tuple[int, str]:
    """The exit status, and the message."""
    if isinstance(error, Refusal):
        return REFUSED, str(error)
    if isinstance(error, Failure):
        return FAILED, f"{error}. {RESUME}"
    if isinstance(error, MemoryError):
        return FAILED, f"out of memory; use fewer --workers. {RESUME}"
    if isinstance(error, OSError):
        return _explain_os_error(error)
    if type(error).__module__.startswith("botocore"):
        return FAILED, str(error)
    return FAILED, f"{type(error).__name__}: {error} (set DFUNNEL_TRACEBACK=1 to see where)"


def _explain_os_error(error: OSError) -> tuple[int, str]:
    from dfunnel.files.remote import is_store_fault  # here, so that --help is quick

    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return FAILED, f"the disk is full; free some space. {RESUME}"
    if is_store_fault(error):
        return FAILED, f"the store failed: {error}. {RESUME}"
    refused = isinstance(error, PermissionError | NotADirectoryError | FileExistsError) or error.errno == errno.EROFS
    return REFUSED if refused else FAILED, str(error)

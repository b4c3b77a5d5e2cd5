"""The command line: arguments and printing only. Heavy imports wait inside the commands, so that --help is quick."""

import gc
import logging
import os
import signal
import sys
import warnings
from typing import NoReturn

from dfunnel.errors import RESUME, Failure, Refusal
from dfunnel.pipeline.failures import explain
from dfunnel.text import printable


def main() -> None:
    from dfunnel.cli.commands import app

    gc.set_threshold(100_000, 50, 100)  # the imports alone would set off a hundred collections
    _silence_decoders()
    signal.signal(signal.SIGINT, _interrupted)
    signal.signal(signal.SIGTERM, _interrupted)
    try:
        app(prog_name="dfunnel")
    except SystemExit as ending:
        _exit(int(ending.code or 0), "")
    except Exception as error:
        if os.environ.get("DFUNNEL_TRACEBACK") and not isinstance(error, Refusal | Failure | MemoryError):
            raise
        _exit(*explain(error))


def _silence_decoders() -> None:
    """A damaged file is reported once, in its row. The process is the command's own, so it may change these."""
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", module=r"PIL\.")


def _interrupted(*_: object) -> NoReturn:
    """Stop at once, and not when the tasks in hand end: a run may be killed at any point."""
    show_cursor = "\x1b[?25h\n" if os.isatty(2) else ""
    os.write(2, f"{show_cursor}dfunnel: interrupted. {RESUME}\n".encode())
    os._exit(130)


def _exit(status: int, message: str) -> NoReturn:
    if message:
        print(f"dfunnel: {printable(message)}", file=sys.stderr)
    gc.freeze()  # or Python would spend a fifth of a second taking apart what is about to vanish
    sys.exit(status)

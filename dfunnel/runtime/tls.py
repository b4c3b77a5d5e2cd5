"""Keep one broken TLS connection from breaking a process's others. A cluster loads this through Dask's `preload`.

When a write meets a closed connection, Python 3.14.8 and 3.15.1 leave the error in OpenSSL's queue, and raise it again
for whichever socket next has to wait. So a scheduler that has lost one worker goes on to drop the rest.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tornado.iostream import SSLIOStream


def clear_errors_on_close() -> Callable[[], None]:
    """Returns the function that undoes it."""
    close, context = SSLIOStream.close, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def close_and_clear(stream: SSLIOStream, *arguments: Any, **options: Any) -> None:
        close(stream, *arguments, **options)
        with suppress(ssl.SSLError):
            context.set_ciphers("none")  # it fails, and then empties the queue, which Python has no call for

    SSLIOStream.close = close_and_clear  # type: ignore[method-assign, assignment]
    return lambda: setattr(SSLIOStream, "close", close)


def dask_setup(server: object) -> None:
    clear_errors_on_close()

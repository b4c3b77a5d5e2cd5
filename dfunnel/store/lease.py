"""The claim that keeps a second process out of a run. Its holder renews it, so a dead holder's claim expires."""

import json
import os
import secrets
import socket
import threading
import time
from contextlib import suppress
from typing import Any

import psutil

from dfunnel.errors import Failure, Refusal, require
from dfunnel.files.location import Location
from dfunnel.store.manifest import in_the_way

LEASE = ".lease"
RENEWAL = 2.0  # seconds: rare enough to cost nothing, and ten fit in a lifetime
LIFETIME = 20.0  # seconds without a renewal, as the next claimant counts them: clocks need not agree


class Lease:
    def __init__(self, location: Location) -> None:
        self.location = location
        self._holder = {
            "token": secrets.token_hex(8),
            "machine": _machine(),
            "pid": os.getpid(),
            "born": psutil.Process().create_time(),
        }
        self._stop, self._lost = threading.Event(), False
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    def __enter__(self) -> Lease:
        while not self._create():
            found = self._read()
            if self._is_alive(found):
                by = f"process {found.get('pid')} on {found.get('machine', '').partition(' ')[0]}"
                raise Refusal(f"{self.location.parent} is in use by {by}; wait for that run, or stop it")
            if self._read() == found:
                require("token" in found or self._is_blank(), in_the_way(self.location))
                self.location.remove()
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._renewer.join()
        with suppress(OSError):
            if self._is_mine():
                self.location.remove()

    def check(self) -> None:
        """Stop if the lease went to another process, as it may while this one's machine sleeps."""
        if self._lost:
            raise Failure(f"{self.location.parent} was deleted, or another process has taken it over")

    def confirm(self) -> None:
        """Likewise, without waiting for the next renewal to tell."""
        self._lost = self._lost or not self._is_mine()
        self.check()

    def _create(self) -> bool:
        if self.location.is_local:
            os.makedirs(self.location.parent.path, exist_ok=True)
        if self.location.exists():
            return False
        with suppress(FileExistsError):
            with self.location.fs.open(self.location.path, "xb") as file:
                file.write(self._content())
            return True
        return False

    def _is_alive(self, found: dict[str, Any]) -> bool:
        if found.get("machine") == self._holder["machine"]:
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(found["pid"])
                return bool(abs(process.create_time() - found["born"]) < 2 and process.status() != psutil.STATUS_ZOMBIE)
            return False
        deadline = time.monotonic() + (LIFETIME if found else RENEWAL)
        while (now := self._read()) == found and time.monotonic() < deadline and self.location.exists():
            time.sleep(RENEWAL / 8)
        return bool(now) and now != found

    def _renew(self) -> None:
        while not self._lost and not self._stop.wait(RENEWAL):
            with suppress(Exception):  # the job meets a full disk or a lost store too, and says so
                self._lost = not self._is_mine()
                if not self._lost:
                    self.location.write(self._content())

    def _is_blank(self) -> bool:
        """As a crash or a power cut may leave it."""
        with suppress(FileNotFoundError):
            return not self.location.read().strip(b"\0")
        return True

    def _is_mine(self) -> bool:
        return bool(self._read().get("token") == self._holder["token"])

    def _content(self) -> bytes:
        return json.dumps(self._holder | {"renewed": time.time()}).encode()

    def _read(self) -> dict[str, Any]:
        with suppress(FileNotFoundError, RecursionError, TypeError, ValueError):
            return dict(json.loads(self.location.read()))
        return {}


def _machine() -> str:
    """Processes that agree on this can see each other's ids; containers with one host name cannot."""
    with suppress(OSError):
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()

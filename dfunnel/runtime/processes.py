"""Worker processes on this machine, for more cores than one process's lock can serve.

Each is a fresh interpreter, so a script needs no `__main__` guard. It is told its key through a pipe, and ends the
moment that the pipe closes, however its parent went.
"""

import asyncio
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import dask
from distributed import Client, Security, Worker

from dfunnel.errors import Failure
from dfunnel.runtime.tls import clear_errors_on_close

LOOPBACK = {"host": "127.0.0.1", "protocol": "tls://", "dashboard": False, "dashboard_address": "127.0.0.1:0"}


@dataclass(frozen=True)
class Order:
    scheduler: str
    security: Security
    threads: int
    config: dict[str, Any]  # Dask's


class WorkerProcess:
    """Once it is `supervised`, it is started again whenever it dies, as when a file kills its decoder."""

    def __init__(self, order: Order) -> None:
        self._order, self._lock, self._is_closed = order, threading.Lock(), False
        self.process = self._started()

    def supervise(self) -> None:
        threading.Thread(target=self._restart_on_death, daemon=True).start()

    def close(self) -> None:
        with self._lock, self.process:  # which closes the pipe, and waits
            self._is_closed = True
            self.process.kill()

    def _restart_on_death(self) -> None:
        while True:
            self.process.wait()
            with self._lock, self.process:
                if self._is_closed:
                    return
                self.process = self._started()

    def _started(self) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,  # a task's error reaches the user through the client
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C is the client's to handle
        )
        assert process.stdin
        with suppress(BrokenPipeError):  # its death will be seen
            process.stdin.write(pickle.dumps(vars(self._order)))
        return process


@contextmanager
def worker_processes(client: Client, threads: Sequence[int], config: dict[str, Any]) -> Iterator[None]:
    """One with each of these numbers of threads, all joined to the client's scheduler."""
    address = str(client.scheduler.address)  # type: ignore[union-attr]
    with ExitStack() as stack:
        orders = (Order(address, client.security, count, config) for count in threads)
        workers = [stack.enter_context(closing(WorkerProcess(order))) for order in orders]
        while len(client.nthreads()) < len(workers):
            for status in (worker.process.poll() for worker in workers):
                if status is not None:
                    raise Failure(f"a worker process ended as it started (status {status}); use fewer --workers")
            time.sleep(0.02)
        for worker in workers:
            worker.supervise()
        yield


async def _work(order: Order) -> None:
    options = LOOPBACK | {"security": order.security, "nthreads": order.threads, "memory_limit": 0}
    async with Worker(order.scheduler, **options) as worker:  # type: ignore[arg-type]
        await worker.finished()


def _main() -> None:
    order = Order(**pickle.load(sys.stdin.buffer))

    def end_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()
    clear_errors_on_close()
    with dask.config.set(order.config):
        asyncio.run(_work(order))
    os._exit(0)  # without waiting for tasks in hand


if __name__ == "__main__":
    _main()

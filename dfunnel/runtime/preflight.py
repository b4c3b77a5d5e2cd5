"""What must hold on every worker before it does any work."""

import functools
from dataclasses import dataclass

from distributed import Client, get_worker

from dfunnel.errors import Failure, Refusal
from dfunnel.files.location import Location
from dfunnel.runtime.cluster import reuse_memory
from dfunnel.version import code_version


@dataclass(frozen=True)
class Needs:
    code: str
    paths: tuple[tuple[str, Location], ...]  # what each is for, and a file or folder that the client can see there

    def unmet(self) -> str:
        if code_version() != self.code:
            return f"runs dfunnel {code_version()}, but this is {self.code}; install the same one everywhere"
        for purpose, path in self.paths:
            try:
                if not path.exists():
                    return f"cannot see {purpose} at {path}; use a path or a bucket that all workers share"
            except Exception as error:
                return f"cannot reach {purpose} at {path}: {error}"
        return ""

    def check_cluster(self, client: Client) -> None:
        try:
            client.run_on_scheduler(code_version)
        except ImportError as error:
            raise Refusal(f"the scheduler cannot run dfunnel ({error}); install it there") from None
        for worker, answer in sorted(client.run(self.unmet, on_error="return").items()):
            if isinstance(answer, OSError):  # it has just left, as an adaptive cluster's idle workers do
                continue
            if isinstance(answer, BaseException):
                answer = f"cannot run dfunnel {self.code} ({type(answer).__name__}: {answer}); install it there"
            if answer:
                raise Refusal(f"the worker {worker} {answer}")


@functools.lru_cache(maxsize=16)
def prepare_worker(needs: Needs) -> None:
    """Once a job on each worker, so that one which joins late is checked too, and never writes to a disk of its own."""
    if unmet := needs.unmet():
        raise Failure(f"the worker {get_worker().address} {unmet}")
    reuse_memory()

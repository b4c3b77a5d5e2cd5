"""Add up tasks' results on the cluster, by a tree that grows as they arrive, so that it never holds them all."""

from collections.abc import Callable, Sequence

from distributed import Future

from dfunnel.runtime.tasks import Partial

FAN_IN = 8  # few tasks, and few sums in memory at once
HEIGHT = 2  # then the client takes a sum, so that a lost worker costs at most 64 tasks, and the graph stays small


class Reduction:
    def __init__(self, submit: Callable[[Sequence[Future[Partial]]], Future[Partial]]) -> None:
        """`submit` starts a task that adds some up."""
        self._submit = submit
        self._tiers: list[list[Future[Partial]]] = [[] for _ in range(HEIGHT + 1)]

    def add(self, future: Future[Partial]) -> list[Future[Partial]]:
        """Returns the sums that are ready for the client."""
        tiers = self._tiers
        tiers[0].append(future)
        for height in range(HEIGHT):
            if len(tiers[height]) > FAN_IN:
                tiers[height + 1].append(self._submit(tiers[height][:FAN_IN]))
                del tiers[height][:FAN_IN]
        ready = [each for each in tiers[HEIGHT] if each.done()]
        tiers[HEIGHT] = [each for each in tiers[HEIGHT] if each not in ready]
        return ready

    def rest(self) -> list[Future[Partial]]:
        return [future for tier in self._tiers for future in tier]

"""Decides which worker does which job next. It knows nothing of Ray, cases or clocks."""

from __future__ import annotations

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

W = TypeVar("W", bound=Hashable)
J = TypeVar("J")


@dataclass(frozen=True)
class Capacity:
    """What a worker can take. Each running job uses one of its slots, and one of its host's cores."""

    queues: Collection[Hashable]
    slots: int
    host: str
    cores: int


class Scheduler(Generic[W, J]):
    """Starts the longest waiting job that some worker has room for, so that short ones fill the end."""

    def __init__(self) -> None:
        self._workers: dict[W, Capacity] = {}
        self._queues: defaultdict[Hashable, list[tuple[float, int, J]]] = defaultdict(list)
        self._order = itertools.count()
        self._running: Counter[W] = Counter()
        self._busy_cores: Counter[str] = Counter()

    def offer(self, worker: W, capacity: Capacity) -> None:
        """Adds a worker, or changes what it takes from now on."""
        self._workers[worker] = capacity

    def submit(self, queue: Hashable, cost: float, job: J) -> None:
        heapq.heappush(self._queues[queue], (-cost, next(self._order), job))

    def finished(self, worker: W) -> None:
        """One of the worker's jobs has ended, in whatever way."""
        self._running[worker] -= 1
        self._busy_cores[self._workers[worker].host] -= 1

    @property
    def running(self) -> int:
        return self._running.total()

    def assign(self) -> Iterator[tuple[W, J]]:
        """The jobs to start now."""
        while choice := min(self._choices(), key=lambda choice: choice[0], default=None):
            _, worker, queue = choice
            self._running[worker] += 1
            self._busy_cores[self._workers[worker].host] += 1
            yield worker, heapq.heappop(self._queues[queue])[2]

    def _choices(self) -> Iterator[tuple[tuple[float, int, int], W, Hashable]]:
        for worker, capacity in self._workers.items():
            if self._running[worker] < capacity.slots and self._busy_cores[capacity.host] < capacity.cores:
                for queue in capacity.queues:
                    if waiting := self._queues[queue]:
                        yield (*waiting[0][:2], self._running[worker]), worker, queue

    def stranded(self) -> Iterator[J]:
        """Takes out the jobs that no worker can do."""
        served = {queue for capacity in self._workers.values() for queue in capacity.queues}
        for queue in [queue for queue in self._queues if queue not in served]:
            yield from (job for _, _, job in sorted(self._queues.pop(queue)))

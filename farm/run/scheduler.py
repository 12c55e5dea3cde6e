"""Decides which worker does which job next. It knows nothing of Ray, cases or clocks."""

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
    host: Hashable
    cores: int


class Scheduler(Generic[W, J]):
    """Starts the heaviest waiting job that some worker has room for.

    A job's weight is usually its expected duration, so long jobs start first and short ones fill the end of the run. No
    step looks at more than one host's workers, so its cost does not grow with the cluster.
    """

    def __init__(self) -> None:
        self._workers: dict[W, Capacity] = {}
        self._neighbours: defaultdict[Hashable, dict[W, None]] = defaultdict(dict)
        self._queues: defaultdict[Hashable, list[tuple[float, int, J]]] = defaultdict(list)
        #: For each queue: how many workers serve it, and those with room, the longest waiting first.
        self._served: Counter[Hashable] = Counter()
        self._free: defaultdict[Hashable, dict[W, None]] = defaultdict(dict)
        self._order = itertools.count()
        self._running: Counter[W] = Counter()
        self._busy_cores: Counter[Hashable] = Counter()
        self.running = 0

    def offer(self, worker: W, capacity: Capacity) -> None:
        """Adds a worker, or changes which queues it takes from."""
        for queue in self._workers[worker].queues if worker in self._workers else ():
            self._served[queue] -= 1
            self._free[queue].pop(worker, None)
        self._served.update(capacity.queues)
        self._workers[worker] = capacity
        self._neighbours[capacity.host][worker] = None
        self._count(worker, 0)

    def submit(self, queue: Hashable, weight: float, job: J) -> None:
        heapq.heappush(self._queues[queue], (-weight, next(self._order), job))

    def finished(self, worker: W) -> None:
        """Frees a slot, after one of the worker's jobs has ended for any reason."""
        self._count(worker, -1)

    def _count(self, worker: W, jobs: int) -> None:
        host = self._workers[worker].host
        self.running += jobs
        self._running[worker] += jobs
        self._busy_cores[host] += jobs
        for each in self._neighbours[host]:
            capacity = self._workers[each]
            has_room = self._running[each] < capacity.slots and self._busy_cores[host] < capacity.cores
            for queue in capacity.queues:
                if not has_room or (each == worker and jobs > 0):
                    self._free[queue].pop(each, None)
                if has_room:
                    self._free[queue].setdefault(each)

    def assign(self) -> Iterator[tuple[W, J]]:
        """The jobs to start now."""
        while ready := [queue for queue, waiting in self._queues.items() if waiting and self._free[queue]]:
            queue = min(ready, key=lambda queue: self._queues[queue][0][:2])
            worker = next(iter(self._free[queue]))
            self._count(worker, 1)
            yield worker, heapq.heappop(self._queues[queue])[2]

    @property
    def waiting(self) -> bool:
        return any(self._queues.values())

    def stranded(self, awaited: Collection[Hashable] = ()) -> Iterator[J]:
        """Removes and returns the jobs that no worker can do, except those in the `awaited` queues."""
        return self._take([queue for queue in self._queues if not (self._served[queue] or queue in awaited)])

    def clear(self) -> Iterator[J]:
        """Removes and returns all waiting jobs."""
        return self._take(list(self._queues))

    def _take(self, queues: list[Hashable]) -> Iterator[J]:
        return (job for queue in queues for _, _, job in sorted(self._queues.pop(queue)))

"""A run's actor on one host. It holds the run's files and its supervisors, and never imports torch."""

import contextlib
import itertools
import os
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from farm.model import Case, Group, Reason, Result, Status, registry
from farm.model.protocol import ListingOptions, Repro, Supervisor, WorkerFailed, WorkerInfo, WorkerSpec
from farm.model.run import Priority
from farm.system import cache

from . import access, bundle, leases

_BUNDLES_KEPT = 12
_POLL_SECONDS = 0.5


@dataclass
class _Worker:
    spec: WorkerSpec
    supervisor: Supervisor
    semaphores: Sequence[leases.PrioritySemaphore] = ()
    closed: bool = False


class Agent:
    def __init__(self, session: str, run: str, priority: Priority) -> None:
        """`session` is Ray's folder on this node, which all runs share."""
        self._folder = Path(session, "leases")
        self._run = run
        self._priority = priority
        self._workers: dict[int, _Worker] = {}
        self._numbers = itertools.count()
        self._cache = cache.DiskCache(cache.folder("bundles"), _BUNDLES_KEPT)
        self._arriving: dict[str, IO[bytes]] = {}
        threading.Thread(target=_end_with_node, args=(os.getppid(),), daemon=True).start()

    def labels(self) -> dict[str, str]:
        return access.labels()

    def place_of(self, digest: str) -> str | None:
        found = self._cache.get(digest)
        return str(found) if found else None

    def receive(self, digest: str, piece: bytes) -> None:
        if digest not in self._arriving:
            self._arriving[digest] = tempfile.NamedTemporaryFile()  # noqa: SIM115  (closed in unpack)
        self._arriving[digest].write(piece)

    def unpack(self, digest: str) -> str:
        with self._arriving.pop(digest) as archive:
            archive.flush()
            return str(self._cache.make(digest, partial(bundle.unpack, Path(archive.name))))

    def start(self, spec: WorkerSpec) -> int:
        self._workers[number := next(self._numbers)] = _Worker(spec, registry.start_supervisor(spec))
        return number

    def describe(self, number: int, hardware: str) -> WorkerInfo:
        worker = self._workers[number]
        info = worker.supervisor.describe()
        device = leases.PrioritySemaphore(self._folder / f"{hardware}-{worker.spec.device_index}", info.slots)
        cores = leases.PrioritySemaphore(self._folder / "cores", info.cores)
        worker.semaphores = [device, cores] if info.slots < info.cores else [cores]
        return info

    @contextlib.contextmanager
    def _lease(self, number: int, what: str) -> Iterator[Supervisor]:
        worker = self._workers[number]
        purpose = f"{self._run}: {worker.spec.backend.name}, {what}"
        with contextlib.ExitStack() as held:
            for semaphore in worker.semaphores:
                held.enter_context(semaphore.lease(self._priority, purpose, lambda: not worker.closed))
            yield worker.supervisor

    def list_cases(self, number: int, groups: Sequence[Group], options: ListingOptions) -> list[list[Case]]:
        with self._lease(number, "list cases") as supervisor:
            return supervisor.list_cases(groups, options)

    def run_alone(self, number: int, case: Case, after: Sequence[Case]) -> Result:
        with self._lease(number, "run alone") as supervisor:
            return supervisor.run_alone(case, after)

    def prerequisites(self, number: int, case: Case, status: Status, reason: Reason | None) -> list[Case]:
        with self._lease(number, "prerequisites") as supervisor:
            return supervisor.prerequisites(case, status, reason)

    def reproduce(self, number: int, case: Case, budget: float) -> Repro:
        with self._lease(number, "reproduce") as supervisor:
            return supervisor.reproduce(case, budget)

    def run(self, number: int, cases: Sequence[Case]) -> Iterator[list[Result] | WorkerFailed]:
        with self._lease(number, f"{len(cases):,} cases from {cases[0].op}") as supervisor:
            yield from supervisor.run(cases)

    def close(self, number: int) -> None:
        self._workers[number].closed = True
        self._workers[number].supervisor.close()


def _end_with_node(parent: int) -> None:
    """Ray ends an orphan only if process 1 has adopted it. In a desktop session, systemd's user process does that."""
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    os._exit(1)


def activity(session: str) -> list[str]:
    """What this host's cores are leased for."""
    return leases.purposes(Path(session, "leases", "cores"))

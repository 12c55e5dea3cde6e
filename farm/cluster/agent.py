"""A run's actor on one host. It holds the run's files and its supervisors, and never imports torch."""

from __future__ import annotations

import contextlib
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from farm.model import Case, Result, registry
from farm.model.protocol import Supervisor, WorkerFailed, WorkerInfo, WorkerSpec
from farm.model.run import Priority
from farm.system.cache import DiskCache

from . import access, bundle, leases

_CARGOES_KEPT = 12


@dataclass
class _Seat:
    assignment: WorkerSpec
    supervisor: Supervisor
    gates: Sequence[leases.PrioritySemaphore] = ()
    closed: bool = False


class Agent:
    def __init__(self, folder: str, run: str, priority: Priority) -> None:
        """`folder` is one that all runs on this node share."""
        self._folder = Path(folder)
        self._run = run
        self._priority = priority
        self._seats: dict[int, _Seat] = {}
        self._numbers = itertools.count()
        self._shelf = DiskCache("cargo", _CARGOES_KEPT)
        self._arriving: dict[str, IO[bytes]] = {}

    def labels(self) -> dict[str, str]:
        return access.labels()

    def place_of(self, digest: str) -> str | None:
        found = self._shelf.get(digest)
        return str(found) if found else None

    def receive(self, digest: str, piece: bytes) -> None:
        if digest not in self._arriving:
            self._arriving[digest] = tempfile.NamedTemporaryFile()  # noqa: SIM115  (closed in unpack)
        self._arriving[digest].write(piece)

    def unpack(self, digest: str) -> str:
        with self._arriving.pop(digest) as archive:
            archive.flush()
            return str(self._shelf.make(digest, partial(bundle.unpack, Path(archive.name))))

    def start(self, assignment: WorkerSpec) -> int:
        self._seats[number := next(self._numbers)] = _Seat(assignment, registry.start_supervisor(assignment))
        return number

    def survey(self, number: int, hardware: str) -> WorkerInfo:
        seat = self._seats[number]
        survey = seat.supervisor.survey()
        device = [leases.PrioritySemaphore(self._folder / f"{hardware}-{seat.assignment.device_index}", survey.slots)]
        seat.gates = [
            *device * (survey.slots < survey.cores),
            leases.PrioritySemaphore(self._folder / "cores", survey.cores),
        ]
        return survey

    @contextlib.contextmanager
    def _leased(self, number: int, what: str) -> Iterator[Supervisor]:
        seat = self._seats[number]
        purpose = f"{self._run}: {seat.assignment.backend.name}, {what}"
        with contextlib.ExitStack() as held:
            for gate in seat.gates:
                held.enter_context(gate.lease(self._priority, purpose, lambda: not seat.closed))
            yield seat.supervisor

    def call(self, number: int, method: str, *args: Any) -> Any:
        with self._leased(number, method.replace("_", " ")) as supervisor:
            return getattr(supervisor, method)(*args)

    def run(self, number: int, cases: Sequence[Case]) -> Iterator[list[Result] | WorkerFailed]:
        with self._leased(number, f"{len(cases):,} cases from {cases[0].op}") as supervisor:
            yield from supervisor.run(cases)

    def close(self, number: int) -> None:
        self._seats[number].closed = True
        self._seats[number].supervisor.close()


def folder_of(node: Any) -> str:
    return str(Path(node.session_dir, "leases"))


def activity(folder: str) -> list[str]:
    """What this host's cores are leased for."""
    return leases.purposes(Path(folder, "cores"))

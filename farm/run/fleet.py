"""Finds a worker for each device of each backend, on each host, and sorts them into columns."""

from __future__ import annotations

import re
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

from farm.model import registry
from farm.model.config import BackendConfig
from farm.model.errors import UsageError
from farm.model.protocol import SuiteSpec, Supervisor, WorkerInfo, WorkerLost, WorkerSpec

from .interrupt import Interrupted

_MOST_AT_ONCE = 1024
# Once some host has answered in full, the others have this long to do so before a run starts without them.
_SECONDS_OF_GRACE = 15.0


class Host(Hashable, Protocol):
    name: str

    @property
    def lost(self) -> str:
        """Why it can no longer be reached, or nothing."""

    def devices(self, backend: BackendConfig) -> Sequence[int] | None:
        """The numbers of those that it offers for a backend. None means whatever it has."""

    def start(self, backend: BackendConfig, assignment: WorkerSpec) -> Supervisor: ...


@dataclass(eq=False)
class _ThisHost:
    starter: Callable[[WorkerSpec], Supervisor]
    name: str = field(default_factory=socket.gethostname)
    lost: str = ""

    def devices(self, backend: BackendConfig) -> None:
        return None

    def start(self, backend: BackendConfig, assignment: WorkerSpec) -> Supervisor:
        return self.starter(assignment)


@dataclass(frozen=True, eq=False)
class WorkerHandle:
    """A worker, and the way to reach it."""

    backend: BackendConfig
    supervisor: Supervisor
    survey: WorkerInfo
    host: Host
    #: Which of its host's devices it is.
    number: int = 0

    @property
    def problem(self) -> str:
        """Why it takes no cases, if it does not."""
        return self.survey.bad_input or self.survey.worker.problem

    @property
    def is_absent(self) -> bool:
        return not (self.survey.devices or self.survey.bad_input)

    @property
    def advice(self) -> str:
        lacks_driver = self.is_absent or self.survey.bundled
        return registry.backend_kinds()[self.backend.kind].how_to_get if lacks_driver else ""


class Fleet:
    """Owns the supervisors that it starts. Leaving it as a context ends them all. This one has only this host."""

    def __init__(self, start: Callable[[WorkerSpec], Supervisor], stop: threading.Event) -> None:
        self._here = _ThisHost(start)
        self.stop = stop
        self._supervisors: list[Supervisor] = []
        self._threads = ThreadPoolExecutor(_MOST_AT_ONCE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        self._threads.shutdown()

    def hosts(self) -> Sequence[Host]:
        return [self._here]

    def close(self) -> None:
        supervisors, self._supervisors = self._supervisors, []
        with ThreadPoolExecutor(_MOST_AT_ONCE) as threads:
            list(threads.map(lambda supervisor: supervisor.close(), supervisors))

    def enlist(self, host: Host, backend: BackendConfig, assignment: WorkerSpec) -> Future[WorkerHandle]:
        self._supervisors.append(supervisor := host.start(backend, assignment))
        number = assignment.device_index
        return self._threads.submit(lambda: WorkerHandle(backend, supervisor, supervisor.survey(), host, number))

    def gather(
        self, backends: Sequence[BackendConfig], suites: tuple[SuiteSpec, ...], seed: int = 0, timeout: float = 60.0
    ) -> list[WorkerHandle]:
        return WorkerDiscovery(self, backends, suites, seed, timeout).first()


class WorkerDiscovery:
    """Surveys the devices of each host that the fleet has or gains, all in parallel."""

    def __init__(
        self, fleet: Fleet, backends: Sequence[BackendConfig], suites: tuple[SuiteSpec, ...], seed: int, timeout: float
    ) -> None:
        self._fleet = fleet
        self._assignments = [(x, WorkerSpec(x.spec, suites, 0, seed, timeout)) for x in backends]
        self._asked: set[Host] = set()
        self._pending: dict[Future[WorkerHandle], tuple[Host, BackendConfig]] = {}
        #: What became of the surveys that did not end.
        self.losses: list[str] = []

    def is_pending(self, backend: BackendConfig) -> bool:
        return any(each is backend for _, each in self._pending.values())

    def first(self) -> list[WorkerHandle]:
        """Those that a run starts with, in the order of the backends."""
        found, deadline = self.arrivals(), float("inf")
        while self._pending and time.monotonic() < deadline:
            wait(self._pending, timeout=0.1, return_when=FIRST_COMPLETED)
            if self._fleet.stop.is_set():
                raise Interrupted
            found += self.arrivals()
            if {member.host for member in found} - {host for host, _ in self._pending.values()}:
                deadline = min(deadline, time.monotonic() + _SECONDS_OF_GRACE)
        order = [backend.spec.name for backend, _ in self._assignments]
        return sorted(found, key=lambda x: (order.index(x.backend.spec.name), x.host.name, x.number))

    def arrivals(self) -> list[WorkerHandle]:
        """Those that have answered since it was last asked. It does not wait."""
        for host in self._fleet.hosts():
            if host not in self._asked:
                self._asked.add(host)
                for backend, _ in self._assignments:
                    offered = host.devices(backend)
                    self._enlist(host, backend, [0] if offered is None else offered)
        arrived = []
        for future in [future for future in self._pending if future.done()]:
            host, backend = self._pending.pop(future)
            try:
                arrived.append(member := future.result())
            except WorkerLost as lost:
                self.losses.append(f"{backend.spec.name} on {host.name} could not start: {lost}.")
                continue
            # A host that offers whatever it has learns from the first device how many there are.
            if member.number == 0 and host.devices(backend) is None:
                self._enlist(host, backend, range(1, member.survey.devices))
        return arrived

    def _enlist(self, host: Host, backend: BackendConfig, numbers: Sequence[int]) -> None:
        assignment = next(x for each, x in self._assignments if each is backend)
        for number in numbers:
            self._pending[self._fleet.enlist(host, backend, replace(assignment, device_index=number))] = host, backend


def without_broken_bundled(members: Sequence[WorkerHandle]) -> tuple[list[WorkerHandle], list[str]]:
    """The workers to use, and the notes on their drivers.

    A broken driver that came with the farm is not the user's concern. It stays only to fail a backend that was asked
    for and has no other device.
    """

    def is_left_out(member: WorkerHandle) -> bool:
        has_other = any(x.backend is member.backend and not (x.problem and x.survey.bundled) for x in members)
        return bool(member.problem and member.survey.bundled) and (has_other or not member.backend.required)

    notes = [f"{x.backend.spec.name}: {note}" for x in members for note in x.survey.notes]
    notes += [broken_bundled_note(member) for member in members if is_left_out(member)]
    return [member for member in members if not is_left_out(member)], list(dict.fromkeys(notes))


def broken_bundled_note(member: WorkerHandle) -> str:
    worker = member.survey.worker
    what = f"the driver that came with the farm, {worker.driver}, is left out on {worker.host}"
    return f"{member.backend.spec.name}: {what}: {member.problem.rstrip('.')}. {member.advice}"


def usable_workers(members: Sequence[WorkerHandle]) -> list[WorkerHandle]:
    """Refuses broken files. Leaves out the absent backends that nobody asked for, or that another host has."""

    def able_elsewhere(member: WorkerHandle) -> bool:
        return any(x.backend is member.backend and x.host is not member.host and not x.problem for x in members)

    for member in members:
        if member.survey.bad_input and not able_elsewhere(member):
            raise UsageError(member.survey.bad_input)
    asked = [member for member in members if member.backend.required or not member.is_absent]
    return [member for member in asked if member.survey.worker.device or not able_elsewhere(member)]


def assign_columns(members: Sequence[WorkerHandle], taken: Collection[str] = ()) -> dict[str, list[WorkerHandle]]:
    """Like devices share their backend's name. Unlike ones get one each, such as `opencl.pocl`."""
    alike: dict[tuple[str, str, str], list[WorkerHandle]] = {}
    for member in members:
        worker = member.survey.worker
        alike.setdefault((worker.backend, worker.device, worker.driver), []).append(member)
    kinds = Counter([*(backend for backend, _, _ in alike), *(name.partition(".")[0] for name in taken)])
    labels = Counter((backend, group[0].survey.label) for (backend, _, _), group in alike.items())
    named: dict[str, list[WorkerHandle]] = {}
    for (backend, device, _), group in alike.items():
        label = group[0].survey.label
        # Two devices of one driver have the same label.
        words = label if label and labels[backend, label] == 1 else f"{label} {device}"
        suffix = "-".join(re.findall("[a-z0-9]+", words.lower())) or "broken"
        name = backend if kinds[backend] == 1 else f"{backend}.{suffix}"
        candidates = [name, *(f"{name}-{n}" for n in range(2, len(alike) + len(taken) + 2))]
        named[next(each for each in candidates if each not in named and each not in taken)] = group
    return named

"""Finds a worker for each device of each backend, on each host, and sorts them into columns."""

import math
import re
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeVar

from farm.model import backend_of, registry
from farm.model.config import BackendConfig
from farm.model.errors import UsageError
from farm.model.protocol import BackendSpec, SuiteSpec, Supervisor, WorkerInfo, WorkerLost, WorkerSpec
from farm.system.interrupt import Interrupted, stop_requests

J = TypeVar("J")
T = TypeVar("T")
_MOST_AT_ONCE, _POLL_SECONDS = 1024, 0.1
# Once some host has answered in full, the others have this long to do so before a run starts without them.
_SECONDS_OF_GRACE = 15.0


class Host:
    """This host. A subclass stands for each host of a cluster."""

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def lost(self) -> str:
        """Why the host can no longer be reached, or an empty string."""
        return ""

    def devices(self, backend: BackendConfig) -> Sequence[int] | None:
        """The numbers of the devices that the host offers for a backend. None means all that it has."""
        return None


@dataclass(frozen=True, eq=False)
class WorkerHandle:
    """A worker, and the way to reach it."""

    backend: BackendConfig
    supervisor: Supervisor
    info: WorkerInfo
    host: Host
    #: Which of its host's devices it is.
    number: int = 0

    @property
    def problem(self) -> str:
        """Why the worker cannot run cases, or an empty string."""
        return self.info.bad_input or self.info.worker.problem

    @property
    def is_absent(self) -> bool:
        return not (self.info.devices or self.info.bad_input)

    @property
    def advice(self) -> str:
        lacks_driver = self.is_absent or self.info.bundled
        return self.backend.kind_info.how_to_get if lacks_driver else ""


class Fleet:
    """Starts supervisors, and closes them all on exit. This base class uses only the local host."""

    #: Whether its workers get a copy of the user's files, so that a later edit does not reach them.
    copies_files = False

    def __init__(self, start: Callable[[WorkerSpec], Supervisor], stop: threading.Event) -> None:
        self._here, self._start = Host(socket.gethostname()), start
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

    def _supervisor(self, host: Host, backend: BackendConfig, worker_spec: WorkerSpec) -> Supervisor:
        return self._start(worker_spec)

    def start_worker(self, host: Host, backend: BackendConfig, worker_spec: WorkerSpec) -> Future[WorkerHandle]:
        self._supervisors.append(supervisor := self._supervisor(host, backend, worker_spec))
        number = worker_spec.device_index
        return self._threads.submit(lambda: WorkerHandle(backend, supervisor, supervisor.describe(), host, number))

    def run_all(
        self, work: Callable[[J], T], jobs: Iterable[J], at_once: int = 1, deadline: float = math.inf
    ) -> list[T]:
        """Does the jobs in threads. At a stop or at the deadline, it closes the workers and returns no answers."""
        with ThreadPoolExecutor(max(at_once, 1)) as threads:
            futures = [threads.submit(work, job) for job in jobs]
            while wait(futures, timeout=_POLL_SECONDS).not_done:
                if self.stop.is_set() or time.monotonic() > deadline:
                    self.close()
        return [] if self.stop.is_set() or time.monotonic() > deadline else [future.result() for future in futures]

    def gather(
        self, backends: Sequence[BackendConfig], suites: tuple[SuiteSpec, ...], seed: int = 0, timeout: float = 60.0
    ) -> list[WorkerHandle]:
        spec = partial(WorkerSpec, suites=suites, seed=seed, timeout=timeout)
        return WorkerDiscovery(self, backends, spec).initial_workers()


class WorkerDiscovery:
    """Starts a worker for each device of each host, in parallel, including hosts that join later."""

    def __init__(self, fleet: Fleet, backends: Sequence[BackendConfig], spec: Callable[[BackendSpec], WorkerSpec]):
        """`spec` gives the spec of a backend's first worker."""
        self._fleet = fleet
        self._backends = backends
        self._spec = spec
        self._asked: set[Host] = set()
        self._pending: dict[Future[WorkerHandle], tuple[Host, BackendConfig]] = {}
        #: A message for each worker that could not start.
        self.losses: list[str] = []

    def is_pending(self, backend: BackendConfig) -> bool:
        return any(each is backend for _, each in self._pending.values())

    def initial_workers(self) -> list[WorkerHandle]:
        """Waits for the workers that a run starts with, and returns them in the order of the backends."""
        found, deadline = self.new_workers(), float("inf")
        while self._pending and time.monotonic() < deadline:
            wait(self._pending, timeout=_POLL_SECONDS, return_when=FIRST_COMPLETED)
            if self._fleet.stop.is_set():
                raise Interrupted
            found += self.new_workers()
            if {handle.host for handle in found} - {host for host, _ in self._pending.values()}:
                deadline = min(deadline, time.monotonic() + _SECONDS_OF_GRACE)
        order = [backend.spec.name for backend in self._backends]
        return sorted(found, key=lambda x: (order.index(x.backend.spec.name), x.host.name, x.number))

    def new_workers(self) -> list[WorkerHandle]:
        """The workers that have become ready since the last call. It does not wait."""
        for host in self._fleet.hosts():
            if host not in self._asked:
                self._asked.add(host)
                for backend in self._backends:
                    offered = host.devices(backend)
                    self._start_workers(host, backend, [0] if offered is None else offered)
        arrived = []
        for future in [future for future in self._pending if future.done()]:
            host, backend = self._pending.pop(future)
            try:
                arrived.append(handle := future.result())
            except WorkerLost as lost:
                self.losses.append(f"{backend.spec.name} on {host.name} could not start: {lost}.")
                continue
            # If the host does not list its devices, the first worker reports how many there are.
            if handle.number == 0 and host.devices(backend) is None:
                self._start_workers(host, backend, range(1, handle.info.devices))
        return arrived

    def _start_workers(self, host: Host, backend: BackendConfig, numbers: Sequence[int]) -> None:
        for number in numbers:
            started = self._fleet.start_worker(host, backend, replace(self._spec(backend.spec), device_index=number))
            self._pending[started] = host, backend


def local_workers(backends: Sequence[BackendConfig]) -> list[WorkerHandle]:
    """Tests this host's devices, and closes their workers again."""
    with stop_requests() as stop, Fleet(registry.start_supervisor, stop) as fleet:
        return fleet.gather(backends, suites=())


def without_broken_bundled(handles: Sequence[WorkerHandle]) -> tuple[list[WorkerHandle], list[str]]:
    """The workers to use, and the notes on their drivers.

    A broken driver that came with the farm is not the user's concern. It stays only to fail a backend that was asked
    for and has no other device.
    """

    def is_left_out(handle: WorkerHandle) -> bool:
        has_other = any(x.backend is handle.backend and not (x.problem and x.info.bundled) for x in handles)
        return bool(handle.problem and handle.info.bundled) and (has_other or not handle.backend.required)

    notes = [f"{x.backend.spec.name}: {note}" for x in handles for note in x.info.notes]
    notes += [broken_bundled_note(handle) for handle in handles if is_left_out(handle)]
    return [handle for handle in handles if not is_left_out(handle)], list(dict.fromkeys(notes))


def broken_bundled_note(handle: WorkerHandle) -> str:
    worker = handle.info.worker
    what = f"the driver that came with the farm, {worker.driver}, is left out on {worker.host}"
    return f"{handle.backend.spec.name}: {what}: {handle.problem.rstrip('.')}. {handle.advice}"


def usable_workers(handles: Sequence[WorkerHandle]) -> list[WorkerHandle]:
    """Leaves out absent backends that nobody asked for, or that another host has. Raises for a broken suite."""

    def able_elsewhere(handle: WorkerHandle) -> bool:
        return any(x.backend is handle.backend and x.host is not handle.host and not x.problem for x in handles)

    for handle in handles:
        if handle.info.bad_input and not able_elsewhere(handle):
            raise UsageError(handle.info.bad_input)
    asked = [handle for handle in handles if handle.backend.required or not handle.is_absent]
    return [handle for handle in asked if handle.info.worker.device or not able_elsewhere(handle)]


def assign_columns(handles: Sequence[WorkerHandle], taken: Collection[str] = ()) -> dict[str, list[WorkerHandle]]:
    """Identical devices share their backend's column. Different ones get a column each, such as `opencl.pocl`."""
    alike: dict[tuple[str, str, str], list[WorkerHandle]] = {}
    for handle in handles:
        worker = handle.info.worker
        alike.setdefault((worker.backend, worker.device, worker.driver), []).append(handle)
    kinds = Counter([*(backend for backend, _, _ in alike), *(backend_of(name) for name in taken)])
    labels = Counter((backend, group[0].info.label) for (backend, _, _), group in alike.items())
    named: dict[str, list[WorkerHandle]] = {}
    for (backend, device, _), group in alike.items():
        label = group[0].info.label
        # Two devices of one driver have the same label.
        words = label if label and labels[backend, label] == 1 else f"{label} {device}"
        suffix = "-".join(re.findall("[a-z0-9]+", words.lower())) or "broken"
        name = backend if kinds[backend] == 1 else f"{backend}.{suffix}"
        candidates = [name, *(f"{name}-{n}" for n in range(2, len(alike) + len(taken) + 2))]
        named[next(each for each in candidates if each not in named and each not in taken)] = group
    return named

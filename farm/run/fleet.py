"""Finds a worker for each device of each backend, and sorts them into columns."""

from __future__ import annotations

import re
import socket
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from farm import plugins
from farm.config import Backend
from farm.errors import UsageError
from farm.protocol import Assignment, SuiteSpec, Supervisor, Survey, WorkerLost
from farm.words import Worker

from .interrupt import Interrupted

_MOST_AT_ONCE = 64


@dataclass(frozen=True, eq=False)
class Member:
    """A worker, and the way to reach it."""

    backend: Backend
    supervisor: Supervisor
    survey: Survey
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
        return plugins.backend_kinds()[self.backend.kind].how_to_get if self.is_absent else ""


class Fleet:
    """Owns the supervisors that it starts. Leaving it as a context ends them all."""

    def __init__(self, start: Callable[[Assignment], Supervisor], stop: threading.Event) -> None:
        self._start = start
        self._stop = stop
        self._supervisors: list[Supervisor] = []
        self._threads = ThreadPoolExecutor(_MOST_AT_ONCE)

    def __enter__(self) -> Fleet:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        self._threads.shutdown()

    def close(self) -> None:
        supervisors, self._supervisors = self._supervisors, []
        with ThreadPoolExecutor(_MOST_AT_ONCE) as threads:
            list(threads.map(lambda supervisor: supervisor.close(), supervisors))

    def gather(
        self, backends: Sequence[Backend], suites: tuple[SuiteSpec, ...], seed: int = 0, timeout: float = 60.0
    ) -> list[Member]:
        """Surveys each backend's first device, and then the others that it reports, all in parallel."""
        pending: dict[Future[Survey], tuple[Backend, int, Supervisor]] = {}
        members: dict[tuple[int, int], Member] = {}

        def enlist(backend: Backend, index: int) -> None:
            assignment = Assignment(backend.spec, suites, plugins.part("kernel-library"), index, seed, timeout)
            self._supervisors.append(supervisor := self._start(assignment))
            pending[self._threads.submit(_survey, supervisor, backend)] = (backend, index, supervisor)

        for backend in backends:
            enlist(backend, 0)
        while pending:
            done = wait(pending, timeout=0.1, return_when=FIRST_COMPLETED).done
            if self._stop.is_set():
                raise Interrupted
            for future in done:
                backend, index, supervisor = pending.pop(future)
                members[backends.index(backend), index] = Member(backend, supervisor, future.result(), index)
                for other in range(1, future.result().devices if index == 0 else 0):
                    enlist(backend, other)
        return [members[key] for key in sorted(members)]


def _survey(supervisor: Supervisor, backend: Backend) -> Survey:
    try:
        return supervisor.survey()
    except WorkerLost as lost:
        return Survey(Worker(backend.spec.name, socket.gethostname(), problem=f"it was lost: {lost}"), devices=1)


def wanted(members: Sequence[Member]) -> list[Member]:
    """Leaves out the absent backends that nobody asked for, and refuses broken files."""
    for member in members:
        if member.survey.bad_input:
            raise UsageError(member.survey.bad_input)
    return [member for member in members if member.backend.required or not member.is_absent]


def columns(members: Sequence[Member]) -> dict[str, list[Member]]:
    """Like devices share their backend's name. Unlike ones get one each, such as `opencl.pocl`."""
    alike: dict[tuple[str, str, str], list[Member]] = {}
    for member in members:
        worker = member.survey.worker
        alike.setdefault((worker.backend, worker.device, worker.driver), []).append(member)
    kinds = Counter(backend for backend, _, _ in alike)
    labels = Counter((backend, group[0].survey.label) for (backend, _, _), group in alike.items())
    used: Counter[str] = Counter()
    named = {}
    for (backend, device, _), group in alike.items():
        label = group[0].survey.label
        # Two devices of one driver have the same label.
        words = label if label and labels[backend, label] == 1 else f"{label} {device}"
        name = (
            backend
            if kinds[backend] == 1
            else f"{backend}.{'-'.join(re.findall('[a-z0-9]+', words.lower())) or 'broken'}"
        )
        used[name] += 1
        named[name if used[name] == 1 else f"{name}-{used[name]}"] = group
    return named

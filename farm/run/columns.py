"""Which workers serve which column of a run, as they come and go."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from farm.model import Worker
from farm.model.config import BackendConfig
from farm.model.protocol import SuiteIndex

from .fleet import WorkerHandle, assign_columns, broken_bundled_note, usable_workers, without_broken_bundled


@dataclass(eq=False)
class Column:
    name: str
    backend: BackendConfig
    #: The worker that the others must be like. None until one has come.
    model: Worker | None = None
    able: set[WorkerHandle] = field(default_factory=set)
    #: What its own torch lists.
    catalogues: tuple[SuiteIndex, ...] = ()
    #: While it has no able worker: until when it waits for one, and why it has none.
    deadline: float = 0.0
    why_missing: str = ""
    #: Whether something is known to be amiss that no `missing` result shows.
    has_gaps: bool = False

    def why_incomplete(self) -> str:
        if self.able and not self.has_gaps:
            return f"Some cases on {self.name} are missing. To see why: farm results -q status:missing"
        return self.why_missing


class ColumnTable:
    def __init__(self, backends: Sequence[BackendConfig], wait: float, stored: Mapping[str, Worker | None]) -> None:
        """`stored` has the columns of a run that is taken up again, each with a worker that it had."""
        self._backends = backends
        self._wait = wait
        self.columns: list[Column] = []
        self.column_of: dict[WorkerHandle, Column] = {}
        self.notes: list[str] = []
        self._names = set(stored)
        for backend in backends:
            for name in (name for name in stored if name.partition(".")[0] == backend.spec.name):
                self._add(name, backend).model = stored[name]

    def _add(self, name: str, backend: BackendConfig) -> Column:
        self._names.add(name)
        why = f"{name} has no worker: no host offered one within {self._wait:g} s."
        self.columns.append(column := Column(name, backend, deadline=time.monotonic() + self._wait, why_missing=why))
        return column

    def begin(self, members: Sequence[WorkerHandle]) -> list[WorkerHandle]:
        """Names the columns after the workers that a run starts with, and gives those that it has a use for."""
        members, notes = without_broken_bundled(members)
        kept = usable_workers(members)
        self.notes += notes
        self.notes += [_refusal(x, x.backend.spec.name) for x in members if x not in kept and not x.is_absent]
        known = {column.backend.spec.name for column in self.columns}
        named = assign_columns([member for member in kept if member.backend.spec.name not in known])
        for backend in (backend for backend in self._backends if backend.spec.name not in known):
            own = {name: group[0] for name, group in named.items() if group[0].backend is backend}
            for name, member in own.items():
                self._add(name, backend).model = member.survey.worker if member.survey.worker.device else None
            if backend.required and not own:
                self._add(backend.spec.name, backend)
        return kept

    def enlist(self, member: WorkerHandle) -> Column | None:
        """Finds the worker its column, which may be a new one."""
        worker = member.survey.worker
        own = [column for column in self.columns if column.backend is member.backend]
        alike = [x for x in own if x.model and (x.model.device, x.model.driver) == (worker.device, worker.driver)]
        column = next(iter(alike + [x for x in own if x.model is None]), None)
        if column is None and member.problem and not worker.device:
            self.notes += [] if member.is_absent else [_refusal(member, worker.backend)]
            return None
        if column is None and member.problem and member.survey.bundled:
            self.notes.append(broken_bundled_note(member))
            return None
        column = column or self._add(next(iter(assign_columns([member], self._names))), member.backend)
        self.column_of[member] = column
        column.catalogues = column.catalogues or member.survey.catalogues
        if member.problem:
            # Another host may yet bring a device that this one lacks, but would hardly mend a broken one.
            self._lack(column, _refusal(member, column.name), patient=member.is_absent or bool(column.able))
        elif column.model and not column.model.problem and column.model.build != worker.build:
            # One of the two is stale, and nothing says which.
            column.has_gaps = True
            builds = f"{worker.build}, where {column.model.host} has {column.model.build}"
            self._lack(column, f"{column.name} on {worker.host} takes no cases: its build is {builds}.", patient=False)
        else:
            column.model = worker
            column.able.add(member)
        return column

    def retire(self, member: WorkerHandle, what_happened: str) -> None:
        column = self.column_of[member]
        if member in column.able:
            column.able.remove(member)
            self._lack(column, f"{column.name} on {member.survey.worker.host} {what_happened}", patient=True)

    def _lack(self, column: Column, why: str, patient: bool) -> None:
        column.why_missing, column.deadline = why, time.monotonic() + self._wait * patient
        self.notes.append(why)


def _refusal(member: WorkerHandle, name: str) -> str:
    what = "is absent" if member.is_absent else f"on {member.survey.worker.host} takes no cases"
    return f"{name} {what}: {member.problem.rstrip('.')}. {member.advice}".strip()

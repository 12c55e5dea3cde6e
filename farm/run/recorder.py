"""A run's books: what is planned, what has come back, and what went wrong on the way."""

from __future__ import annotations

import itertools
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from farm.analysis.diff.criteria import Criteria
from farm.analysis.expectations import Expectation
from farm.model import Case, Result, Status
from farm.store import lifecycle
from farm.store.database import Database
from farm.store.lifecycle import RunLease
from farm.store.runs import Omission
from farm.store.writer import ColumnAdded, Entry, ListingDone, ResultsReceived, ShardPlanned, WorkerJoined

from .fleet import WorkerHandle
from .journal import Journal
from .summary import summarize_run

_SECONDS_BETWEEN_WRITES = 0.25


@dataclass
class ColumnProgress:
    planned: int = 0
    statuses: Counter[Status] = field(default_factory=Counter)


class RunRecorder:
    """The run is stored only once it has a case, so that a query that matches nothing leaves no trace."""

    def __init__(self, database: Database, journal: Journal, expectations: Sequence[Expectation]) -> None:
        self._database = database
        self._journal = journal
        self._expectations = expectations
        self._entries: list[Entry] = []
        self._members: dict[str, list[WorkerHandle]] = {}
        self._numbers = itertools.count()
        self._due = 0.0
        self.tallies: dict[str, ColumnProgress] = {}
        self.planned = self.outstanding = 0

    def open(self, column: str, kind: str) -> None:
        if column not in self.tallies:
            self.tallies[column], self._members[column] = ColumnProgress(), []
            self._entries.append(ColumnAdded(column, kind))

    def join(self, column: str, member: WorkerHandle) -> None:
        self._members[column].append(member)
        self._entries.append(WorkerJoined(column, member.survey.worker, member.number))

    def plan(self, column: str, cases: Sequence[Case]) -> int:
        """Gives the shard's number. The next `flush` stores it."""
        self._count(column, len(cases))
        self._entries.append(ShardPlanned(column, number := next(self._numbers), cases))
        self._due = 0
        return number

    def withdraw(self, column: str, shard: int, cases: Sequence[Case]) -> None:
        """Takes what is left of a shard out of the plan."""
        self._count(column, -len(cases))
        self._entries.append(ResultsReceived(column, None, (), (), shard))

    def _count(self, column: str, planned: int) -> None:
        self.tallies[column].planned += planned
        self.planned += planned
        self.outstanding += planned

    def record(
        self, column: str, member: WorkerHandle | None, cases: Sequence[Case], batch: Sequence[Result], ends: int | None
    ) -> None:
        worker = WorkerJoined(column, member.survey.worker, member.number) if member else None
        self._entries.append(ResultsReceived(column, worker, cases, batch, ends))
        self.tallies[column].statuses.update(result.verdict.status for result in batch)
        self.outstanding -= len(batch)

    def listed(self, column: str) -> None:
        self._entries.append(ListingDone(column))

    def flush(self) -> None:
        """Writes a new plan at once, and results a few times a second."""
        if self.planned and self._entries and time.monotonic() >= self._due:
            self._write()

    def _write(self) -> None:
        entries, self._entries = self._entries, []
        self._journal.write(entries)
        self._due = time.monotonic() + _SECONDS_BETWEEN_WRITES

    def finish(
        self,
        stopped: bool,
        notes: Sequence[str],
        left_out: Sequence[Omission],
        criteria: Criteria,
        waiting: Callable[[], None],
    ) -> int:
        """Closes the run, and returns its id."""

        def close(hold: RunLease) -> int:
            held = [(each, self._columns_under(each)) for each in self._expectations]
            summarize_run(self._database, hold.run_id, self.tallies, held)
            lifecycle.annotate(self._database, hold.run_id, criteria=criteria.record())
            lifecycle.end(self._database, hold, list(dict.fromkeys(notes)), left_out, stopped)
            return hold.run_id

        self._write()
        return self._journal.once_written(close, waiting)

    def _columns_under(self, expectation: Expectation) -> list[str]:
        able = {column: [x for x in members if not x.problem] for column, members in self._members.items()}
        return [
            column
            for column, members in able.items()
            if members and all(expectation.holds_on(member.backend, member.survey.worker) for member in members)
        ]

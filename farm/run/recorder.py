"""Records a run's plan and results, and counts its progress."""

import itertools
import time
from collections.abc import Callable, Sequence

from farm.analysis.summary import summarize_run
from farm.cluster.fleet import WorkerHandle
from farm.model import Case, Result
from farm.model.expectation import Criteria, Expectation
from farm.model.run import ColumnProgress, Omission
from farm.store import lifecycle
from farm.store.database import Database
from farm.store.lifecycle import RunLease
from farm.store.writer import ColumnAdded, Entry, ListingDone, ResultsReceived, ShardPlanned, WorkerJoined

from .journal import Journal

_SECONDS_BETWEEN_WRITES = 0.25
_EDITED = "The checkout changed during the run, so it counts as a run with uncommitted changes."


class RunRecorder:
    """The run is stored only once it has a case, so a query that matches nothing creates no run."""

    def __init__(self, database: Database, journal: Journal, expectations: Sequence[Expectation]) -> None:
        self._database = database
        self._journal = journal
        self._expectations = expectations
        self._entries: list[Entry] = []
        self._handles: dict[str, list[WorkerHandle]] = {}
        self._numbers = itertools.count()
        self._due = 0.0
        self.progress: dict[str, ColumnProgress] = {}
        self.planned = self.outstanding = 0
        #: Whether the checkout has changed since the run began.
        self.was_edited = False

    def add_column(self, column: str, kind: str) -> None:
        if column not in self.progress:
            self.progress[column], self._handles[column] = ColumnProgress(), []
            self._entries.append(ColumnAdded(column, kind))

    def add_worker(self, column: str, handle: WorkerHandle) -> None:
        self._handles[column].append(handle)
        self._entries.append(WorkerJoined(column, handle.info.worker, handle.number))

    def plan(self, column: str, cases: Sequence[Case]) -> int:
        """Adds a shard to the plan, and returns its number. The next `flush` stores it."""
        self._count(column, len(cases))
        self._entries.append(ShardPlanned(column, number := next(self._numbers), cases))
        self._due = 0
        return number

    def withdraw(self, column: str, shard: int, cases: Sequence[Case]) -> None:
        """Removes a shard's remaining cases from the plan."""
        self._count(column, -len(cases))
        self._entries.append(ResultsReceived(column, None, (), (), shard))

    def _count(self, column: str, planned: int) -> None:
        self.progress[column].planned += planned
        self.planned += planned
        self.outstanding += planned

    def record(
        self, column: str, handle: WorkerHandle | None, cases: Sequence[Case], batch: Sequence[Result], ends: int | None
    ) -> None:
        worker = WorkerJoined(column, handle.info.worker, handle.number) if handle else None
        self._entries.append(ResultsReceived(column, worker, cases, batch, ends))
        self.progress[column].statuses.update(result.verdict.status for result in batch)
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
        edited = [_EDITED] if self.was_edited else []

        def close(lease: RunLease) -> int:
            applicable = [(each, self._columns_for(each)) for each in self._expectations]
            summarize_run(self._database, lease.run_id, self.progress, applicable)
            lifecycle.annotate(self._database, lease.run_id, criteria=criteria.to_json())
            if self.was_edited:
                lifecycle.mark_dirty(self._database, lease.run_id)
            lifecycle.end(self._database, lease, list(dict.fromkeys([*notes, *edited])), left_out, stopped)
            return lease.run_id

        self._write()
        return self._journal.once_written(close, waiting)

    def _columns_for(self, expectation: Expectation) -> list[str]:
        able = {column: [x for x in handles if not x.problem] for column, handles in self._handles.items()}
        return [
            column
            for column, handles in able.items()
            if handles and all(expectation.holds_on(handle.backend, handle.info.worker) for handle in handles)
        ]

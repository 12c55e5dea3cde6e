"""A run's books: what is planned, what has come back, and what went wrong on the way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

from farm import git
from farm.expectations import Expectation
from farm.findings.recording import record_findings
from farm.store import excuses, runs
from farm.store.database import Database
from farm.store.runs import State
from farm.store.writer import RunWriter, StoredShard
from farm.words import Case, Result, Status

from .fleet import Member
from .request import RunRequest


@dataclass
class Tally:
    planned: int = 0
    statuses: Counter[Status] = field(default_factory=Counter)


class Ledger:
    """The run is stored only once it has a case, so that a query that matches nothing leaves no trace."""

    def __init__(self, database: Database, request: RunRequest, columns: Mapping[str, Sequence[Member]]) -> None:
        self._database = database
        self._request = request
        self._columns = columns
        self._started = datetime.now(UTC)
        self._backend_ids: dict[str, int] = {}
        self._worker_ids: dict[Member, int] = {}
        self._ops: set[str] = set()
        self.tallies = {column: Tally() for column in columns}
        self.notes: list[str] = []
        #: Whether cases are known to be left out that could not even be planned.
        self.has_gaps = False

    @cached_property
    def _writer(self) -> RunWriter:
        request = self._request
        writer = RunWriter(
            self._database, request.name, request.seed, request.selection(), git.checkout(), self._started
        )
        for column, members in self._columns.items():
            self._backend_ids[column] = writer.add_backend(column, members[0].backend.kind)
            for member in members:
                self._worker_ids[member] = writer.add_worker(self._backend_ids[column], member.survey.worker)
        return writer

    @property
    def planned(self) -> int:
        return sum(tally.planned for tally in self.tallies.values())

    @property
    def outstanding(self) -> int:
        return self.planned - sum(tally.statuses.total() for tally in self.tallies.values())

    def plan(self, column: str, cases: Sequence[Case]) -> StoredShard:
        self.tallies[column].planned += len(cases)
        self._ops.update(case.op for case in cases)
        return self._writer.plan(self._backend_ids[column], cases)

    def record(
        self, column: str, shard: StoredShard, member: Member | None, batch: Sequence[Result], last: bool
    ) -> None:
        self._writer.add_results(shard, self._worker_ids[member] if member else None, batch, last)
        self.tallies[column].statuses.update(result.verdict.status for result in batch)

    def finish(self, interrupted: bool) -> int:
        """Closes the run, and returns its id."""
        missing = self.has_gaps or self.outstanding or any(t.statuses["missing"] for t in self.tallies.values())
        state: State = "interrupted" if interrupted else "incomplete" if missing else "complete"
        run = runs.find(self._database, str(self._writer.run_id))
        held = [(each, self._columns_under(each)) for each in self._request.expectations]
        excuses.record(self._database, run, self._ops, held)
        record_findings(self._database, run)
        self._writer.finish(state, self.notes, "the run ended before this case could run")
        return run.id

    def _columns_under(self, expectation: Expectation) -> list[str]:
        return [
            column
            for column, members in self._columns.items()
            if all(expectation.holds_on(member.backend, member.survey.worker) for member in members)
        ]

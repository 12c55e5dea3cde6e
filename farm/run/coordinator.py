"""Drives a run. One thread reacts to events and does all the writing; others only wait for workers."""

from __future__ import annotations

import contextlib
import gc
import math
import queue
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from farm.analysis.diff.criteria import Criteria, user_expectations
from farm.model import FAILURES, Case, Result, Verdict
from farm.model.errors import IncompleteError
from farm.model.protocol import SECOND_TRY, SuiteIndex, WorkerFailed, WorkerLost
from farm.model.pytests import teardown_case
from farm.store.database import Database
from farm.store.lifecycle import RunHeader
from farm.system import git

from .columns import Column, ColumnTable
from .fleet import Fleet, WorkerDiscovery, WorkerHandle
from .interrupt import Interrupted
from .journal import Journal
from .listings import Lister, no_match_error
from .planner import Listing, ShardPlanner
from .recorder import ColumnProgress, RunRecorder
from .request import RunRequest
from .resumption import ReopenedRun
from .scheduler import Capacity, Scheduler

# Listing pauses at this many planned cases without a result, which bounds the coordinator's memory. Under a
# deadline it pauses much sooner, since most would never run.
_MOST_OUTSTANDING, _MOST_OUTSTANDING_IN_A_HURRY = 100_000, 2_000
_MOST_JOBS = 8192
_SECONDS_BETWEEN_ROLL_CALLS = 0.25
# A case that takes its whole host down must not get to all of them.
_MOST_LOSSES = 3

#: Told each column's tally, whether cases are still being listed, and what the run is waiting for.
Progress = Callable[[Mapping[str, ColumnProgress], bool, Sequence[str]], None]


@dataclass(frozen=True)
class FinishedRun:
    run_id: int
    #: By column and case: each failing case, and the worker on which it failed.
    failures: Mapping[tuple[str, str], tuple[Case, WorkerHandle]]
    #: A worker of each column that still has one.
    workers: Mapping[str, WorkerHandle]


@dataclass
class _Shard:
    column: Column
    number: int
    #: The cases that have no result yet.
    cases: list[Case]
    weight: float
    losses: int = 0


def coordinate(
    request: RunRequest, fleet: Fleet, database: Database, progress: Progress, reopened: ReopenedRun | None = None
) -> FinishedRun:
    """Runs what was asked on the fleet's workers, as a new run or as more of a reopened one."""
    search = WorkerDiscovery(fleet, request.backends, request.suites, request.seed, request.timeout)
    header = RunHeader(request.selection(), request.name, request.seed, git.current_state(request.source_folders()))
    with (
        contextlib.closing(reopened.journal if reopened else Journal(database, header, None, fleet.stop)) as journal,
        ThreadPoolExecutor(_MOST_JOBS) as threads,
        _rare_collections(),
    ):
        try:
            return _Coordinator(request, search, database, journal, reopened).run(fleet, threads, progress)
        except BaseException:
            # Or the threads would be waited for.
            fleet.close()
            raise


@contextlib.contextmanager
def _rare_collections() -> Iterator[None]:
    """Cases and results come by the million and form no cycles. Looking for some costs an eighth of the time."""
    usual = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _only_result(member: WorkerHandle, case: Case) -> Result:
    try:
        batches = [batch for batch in member.supervisor.run([case]) if not isinstance(batch, WorkerFailed)]
    except WorkerLost:
        batches = []
    return batches[0][0] if batches else Result(case.id, Verdict("missing", "its worker went away"))


class _Coordinator:
    def __init__(
        self,
        request: RunRequest,
        search: WorkerDiscovery,
        database: Database,
        journal: Journal,
        reopened: ReopenedRun | None,
    ) -> None:
        self._request = request
        self._search = search
        self._journal = journal
        self._reopened = reopened
        self._roster = ColumnTable(request.backends, request.wait, reopened.workers if reopened else {})
        self._planner = ShardPlanner(request, database, reopened.run if reopened else None)
        self._ledger = RunRecorder(database, journal, request.expectations)
        self._scheduler: Scheduler[WorkerHandle, Listing | _Shard] = Scheduler()
        self._events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._failures: dict[tuple[str, str], tuple[Case, WorkerHandle]] = {}
        self._unlisted: deque[Listing] = deque()
        self._listing = 0
        #: For each column that has been planned: how many of its listings are still to come.
        self._listings_due: Counter[Column] = Counter()
        self._awaited: list[Column] = []
        self._next_roll_call = 0.0
        self._slots = 0
        self._died_once: list[str] = []
        self._stopping = False

    def run(self, fleet: Fleet, threads: ThreadPoolExecutor, progress: Progress) -> FinishedRun:
        for member in self._roster.begin(self._search.first()):
            self._enlist(member)
        while True:
            if fleet.stop.is_set() and not self._stopping:
                self._stopping = True
                # Each shard then hands in what it has finished, and ends.
                fleet.close()
            if not self._stopping:
                self._call_the_roll()
                self._dispatch(threads)
            unplanned = any(column not in self._listings_due for column in self._awaited)
            to_come = self._unlisted or self._scheduler.waiting or unplanned
            if not self._scheduler.running and (self._stopping or not to_come):
                break
            progress(self._ledger.tallies, bool(self._unlisted or self._listing), self._troubles())
            with contextlib.suppress(queue.Empty):
                self._events.get(timeout=0.1 if self._scheduler.running or self._awaited else 0)()
        if not self._stopping:
            self._tear_down_fixtures()
        workers = {column.name: member for column in self._roster.columns for member in column.able}
        run_id = self._finish(lambda: progress(self._ledger.tallies, False, self._troubles()))
        return FinishedRun(run_id, self._failures, workers)

    def _tear_down_fixtures(self) -> None:
        """Shared fixtures outlast shards. An error in their teardown becomes a result, and otherwise there is none."""
        for column in self._roster.columns:
            for case in (teardown_case(each.suite) for each in column.catalogues if each.collected):
                heard = ((member, _only_result(member, case)) for member in column.able)
                for member, result in [each for each in heard if each[1].verdict.status != "pass"][:1]:
                    shard = _Shard(column, self._ledger.plan(column.name, [case]), [case], 0)
                    self._on_results(member, shard, [result])

    def _troubles(self) -> list[str]:
        waiting = [f"Waiting for a worker for {column.name}." for column in self._awaited]
        return (
            self._search.losses
            + waiting
            + [f"Results wait on disk: {self._journal.outage}"] * bool(self._journal.outage)
        )

    def _finish(self, waiting: Callable[[], None]) -> int:
        ledger, columns = self._ledger, self._roster.columns
        if not (ledger.planned or self._reopened or self._planner.omissions()):
            if self._stopping:
                raise Interrupted
            if not columns:
                raise IncompleteError(" ".join([*self._search.losses, "no backend has a worker. See `farm doctor`."]))
            if not any(column.has_gaps for column in columns):
                raise no_match_error(self._request.query, self._request.depth)
        for column in columns:
            ledger.open(column.name, column.backend.kind)
            if column in self._listings_due and not (self._listings_due[column] or column.has_gaps):
                ledger.listed(column.name)
        unserved = (x.why_incomplete() for x in columns if x.has_gaps or ledger.tallies[x.name].statuses["missing"])
        notes = [*self._search.losses, *self._roster.notes, *filter(None, unserved), *self._planner.notes()]
        if self._died_once:
            notes.append(
                f"{len(self._died_once):,} of the passes came on a second try, after their process had died. "
                f"The first is {self._died_once[0]}."
            )
        earlier = self._reopened.notes if self._reopened else []
        return ledger.finish(self._stopping, [*earlier, *notes], self._planner.omissions(), self._criteria(), waiting)

    def _criteria(self) -> Criteria:
        catalogues = (catalogue for column in self._roster.columns for catalogue in column.catalogues)
        texts = {title: text for catalogue in catalogues for title, text in catalogue.criteria.items()}
        return Criteria({**self._request.settings, **texts}, user_expectations(self._request.expectations))

    def _call_the_roll(self) -> None:
        """Takes in the workers that have come, and plans the columns that can begin."""
        if (now := time.monotonic()) < self._next_roll_call:
            return
        self._next_roll_call = now + _SECONDS_BETWEEN_ROLL_CALLS
        for member in self._search.arrivals():
            self._enlist(member)
        columns = self._roster.columns
        for member in [member for column in columns for member in column.able if member.host.lost]:
            self._retire(member, f"was lost: {member.host.lost}.", can_list=False)
        self._awaited = [x for x in columns if not x.able and (now < x.deadline or self._search.is_pending(x.backend))]
        if now >= self._request.focus.deadline:
            self._awaited = []
        self._slots = sum(member.survey.slots for column in columns for member in column.able)
        due: dict[SuiteIndex, list[Column]] = {}
        # Each column runs what its own torch lists. One that cannot list is due what the first can.
        first = next((column.catalogues for column in columns if column.catalogues), ())
        for column in [x for x in columns if x not in self._listings_due and x not in self._awaited]:
            self._ledger.open(column.name, column.backend.kind)
            self._listings_due[column] = 0
            column.catalogues = column.catalogues or first
            column.has_gaps |= not column.catalogues
            for catalogue in column.catalogues:
                due.setdefault(catalogue, []).append(column)
        for listing in self._planner.listings(due) if due else ():
            self._unlisted.append(listing)
            self._listings_due.update(listing.columns)

    def _enlist(self, member: WorkerHandle) -> None:
        if column := self._roster.enlist(member):
            self._ledger.open(column.name, column.backend.kind)
            self._ledger.join(column.name, member)
            self._offer(member, can_list=bool(member.survey.catalogues))

    def _retire(self, member: WorkerHandle, what_happened: str, can_list: bool) -> None:
        if not self._stopping:
            self._roster.retire(member, what_happened)
            self._offer(member, can_list)
            self._next_roll_call = 0

    def _offer(self, member: WorkerHandle, can_list: bool) -> None:
        column, survey = self._roster.column_of[member], member.survey
        queues: list[Hashable] = [*[column] * (member in column.able), *column.catalogues * can_list]
        self._scheduler.offer(member, Capacity(queues, survey.slots, member.host, survey.cores))

    def _dispatch(self, threads: ThreadPoolExecutor) -> None:
        if time.monotonic() >= self._request.focus.deadline and self._has_heard_from_all():
            self._leave_out_the_rest()
        most = _MOST_OUTSTANDING_IN_A_HURRY if self._planner.is_hurried else _MOST_OUTSTANDING
        while self._unlisted and self._listing < max(1, self._slots // 4) and self._ledger.outstanding < most:
            listing = self._unlisted.popleft()
            self._scheduler.submit(listing.catalogue, math.inf, listing)
            self._listing += 1
        self._ledger.flush()
        for member, job in self._scheduler.assign():
            threads.submit(self._attend, member, job)
        for job in self._scheduler.stranded([x for column in self._awaited for x in (column, *column.catalogues)]):
            if isinstance(job, Listing):
                self._on_listed(job, [])
                for column in job.columns:
                    column.has_gaps = True
            else:
                self._give_up(job, job.column.why_missing)

    def _has_heard_from_all(self) -> bool:
        """However short the time, each column must show that it works."""
        heard = [bool(tally.statuses) for tally in self._ledger.tallies.values() if tally.planned]
        return bool(heard) and all(heard)

    def _leave_out_the_rest(self) -> None:
        """What has no worker is not a matter of time, so it stays to become `missing`."""
        jobs, why = [*self._unlisted, *self._scheduler.clear()], self._request.focus.late
        self._listing += len(self._unlisted)
        self._unlisted.clear()
        for job in jobs:
            if isinstance(job, Listing):
                self._planner.omit(job.groups, why)
                self._on_listed(job, [])
                for column in job.columns:
                    column.has_gaps |= not column.able
            elif job.column.able:
                self._planner.omit(job.cases, why)
                self._ledger.withdraw(job.column.name, job.number, job.cases)
            else:
                self._give_up(job, job.column.why_missing)

    def _give_up(self, shard: _Shard, why: str) -> None:
        self._on_results(None, shard, [Result(case.id, Verdict("missing", why)) for case in shard.cases])

    def _attend(self, member: WorkerHandle, job: Listing | _Shard) -> None:
        """Waits for one job, in a thread of its own, and turns all that it hears into events."""
        post = self._events.put
        unfinished: Listing | _Shard | None = job
        try:
            if isinstance(job, Listing):
                lister = Lister(self._request.query, self._request.depth)
                post(partial(self._on_listed, job, lister.cases(member.supervisor, job.catalogue, job.groups)))
                unfinished = None
            else:
                for batch in member.supervisor.run(list(job.cases)):
                    if isinstance(batch, WorkerFailed):
                        post(partial(self._retire, member, f"was set aside: {batch.why}.", can_list=True))
                    else:
                        post(partial(self._on_results, member, job, batch))
        except Exception as error:  # noqa: BLE001  (whatever it was, the job must not be waited for)
            cause = error if isinstance(error, WorkerLost) else repr(error)
            if isinstance(job, _Shard):
                job.losses += 1
            post(partial(self._retire, member, f"was lost: {cause}.", can_list=False))
        post(partial(self._on_ended, member, unfinished))

    def _on_listed(self, listing: Listing, cases: list[Case]) -> None:
        self._listing -= 1
        self._listings_due.subtract(listing.columns)
        for column in listing.columns:
            for shard, weight in self._planner.shards(column, cases):
                number = self._ledger.plan(column.name, shard)
                self._scheduler.submit(column, weight, _Shard(column, number, shard, weight))

    def _on_results(self, member: WorkerHandle | None, shard: _Shard, batch: list[Result]) -> None:
        cases, shard.cases = shard.cases[: len(batch)], shard.cases[len(batch) :]
        self._ledger.record(shard.column.name, member, cases, batch, None if shard.cases else shard.number)
        passes = (result for result in batch if result.verdict.status == "pass")
        self._died_once += (result.case for result in passes if SECOND_TRY in result.verdict.message)
        if member and self._request.origin.keys() & {"check", "schedule"}:
            failed = (case for case, result in zip(cases, batch, strict=True) if result.verdict.status in FAILURES)
            self._failures.update({(shard.column.name, case.id): (case, member) for case in failed})

    def _on_ended(self, member: WorkerHandle, job: Listing | _Shard | None) -> None:
        self._scheduler.finished(member)
        if isinstance(job, Listing):
            self._scheduler.submit(job.catalogue, math.inf, job)
        elif job and job.cases and job.losses >= _MOST_LOSSES and not self._stopping:
            self._give_up(job, f"{job.losses} workers in turn were lost while they ran its shard")
        elif job and job.cases:
            self._scheduler.submit(job.column, job.weight, job)

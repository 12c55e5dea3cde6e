"""Drives a run. The main thread handles events and does all the writing. Other threads wait for workers."""

import contextlib
import math
import queue
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from farm.analysis.diff.expectation_changes import user_expectations
from farm.cluster.fleet import Fleet, WorkerDiscovery, WorkerHandle
from farm.model import FAILURES, JUDGED, Case, Result, Verdict
from farm.model.errors import IncompleteError
from farm.model.expectation import Criteria
from farm.model.protocol import SECOND_TRY, SuiteIndex, WorkerFailed, WorkerLost
from farm.model.pytests import teardown_case
from farm.model.run import ColumnProgress
from farm.store.database import Database
from farm.store.lifecycle import RunHeader
from farm.system import git
from farm.system.interrupt import Interrupted

from .columns import Column, ColumnTable
from .journal import Journal
from .listings import no_match_error
from .planner import Listing, ShardPlanner
from .recorder import RunRecorder
from .request import RunRequest
from .resumption import ReopenedRun
from .scheduler import Capacity, Scheduler

# Listing pauses when this many planned cases have no result, which limits the coordinator's memory. With a deadline the
# limit is much lower, because most cases will never run.
_MOST_OUTSTANDING, _MOST_OUTSTANDING_WITH_DEADLINE = 100_000, 2_000
_MOST_JOBS = 8192
# Listing takes only this share of the slots, so that cases run while others are listed.
_SLOTS_PER_LISTING = 4
_POLL_SECONDS = 0.25
# A case may crash its whole host. Its shard is tried this often at most, so that it cannot crash every host.
_MOST_LOSSES = 3

#: A callback that gets each column's progress, whether cases are still being listed, and any warnings.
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
    """Runs the request on the fleet's workers. With `reopened`, the results are added to that run."""
    header = RunHeader(request.selection(), request.name, request.seed, git.current_state(request.source_folders()))
    with (
        contextlib.closing(reopened.journal if reopened else Journal(database, header, None, fleet.stop)) as journal,
        ThreadPoolExecutor(_MOST_JOBS) as threads,
    ):
        try:
            return _Coordinator(request, fleet, database, journal, reopened).run(fleet, threads, progress)
        except BaseException:
            # Otherwise leaving the thread pool would wait for the running shards.
            fleet.close()
            raise


def _run_one(handle: WorkerHandle, case: Case) -> Result:
    try:
        batches = [batch for batch in handle.supervisor.run([case]) if not isinstance(batch, WorkerFailed)]
    except WorkerLost:
        batches = []
    return batches[0][0] if batches else Result(case.id, Verdict("missing", "its worker went away"))


class _Coordinator:
    def __init__(
        self, request: RunRequest, fleet: Fleet, database: Database, journal: Journal, reopened: ReopenedRun | None
    ) -> None:
        self._request = request
        self._discovery = WorkerDiscovery(fleet, request.backends, request.worker_spec)
        self._journal = journal
        self._reopened = reopened
        self._table = ColumnTable(request.backends, request.wait, reopened.workers if reopened else {})
        self._planner = ShardPlanner(request, database, reopened.run if reopened else None)
        self._recorder = RunRecorder(database, journal, request.expectations)
        self._scheduler: Scheduler[WorkerHandle, Listing | _Shard] = Scheduler()
        self._events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._failures: dict[tuple[str, str], tuple[Case, WorkerHandle]] = {}
        self._pending_listings: deque[Listing] = deque()
        self._active_listings = 0
        #: For each planned column: how many of its listings have not arrived yet.
        self._listings_due: Counter[Column] = Counter()
        self._awaited: list[Column] = []
        self._next_poll = 0.0
        self._slots = 0
        self._passed_on_retry: list[str] = []
        self._stopping = False

    def run(self, fleet: Fleet, threads: ThreadPoolExecutor, progress: Progress) -> FinishedRun:
        for handle in self._table.begin(self._discovery.initial_workers()):
            self._add_worker(handle)
        began, may_change = self._journal.header.checkout, not (fleet.copies_files or self._request.origin.check)
        # What a backend's setup has written is no edit.
        is_setups_edit = may_change and any(x.spec.setup for x in self._request.backends) and git.current_state().dirty
        while True:
            if fleet.stop.is_set() and not self._stopping:
                self._stopping = True
                # Each running shard then reports the cases that it has finished, and ends.
                fleet.close()
            if not self._stopping:
                self._poll_workers()
                self._dispatch(threads)
            unplanned = any(column not in self._listings_due for column in self._awaited)
            to_come = self._pending_listings or self._scheduler.waiting or unplanned
            if not self._scheduler.running and (self._stopping or not to_come):
                break
            progress(self._recorder.progress, bool(self._pending_listings or self._active_listings), self._warnings())
            with contextlib.suppress(queue.Empty):
                self._events.get(timeout=0.1 if self._scheduler.running or self._awaited else 0)()
        if not self._stopping:
            self._tear_down_fixtures()
        if may_change and began.commit and not began.dirty:
            now = git.current_state()
            self._recorder.was_edited = now.commit != began.commit or (now.dirty and not is_setups_edit)
        workers = {column.name: handle for column in self._table.columns for handle in column.workers}
        run_id = self._finish(lambda: progress(self._recorder.progress, False, self._warnings()))
        return FinishedRun(run_id, self._failures, workers)

    def _tear_down_fixtures(self) -> None:
        """Tears down the pytest fixtures that shards share. Only a teardown that fails is stored as a result."""
        for column in self._table.columns:
            for case in (teardown_case(each.suite) for each in column.suite_indexes if each.collected):
                results = ((handle, _run_one(handle, case)) for handle in column.workers)
                for handle, result in [each for each in results if each[1].verdict.status != "pass"][:1]:
                    shard = _Shard(column, self._recorder.plan(column.name, [case]), [case], 0)
                    self._on_results(handle, shard, [result])

    def _warnings(self) -> list[str]:
        waiting = [f"Waiting for a worker for {column.name}." for column in self._awaited]
        outage = [f"Results wait on disk: {self._journal.outage}"] if self._journal.outage else []
        return self._discovery.losses + waiting + outage

    def _finish(self, waiting: Callable[[], None]) -> int:
        recorder, columns = self._recorder, self._table.columns
        if not (recorder.planned or self._reopened or self._planner.omissions()):
            if self._stopping:
                raise Interrupted
            if not columns:
                losses = "".join(f"{loss} " for loss in self._discovery.losses)
                raise IncompleteError(f"{losses}no backend has a worker. See `farm doctor`.")
            if not any(column.has_gaps for column in columns):
                raise no_match_error(self._request.query, self._request.depth)
        for column in columns:
            recorder.add_column(column.name, column.backend.kind)
            if column in self._listings_due and not (self._listings_due[column] or column.has_gaps):
                recorder.listed(column.name)
        gaps = (x.why_incomplete() for x in columns if x.has_gaps or recorder.progress[x.name].statuses["missing"])
        notes = [*self._discovery.losses, *self._table.notes, *filter(None, gaps), *self._planner.notes()]
        # A reopened run has more results than were counted here, and a check reports the cases that stopped running.
        notes += [] if self._reopened or self._request.origin.check else self._unjudged_columns()
        if self._passed_on_retry:
            notes.append(
                f"{len(self._passed_on_retry):,} of the passes came on a second try, after their process had died. "
                f"The first is {self._passed_on_retry[0]}."
            )
        earlier = self._reopened.notes if self._reopened else []
        return recorder.finish(self._stopping, [*earlier, *notes], self._planner.omissions(), self._criteria(), waiting)

    def _unjudged_columns(self) -> list[str]:
        """A note for each backend that was asked for and judged nothing, if another's verdicts would hide that."""
        counts = {column: self._recorder.progress[column.name].statuses for column in self._table.columns}
        judging = [column for column, statuses in counts.items() if any(statuses[x] for x in JUDGED)]
        return [
            f"{column.name} judged no case. To see why: farm results -q backend:{column.name}"
            for column, statuses in counts.items()
            if judging and column not in judging and column.backend.required and statuses and not statuses["missing"]
        ]

    def _criteria(self) -> Criteria:
        suite_indexes = (suite_index for column in self._table.columns for suite_index in column.suite_indexes)
        texts = {title: text for suite_index in suite_indexes for title, text in suite_index.criteria.items()}
        return Criteria({**self._request.settings, **texts}, user_expectations(self._request.expectations))

    def _poll_workers(self) -> None:
        """Adds new workers, removes lost ones, and plans each column that can start."""
        if (now := time.monotonic()) < self._next_poll:
            return
        self._next_poll = now + _POLL_SECONDS
        for handle in self._discovery.new_workers():
            self._add_worker(handle)
        columns = self._table.columns
        for handle in [handle for column in columns for handle in column.workers if handle.host.lost]:
            self._remove_worker(handle, f"was lost: {handle.host.lost}.", can_list=False)
        self._awaited = [
            x for x in columns if not x.workers and (now < x.deadline or self._discovery.is_pending(x.backend))
        ]
        if now >= self._request.focus.deadline:
            self._awaited = []
        self._slots = sum(handle.info.slots for column in columns for handle in column.workers)
        due: dict[SuiteIndex, list[Column]] = {}
        # Each column runs the cases that its own torch lists. A column that cannot list gets another column's cases.
        first = next((column.suite_indexes for column in columns if column.suite_indexes), ())
        for column in [x for x in columns if x not in self._listings_due and x not in self._awaited]:
            self._recorder.add_column(column.name, column.backend.kind)
            self._listings_due[column] = 0
            column.suite_indexes = column.suite_indexes or first
            column.has_gaps |= not column.suite_indexes
            for suite_index in column.suite_indexes:
                due.setdefault(suite_index, []).append(column)
        for listing in self._planner.listings(due) if due else ():
            self._pending_listings.append(listing)
            self._listings_due.update(listing.columns)

    def _add_worker(self, handle: WorkerHandle) -> None:
        if column := self._table.add_worker(handle):
            self._recorder.add_column(column.name, column.backend.kind)
            self._recorder.add_worker(column.name, handle)
            self._update_capacity(handle, can_list=bool(handle.info.suite_indexes))

    def _remove_worker(self, handle: WorkerHandle, what_happened: str, can_list: bool) -> None:
        if not self._stopping:
            self._table.remove_worker(handle, what_happened)
            self._update_capacity(handle, can_list)
            self._next_poll = 0

    def _update_capacity(self, handle: WorkerHandle, can_list: bool) -> None:
        column, info = self._table.column_of[handle], handle.info
        queues: list[Hashable] = [column] if handle in column.workers else []
        queues += column.suite_indexes if can_list else ()
        self._scheduler.offer(handle, Capacity(queues, info.slots, handle.host, info.cores))

    def _dispatch(self, threads: ThreadPoolExecutor) -> None:
        if time.monotonic() >= self._request.focus.deadline and self._every_column_has_results():
            self._skip_waiting_jobs()
        if not (self._pending_listings or self._scheduler.waiting):
            for listing in self._planner.next_rounds():
                self._pending_listings.append(listing)
                self._listings_due.update(listing.columns)
        most = _MOST_OUTSTANDING_WITH_DEADLINE if self._planner.has_deadline else _MOST_OUTSTANDING
        while (
            self._pending_listings
            and self._active_listings < max(1, self._slots // _SLOTS_PER_LISTING)
            and self._recorder.outstanding < most
        ):
            listing = self._pending_listings.popleft()
            self._scheduler.submit(listing.suite_index, math.inf, listing)
            self._active_listings += 1
        self._recorder.flush()
        for handle, job in self._scheduler.assign():
            threads.submit(self._run_job, handle, job)
        for job in self._scheduler.stranded([x for column in self._awaited for x in (column, *column.suite_indexes)]):
            if isinstance(job, Listing):
                self._on_listed(job, [])
                for column in job.columns:
                    column.has_gaps = True
            else:
                self._mark_missing(job, job.column.why_missing)

    def _every_column_has_results(self) -> bool:
        """A run never stops at its deadline before each column has shown that it works."""
        results = [bool(progress.statuses) for progress in self._recorder.progress.values() if progress.planned]
        return bool(results) and all(results)

    def _skip_waiting_jobs(self) -> None:
        """Drops the jobs that the deadline leaves no time for. Jobs that have no worker become `missing` instead."""
        jobs, why = [*self._pending_listings, *self._scheduler.clear()], "the budget ran out"
        self._active_listings += len(self._pending_listings)
        self._pending_listings.clear()
        for job in jobs:
            if isinstance(job, Listing):
                self._planner.omit(job.groups, why)
                self._on_listed(job, [])
                for column in job.columns:
                    column.has_gaps |= not column.workers
            elif job.column.workers:
                self._planner.omit(job.cases, why)
                self._recorder.withdraw(job.column.name, job.number, job.cases)
            else:
                self._mark_missing(job, job.column.why_missing)

    def _mark_missing(self, shard: _Shard, why: str) -> None:
        self._on_results(None, shard, [Result(case.id, Verdict("missing", why)) for case in shard.cases])

    def _run_job(self, handle: WorkerHandle, job: Listing | _Shard) -> None:
        """Runs in its own thread. It waits for one job, and posts what the worker reports as events."""
        post = self._events.put
        unfinished: Listing | _Shard | None = job
        try:
            if isinstance(job, Listing):
                post(partial(self._on_listed, job, self._planner.list_cases(handle.supervisor, job)))
                unfinished = None
            else:
                for batch in handle.supervisor.run(list(job.cases)):
                    if isinstance(batch, WorkerFailed):
                        post(partial(self._remove_worker, handle, f"was set aside: {batch.why}.", can_list=True))
                    else:
                        post(partial(self._on_results, handle, job, batch))
        except Exception as error:  # noqa: BLE001  (any error must end the job, or the run would wait forever)
            cause = error if isinstance(error, WorkerLost) else repr(error)
            if isinstance(job, _Shard):
                job.losses += 1
            post(partial(self._remove_worker, handle, f"was lost: {cause}.", can_list=False))
        post(partial(self._on_ended, handle, unfinished))

    def _on_listed(self, listing: Listing, cases: list[Case]) -> None:
        self._active_listings -= 1
        self._listings_due.subtract(listing.columns)
        for column, shard, weight in self._planner.shards_of(listing, cases):
            number = self._recorder.plan(column.name, shard)
            self._scheduler.submit(column, weight, _Shard(column, number, shard, weight))

    def _on_results(self, handle: WorkerHandle | None, shard: _Shard, batch: list[Result]) -> None:
        cases, shard.cases = shard.cases[: len(batch)], shard.cases[len(batch) :]
        self._recorder.record(shard.column.name, handle, cases, batch, None if shard.cases else shard.number)
        self._planner.keep_failures(cases, batch, shard.losses >= _MOST_LOSSES)
        passes = (result for result in batch if result.verdict.status == "pass")
        self._passed_on_retry += (result.case for result in passes if SECOND_TRY in result.verdict.message)
        if handle and (self._request.origin.check or self._request.origin.schedule):
            failed = (case for case, result in zip(cases, batch, strict=True) if result.verdict.status in FAILURES)
            self._failures.update({(shard.column.name, case.id): (case, handle) for case in failed})

    def _on_ended(self, handle: WorkerHandle, job: Listing | _Shard | None) -> None:
        self._scheduler.finished(handle)
        if isinstance(job, Listing):
            self._scheduler.submit(job.suite_index, math.inf, job)
        elif job and job.cases and job.losses >= _MOST_LOSSES and not self._stopping:
            self._mark_missing(job, f"{job.losses} workers in turn were lost while they ran its shard")
        elif job and job.cases:
            self._scheduler.submit(job.column, job.weight, job)

"""Drives a run. One thread reacts to events and does all the writing; others only wait for workers."""

from __future__ import annotations

import contextlib
import math
import queue
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from farm import git
from farm.protocol import Catalogue, GaveUp, WorkerLost
from farm.store import runs
from farm.store.database import Database
from farm.store.lifecycle import Header
from farm.words import Case, Group, Result, Verdict

from . import forms
from .fleet import Fleet, Member, columns, wanted
from .interrupt import Interrupted
from .journal import Journal
from .ledger import Ledger, Tally
from .listings import Lister, batches, nothing_matches, selected_groups
from .request import RunRequest
from .scheduler import Capacity, Scheduler
from .sharding import shards

# Listing pauses at this many planned cases without a result, which bounds the coordinator's memory.
_MOST_OUTSTANDING = 100_000

#: Told each column's tally, and whether cases are still being listed.
Progress = Callable[[Mapping[str, Tally], bool], None]


@dataclass(frozen=True)
class _Listing:
    catalogue: Catalogue
    groups: Sequence[Group]


@dataclass
class _Shard:
    column: str
    stored: int
    #: The cases that have no result yet.
    cases: list[Case]
    seconds: float


def coordinate(request: RunRequest, fleet: Fleet, database: Database, stop: threading.Event, progress: Progress) -> int:
    """Runs what was asked on the fleet's workers, and returns the id of the stored run."""
    members = fleet.gather(request.backends, request.suites, request.seed, request.timeout)
    header = Header(request.selection(), request.name, request.seed, git.checkout())
    with contextlib.closing(Journal(database, header, None, stop)) as journal:
        return _Coordinator(request, columns(wanted(members)), database, progress, journal).run(fleet, stop)


class _Coordinator:
    def __init__(
        self,
        request: RunRequest,
        columns: Mapping[str, Sequence[Member]],
        database: Database,
        progress: Progress,
        journal: Journal,
    ) -> None:
        self._request = request
        self._progress = progress
        self._ledger = Ledger(database, journal, request.expectations)
        self._gaps = False
        for column, members in columns.items():
            self._ledger.open(column, members[0].backend.kind)
            for member in members:
                self._ledger.join(column, member)
        self._recorded = {column: runs.recorded_seconds(database, column) for column in columns}
        self._column_of = {member: column for column, members in columns.items() for member in members}
        self._scheduler: Scheduler[Member, _Listing | _Shard] = Scheduler()
        self._events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._why_missing: dict[str, str] = {}
        self._retired: set[Member] = set()
        self._stopping = False
        self._backends = {column: members[0].backend for column, members in columns.items()}
        self._quotas: dict[str, dict[Group, int]] = {}
        self._left_out: Counter[str] = Counter()

        # Each column runs what its own torch lists. One that cannot list is due what the first can.
        first = next((m.survey.catalogues for m in self._column_of if m.survey.catalogues), ())
        self._due: dict[Catalogue, list[str]] = {}
        for column, members in columns.items():
            for catalogue in next((m.survey.catalogues for m in members if m.survey.catalogues), first):
                self._due.setdefault(catalogue, []).append(column)
        self._unlisted = deque(self._listings())
        self._listing = 0
        for member, column in self._column_of.items():
            self._offer(member, [column, *member.survey.catalogues])
            if member.problem:
                what = "is absent" if member.is_absent else "takes no cases"
                self._retire(member, f"{what}: {member.problem}. {member.advice}".strip(), can_list=True)

    def _listings(self) -> list[_Listing]:
        listings = []
        selected = selected_groups(list(self._due), self._request.query) if self._due else {}
        for catalogue, groups in selected.items():
            # What was slow is listed first, so that it can also start first.
            recorded = self._recorded[self._due[catalogue][0]]
            slowest = {group.op: recorded.get(group, 0) for group in sorted(groups, key=lambda g: recorded.get(g, 0))}
            groups.sort(key=lambda group: -slowest[group.op])
            for column in self._due[catalogue]:
                if (backend := self._backends[column]).compiles and not forms.names_cases(self._request.query):
                    share = forms.quotas(groups, backend.forms or forms.FORMS[self._request.depth])
                    self._quotas.setdefault(column, defaultdict(int)).update(share)
            listings += [_Listing(catalogue, batch) for batch in batches(groups)]
        return listings

    def run(self, fleet: Fleet, stop: threading.Event) -> int:
        slots = sum(member.survey.slots for member in self._column_of)
        with ThreadPoolExecutor(max(slots, 1)) as threads, contextlib.closing(fleet):
            while True:
                if stop.is_set() and not self._stopping:
                    self._stopping = True
                    # Each shard then hands in what it has finished, and ends.
                    fleet.close()
                if not self._stopping:
                    self._dispatch(threads, listers=max(1, slots // 4))
                if not self._scheduler.running and (self._stopping or not self._unlisted):
                    break
                self._progress(self._ledger.tallies, bool(self._unlisted or self._listing))
                with contextlib.suppress(queue.Empty):
                    self._events.get(timeout=0.1 if self._scheduler.running else 0)()
        if not self._ledger.planned and self._stopping:
            raise Interrupted
        self._gaps |= not self._due
        if not self._ledger.planned and not self._gaps:
            raise nothing_matches(self._request.query, self._request.depth)
        for column, count in (+self._left_out).items():
            most = self._backends[column].forms or forms.FORMS[self._request.depth]
            self._ledger.notes.append(
                f"{column} compiles up to {most} forms of each operator, which left out {count:,} cases. "
                "A narrower query, a greater depth or `forms` in farm.toml reaches more."
            )
        for column in () if self._gaps or self._stopping else self._backends:
            self._ledger.listed(column)
        return self._ledger.finish(self._stopping, (), lambda: None)

    def _dispatch(self, threads: ThreadPoolExecutor, listers: int) -> None:
        while self._unlisted and self._listing < listers and self._ledger.outstanding < _MOST_OUTSTANDING:
            listing = self._unlisted.popleft()
            self._scheduler.submit(listing.catalogue, math.inf, listing)
            self._listing += 1
        self._ledger.flush()
        for member, job in self._scheduler.assign():
            threads.submit(self._attend, member, job)
        for job in self._scheduler.stranded():
            if isinstance(job, _Listing):
                self._listing -= 1
                self._gaps = True
            else:
                verdict = Verdict("missing", self._why_missing[job.column])
                self._on_results(None, job, [Result(case.id, verdict) for case in job.cases])

    def _attend(self, member: Member, job: _Listing | _Shard) -> None:
        """Waits for one job, in a thread of its own, and turns all that it hears into events."""
        post = self._events.put
        unfinished: _Listing | _Shard | None = job
        try:
            if isinstance(job, _Listing):
                lister = Lister(self._request.query, self._request.depth)
                post(partial(self._on_listed, job, lister.cases(member.supervisor, job.catalogue, job.groups)))
                unfinished = None
            else:
                for batch in member.supervisor.run(list(job.cases)):
                    if isinstance(batch, GaveUp):
                        post(partial(self._retire, member, f"was given up on: {batch.why}.", can_list=True))
                    else:
                        post(partial(self._on_results, member, job, batch))
        except Exception as error:  # noqa: BLE001  (whatever it was, the job must not be waited for)
            cause = error if isinstance(error, WorkerLost) else repr(error)
            post(partial(self._retire, member, f"was lost: {cause}", can_list=False))
        post(partial(self._on_ended, member, unfinished))

    def _on_listed(self, listing: _Listing, cases: list[Case]) -> None:
        self._listing -= 1
        for column in self._due[listing.catalogue]:
            compiles = self._backends[column].compiles
            due = forms.affordable(cases, self._quotas.get(column)) if compiles else cases
            self._left_out[column] += len(cases) - len(due)
            for shard, seconds in shards(due, self._recorded[column], compiles):
                self._scheduler.submit(
                    column, seconds, _Shard(column, self._ledger.plan(column, shard), shard, seconds)
                )

    def _on_results(self, member: Member | None, shard: _Shard, batch: list[Result]) -> None:
        cases, shard.cases = shard.cases[: len(batch)], shard.cases[len(batch) :]
        self._ledger.record(shard.column, member, cases, batch, None if shard.cases else shard.stored)

    def _on_ended(self, member: Member, job: _Listing | _Shard | None) -> None:
        self._scheduler.finished(member)
        if isinstance(job, _Listing):
            self._scheduler.submit(job.catalogue, math.inf, job)
        elif job is not None and job.cases:
            self._scheduler.submit(job.column, job.seconds, job)

    def _retire(self, member: Member, what_happened: str, can_list: bool) -> None:
        self._offer(member, member.survey.catalogues if can_list else ())
        if member not in self._retired and not self._stopping:
            self._retired.add(member)
            column = self._column_of[member]
            self._why_missing[column] = f"{column} {what_happened}"
            self._ledger.notes.append(self._why_missing[column])

    def _offer(self, member: Member, queues: Sequence[Hashable]) -> None:
        survey = member.survey
        self._scheduler.offer(member, Capacity(queues, survey.slots, survey.worker.host, survey.cores))

"""Turns a request into listings, and each listing's cases into shards."""

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from farm.model import Case, Group, Result
from farm.model.errors import UsageError
from farm.model.protocol import SuiteIndex, Supervisor
from farm.model.run import Omission, Run
from farm.store import runs
from farm.store.database import Database, DatabaseUnavailable
from farm.store.writer import finished_among

from . import forms
from .columns import Column
from .listings import Lister, batches, selected_groups
from .request import RunRequest
from .rounds import Candidates, Rounds
from .shards import make_shards

# Backends of one kind give many equal answers, which a host judges once. So all but one start their shards later.
_FOLLOWER_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Listing:
    suite_index: SuiteIndex
    groups: Sequence[Group]
    columns: Sequence[Column]
    #: Set for a round of exploration.
    explored: Candidates = ()


class ShardPlanner:
    def __init__(self, request: RunRequest, database: Database, resumed: Run | None) -> None:
        self._request = request
        self._database = database
        self._stored = resumed.backends if resumed else {}
        self._recorded: dict[Column, dict[Group, float]] = {}
        self._urgency: dict[Group, float] = {}
        self._quotas: dict[Column, dict[Group, int]] = {}
        self._over_quota: Counter[Column] = Counter()
        self._omitted: defaultdict[str, set[str]] = defaultdict(set)
        self._lister = Lister(request.query, request.depth)
        self._rounds = request.exploration and Rounds(request, request.exploration, database)

    @property
    def has_deadline(self) -> bool:
        return self._request.focus.deadline < math.inf

    def listings(self, due: Mapping[SuiteIndex, Sequence[Column]]) -> list[Listing]:
        """The listing jobs for these columns. Columns with the same build of torch share them."""
        focus = self._request.focus
        for column in {column for columns in due.values() for column in columns}:
            self._recorded[column] = {}
            with contextlib.suppress(DatabaseUnavailable):
                self._recorded[column] = runs.recorded_seconds(self._database, column.name)
        selected = selected_groups(list(due), self._request.query)
        if parts := self._request.parts:
            selected = {x: [g for g in groups if any(p.may_select(g) for p in parts)] for x, groups in selected.items()}
        omitted = focus.omitted(selected)
        for group, why in omitted.items():
            self.omit([group], why)
        listings = []
        for suite_index, listed in selected.items():
            groups = [group for group in listed if group not in omitted]
            # Operators that were slow before are listed first, so that they also start first.
            weights = {} if suite_index.collected else self._recorded[due[suite_index][0]]
            if self.has_deadline:
                self._urgency |= (weights := {group: focus.urgency(suite_index, group) for group in groups})
            heaviest = {group.op: weights.get(group, 0) for group in sorted(groups, key=lambda g: weights.get(g, 0))}
            groups.sort(key=lambda group: -heaviest[group.op])
            for column in due[suite_index]:
                if column.backend.kind_info.compiles and not forms.names_cases(self._request.query):
                    self._quotas.setdefault(column, defaultdict(int)).update(forms.quotas(groups, self._forms(column)))
            # Read here, so that a broken file is bad input, and is not taken for a lost worker.
            kept = self._lister.kept if suite_index.weights else ()
            if self._rounds:
                self._rounds.add(suite_index, groups, due[suite_index], kept)
            listings += [Listing(suite_index, batch, due[suite_index]) for batch in batches(suite_index, groups)]
        if self._rounds and self._rounds.is_empty:
            raise UsageError("--explore draws programs of `graphs`, and the run selects none. Name that suite.")
        return sorted(listings, key=lambda each: -max(self._urgency.get(group, 0) for group in each.groups))

    def next_rounds(self) -> Iterator[Listing]:
        for suite_index, columns, candidates in self._rounds.next() if self._rounds else ():
            yield Listing(suite_index, [group for group, _ in candidates], columns, candidates)

    def list_cases(self, supervisor: Supervisor, listing: Listing) -> list[Case]:
        """It waits for the worker, so the coordinator calls it from another thread."""
        if listing.explored and self._rounds:
            return self._rounds.draw(supervisor, listing.explored)
        return self._lister.cases(supervisor, listing.suite_index, listing.groups)

    def shards_of(self, listing: Listing, cases: Sequence[Case]) -> Iterator[tuple[Column, list[Case], float]]:
        if listing.explored and self._rounds:
            cases = self._rounds.choose(cases, listing.columns)
        for column in listing.columns:
            share = 1 if self.has_deadline or _leads(column, listing.columns) else _FOLLOWER_SHARE
            for shard, weight in self._shards(column, cases, has_quota=not listing.explored):
                yield column, shard, weight * share

    def keep_failures(self, cases: Sequence[Case], results: Sequence[Result], lost_workers: bool) -> None:
        if self._rounds:
            self._rounds.keep_failures(cases, results, lost_workers)

    def _forms(self, column: Column) -> int:
        return column.backend.forms or forms.FORMS[self._request.depth]

    def _shards(self, column: Column, cases: Sequence[Case], has_quota: bool) -> Iterator[tuple[list[Case], float]]:
        """Yields each shard with its weight for the scheduler."""
        compiles = column.backend.kind_info.compiles
        if parts := self._request.parts:
            cases = [case for case in cases if any(part.selects(column.name, case) for part in parts)]
        infers_only = column.backend.kind_info.infers_only
        due = forms.within_quota(cases, self._quotas.get(column), infers_only) if compiles and has_quota else cases
        if compiles and self._request.depth != "deep" and not self._request.query.uses("case"):
            due = [case for case in due if not case.spare]
        self._over_quota[column] += len(cases) - len(due)
        if column.name in self._stored:
            # If the database is down, finished cases run again. No result is stored twice.
            with contextlib.suppress(DatabaseUnavailable):
                done = finished_among(self._database, self._stored[column.name], [case.id for case in due])
                due = [case for case in due if case.id not in done]
        batch = column.backend.spec.batch
        for shard, seconds in make_shards(due, self._recorded[column], batch if compiles or batch > 1 else 0):
            yield shard, max(self._urgency.get(case.group, 0) for case in shard) if self.has_deadline else seconds

    def omit(self, groups: Collection[Group | Case], why: str) -> None:
        self._omitted[why].update(f"{each.suite}/{each.op}" for each in groups)

    def omissions(self) -> list[Omission]:
        return [Omission(why, sorted(ops)) for why, ops in self._omitted.items()]

    def notes(self) -> Iterator[str]:
        yield from self._rounds.notes() if self._rounds else ()
        for column, count in (+self._over_quota).items():
            yield (
                f"{column.name} compiles up to {self._forms(column)} forms of each operator, which left out {count:,} "
                "cases. A narrower query, a greater depth or `forms` in farm.toml reaches more."
            )


def _leads(column: Column, columns: Sequence[Column]) -> bool:
    """Whether it is the first of its kind. Only a built-in backend adds to the verdict cache, so those come first."""
    alike = (x for x in columns if x.backend.spec.implementation == column.backend.spec.implementation)
    return column is max(alike, key=lambda x: x.backend.spec.is_built_in)

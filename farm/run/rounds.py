"""Adds rounds of new programs to a run that explores, and keeps those that fail."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from farm.model import FAILURES, Case, Group, Result
from farm.model.case import explored_key_in
from farm.model.protocol import ListingOptions, SuiteIndex, Supervisor
from farm.model.wording import counted
from farm.store.database import Database, DatabaseUnavailable
from farm.store.programs import judged_programs

from . import regressions
from .columns import Column
from .exploration import Exploration, Explorer
from .listings import draw_programs
from .request import RunRequest

#: The group and key of each program to choose from.
Candidates = Sequence[tuple[Group, str]]


class Rounds:
    def __init__(self, request: RunRequest, exploration: Exploration, database: Database) -> None:
        self._request = request
        self._seed = exploration.seed
        self._explorer = Explorer(exploration)
        self._database = database
        #: For each build's suite that can draw programs: the weights of its selected groups, and its columns.
        self._weights: dict[SuiteIndex, Mapping[Group, float]] = {}
        self._columns: dict[SuiteIndex, list[Column]] = {}
        self._kept: set[str] = set()
        self._explored: Counter[Column] = Counter()

    @property
    def is_empty(self) -> bool:
        return not self._weights

    def add(
        self, suite_index: SuiteIndex, groups: Sequence[Group], columns: Sequence[Column], kept: Sequence[Case]
    ) -> None:
        """Explores these groups on these columns too. The `kept` programs have failed before, and run anyway."""
        self._kept.update(case.id for case in kept)
        if weights := {x: suite_index.weights[x] for x in sorted(groups, key=str) if x in suite_index.weights}:
            self._weights[suite_index] = weights
            self._columns.setdefault(suite_index, []).extend(columns)
            with contextlib.suppress(DatabaseUnavailable):
                for column in columns:
                    self._explorer.recall(judged_programs(self._database, column.name))

    def next(self) -> Iterator[tuple[SuiteIndex, Sequence[Column], Candidates]]:
        """A round for each build, if there is time for them."""
        for suite_index, weights in self._weights.items() if self._explorer.has_time else ():
            if columns := [column for column in self._columns[suite_index] if column.workers]:
                yield suite_index, columns, self._explorer.candidates(weights)

    def draw(self, supervisor: Supervisor, candidates: Candidates) -> list[Case]:
        drawn = draw_programs(supervisor, candidates, ListingOptions(self._request.depth, trace=True))
        return [x for x in drawn if x == x.group.placeholder() or (self._is_new(x) and self._request.query.selects(x))]

    def choose(self, drawn: Sequence[Case], columns: Sequence[Column]) -> Sequence[Case]:
        if not self._explorer.has_time:
            return ()
        placeholders = [x for x in drawn if x == x.group.placeholder()]
        chosen = self._explorer.choose([x for x in drawn if x not in placeholders])
        self._explored.update(dict.fromkeys(columns, len(chosen)))
        # A draw that raised or died leaves a placeholder, and another round takes its place. If no round can, the
        # placeholders run, which makes the run incomplete.
        return placeholders if self._explorer.has_given_up else chosen

    def keep_failures(self, cases: Sequence[Case], results: Sequence[Result], lost_workers: bool) -> None:
        """A program that is missing because workers were lost while they ran it may be what killed them."""
        statuses = (*FAILURES, "missing") if lost_workers else FAILURES
        new = [x for x, y in zip(cases, results, strict=True) if y.verdict.status in statuses and self._is_new(x)]
        self._kept.update(case.id for case in new)
        regressions.keep(new)

    def _is_new(self, case: Case) -> bool:
        return bool(explored_key_in(case.id)) and case.id not in self._kept

    def notes(self) -> Iterator[str]:
        for column in (x for columns in self._columns.values() for x in columns):
            programs = counted(self._explored[column], "program")
            yield f"{column.name} explored {programs}, with --explore-seed {self._seed}."

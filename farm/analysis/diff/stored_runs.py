"""Compares two stored runs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from itertools import chain

from farm.model import PROGRAM_VARIANTS, Case, Group, Worker, backend_of, selection
from farm.model.diff import KINDS, Alteration, Diff, ResultPair, ResultSummary, is_flaky
from farm.model.expectation import EXCUSABLE, Criteria, Expectation
from farm.model.query import parse
from farm.model.run import Run
from farm.store import excuses, pairs, retries, runs
from farm.store.database import Database
from farm.system import git

from .classify import classify
from .expectation_changes import alterations, apply_excuses

_RUNS_OF_HISTORY = 200
_COLUMNS_AT_ONCE = 4

#: By column, case and whether they were on the base.
Tries = Mapping[tuple[str, str, bool], Sequence[ResultSummary]]


def diff_runs(
    database: Database, base: Run | None, head: Run, accept_accuracy: bool = False, every_failure: bool = True
) -> Diff:
    """Compares two runs. Without `every_failure` it is much faster, and may leave out unchanged failures."""
    return Comparison(database, [base] if base else [], head, accept_accuracy).diff(every_failure)


class Comparison:
    """Compares a run with the stored runs of its base. Each case uses the first of them that selected it."""

    def __init__(self, database: Database, bases: Sequence[Run], head: Run, accept_accuracy: bool) -> None:
        for run in (*bases, head):
            run.require_whole(f"run {run.id}")
        self._database = database
        self._head = head
        self._accept_accuracy = accept_accuracy
        self._workers = runs.workers_of(database, head)
        self._criteria = _criteria(database, head)
        #: For a check: the criteria at the commit where its change began.
        self._at_fork = Criteria.from_json(head.selection.base_criteria)
        self._bases = [_BaseRun(database, run, head, self._workers) for run in bases]
        #: With no stored run, the head is compared with nothing.
        self._bases_or_none: list[_BaseRun | None] = [*self._bases] or [None]

    def diff(self, every_failure: bool = True) -> Diff:
        retried = {(x.column, x.case, x.on_base): x.tries for x in retries.of_run(self._database, self._head)}
        with ThreadPoolExecutor(_COLUMNS_AT_ONCE) as threads:
            found = threads.map(lambda column: self._pairs(column, retried, every_failure), self._head.backends)
        changes = filter(None, map(classify, chain.from_iterable(found)))
        ordered = sorted(changes, key=lambda x: (KINDS.index(x.kind), x.pair.case.id))
        bases = [base.run for base in self._bases]
        found_diff = Diff(next(iter(bases), None), self._head, ordered, list(dict.fromkeys(self._warnings())))
        return replace(found_diff, altered=self._altered(), doubts=self._doubts(), other_bases=bases[1:])

    def _doubts(self) -> list[str]:
        """Reports suites that share only a name with the base's. A check runs those on the base's checkout."""
        names = sorted({name for base in self._bases for name in base.name_clashes})
        return [f"the base has no results for {', '.join(names)}"] if names and not self._at_fork else []

    def _warnings(self) -> Iterator[str]:
        for base in self._bases:
            yield from base.warnings(self._workers)
        for column in self._head.backends if self._bases else ():
            if not any(base.columns[column] for base in self._bases):
                yield f"the base has no column for {column}"

    def _altered(self) -> list[Alteration]:
        known = [*filter(None, [self._at_fork]), *(base.criteria for base in self._bases)]
        if not known:
            return []
        before = replace(known[0], texts={title: text for x in reversed(known) for title, text in x.texts.items()})
        now = _criteria_of_old_run(self._database, self._head) if before.partial else self._criteria
        return alterations(before, replace(now, texts=self._criteria.texts))

    def _pairs(self, column: str, retried: Tries, every_failure: bool) -> list[ResultPair]:
        found = []
        for base in self._bases_or_none:
            due = _ExpectedCases(base, self._head, column)
            same_seed = not base or base.run.seed == self._head.seed
            notable = pairs.pairs(self._database, column, self._ids(base, column), same_seed, due.group, every_failure)
            found += self._own(base, [pair for pair in notable if pair.head or due.case(pair.case, self._ops)])
        # The base's own checkout may have passed a case that no stored run did.
        seen = {pair.case.id for pair in found}
        more = [name for theirs, name, on_base in retried if theirs == column and on_base and name not in seen]
        found += self.named(column, more)
        return self.with_tries(found, retried) if retried else list(map(self._excused, found))

    def named(self, column: str, names: Sequence[str]) -> list[ResultPair]:
        """The pairs of these stored cases, whatever their results."""
        return self._read(column, lambda ids: pairs.named(self._database, column, ids, names))

    def declined(self, column: str) -> list[ResultPair]:
        """The pairs whose head neither passed nor failed, such as unsupported cases."""
        return self._read(column, lambda ids: pairs.declined(self._database, column, ids))

    def _read(self, column: str, read: Callable[[tuple[int | None, int]], list[ResultPair]]) -> list[ResultPair]:
        return [pair for base in self._bases_or_none for pair in self._own(base, read(self._ids(base, column)))]

    def covering(self, column: str, suite: str) -> list[Run]:
        """The stored runs that have every case of the suite that the head selected on this column."""
        parts = self._head.selection.parts
        backend, own = backend_of(column), parse(self._head.selection.query)
        queries = [part.query for part in parts if suite in part.suites and backend in part.backends] or [own]
        able = [x.run for x in self._bases if x.columns[column] and suite in x.part.suites and x.is_whole]
        found = [next((x for x in able if selection.implies(q, parse(x.selection.query))), None) for q in queries]
        return [] if None in found else list(filter(None, found))

    def with_tries(self, found: Sequence[ResultPair], retried: Tries) -> list[ResultPair]:
        """Adds to one column's pairs their retries, their history of flakiness and their excuses."""

        def tries(pair: ResultPair, on_base: bool) -> Sequence[ResultSummary] | None:
            return retried.get((pair.column, pair.case.id, on_base))

        found = [x._replace(tries=tries(x, False) or (), base_tries=tries(x, True)) for x in found]
        old = self.flaked_before(
            [x for x in found if x.head and x.tries and (x.head.known or is_flaky([x.head, *x.tries]))]
        )
        return [self._excused(x._replace(flaked_before=(x.column, x.case.id) in old)) for x in found]

    def flaked_before(self, found: Sequence[ResultPair]) -> set[tuple[str, str]]:
        """The column and id of each case that was flaky at the base or before it."""
        return {
            (column, name)
            for base in self._bases
            for column, theirs in base.columns.items()
            for names in [[x.case.id for x in found if x.column == column and x.base_run is base.run]]
            for name in _flaked_before(self._database, base.run, theirs or column, names)
        }

    @cached_property
    def _ops(self) -> set[tuple[str, str]]:
        return runs.ops_of(self._database, self._head)

    def _ids(self, base: _BaseRun | None, column: str) -> tuple[int | None, int]:
        theirs = base and base.columns[column]
        return base.run.backends[theirs] if base and theirs else None, self._head.backends[column]

    def _own(self, base: _BaseRun | None, found: list[ResultPair]) -> list[ResultPair]:
        """The pairs for which this run is the base."""
        if base is None:
            return found
        if len(self._bases) > 1:
            found = [pair for pair in found if self._owner(pair) is base]
        return [
            pair._replace(
                base=None if pair.case.suite in base.name_clashes else pair.base,
                base_run=base.run,
                other_device=pair.column in base.other_devices,
                other_seed=base.run.seed != self._head.seed,
            )
            for pair in found
        ]

    def _owner(self, pair: ResultPair) -> _BaseRun:
        owners = (x for x in self._bases if x.columns[pair.column] and x.part.selects(pair.column, pair.case))
        return next(owners, self._bases[0])

    def _excused(self, pair: ResultPair) -> ResultPair:
        """Adds the pair's excuse. It is old if it already applied when the base's result was made."""
        if pair.head and not (pair.head.known or (self._accept_accuracy and pair.head.reason == "accuracy")):
            return pair
        stored = next((base for base in self._bases if base.run is pair.base_run), None)
        then = stored.criteria if stored else Criteria()
        if self._at_fork and (not stored or pair.base_tries is not None or stored.run.commit == self._at_fork.commit):
            then = self._at_fork
        return apply_excuses(pair, self._criteria, then, [x for x in self._workers if x.backend == pair.column])


class _BaseRun:
    def __init__(self, database: Database, run: Run, head: Run, now: Sequence[Worker]) -> None:
        self.run = run
        self._head = head
        self._workers = runs.workers_of(database, run)
        self.criteria = _criteria(database, run)
        #: Its column for each of the head's.
        self.columns = {column: counterpart(column, now, self._workers, run.backends) for column in head.backends}
        before = self._workers
        self.other_devices = {x for x, old in self.columns.items() if not _devices(now, x) & _devices(before, old)}
        theirs, ours = run.selection.suite_paths, head.selection.suite_paths
        #: Its suites that have the same name as one of the head's, but are another suite.
        self.name_clashes = {
            name: path
            for name, path in theirs.items()
            if name in ours and not selection.same_suite(path, run.selection.root, ours[name], head.selection.root)
        }
        self.part = replace(run.part, suites=tuple(x for x in theirs if x not in self.name_clashes))
        self.deep_enough = run.selection.is_as_deep_as(head.selection.depth)
        self.is_whole = self.deep_enough and run.state == "complete" and not run.left_out

    def warnings(self, now: Sequence[Worker]) -> Iterator[str]:
        run = self.run
        if run.seed != self._head.seed:
            yield f"the seeds differ, {run.seed} and {self._head.seed}"
        if run.state != "complete":
            yield f"the base, run {run.id}, is {run.state}"
        for name, path in self.name_clashes.items():
            yield f"in run {run.id} the suite {name} is {path}, which is another, so its results are not compared"
        for column, theirs in self.columns.items():
            yield from _device_warnings(column, theirs, now, self._workers) if theirs else ()


def _criteria(database: Database, run: Run) -> Criteria:
    return Criteria.from_json(run.selection.criteria) or _criteria_of_old_run(database, run)


def _criteria_of_old_run(database: Database, run: Run) -> Criteria:
    """Older runs stored only the expectations that met their cases, and not their statuses."""
    met = [Expectation(parse(query), EXCUSABLE, reason, "") for query, reason in excuses.met_by(database, run)]
    return Criteria(expectations=met, partial=True)


def _flaked_before(database: Database, base: Run, column: str, cases: Sequence[str]) -> set[str]:
    """The cases that were flaky in the base or its ancestors. Earlier checks of the change do not count."""
    if not cases:
        return set()
    ancestors = set(git.ancestors(base.commit)) if base.commit else set()

    def led_to_base(run: Run) -> bool:
        if ancestors:
            return run.commit in ancestors and not run.dirty
        return run.id < base.id and run.branch == base.branch and not run.selection.check

    history = [base, *filter(led_to_base, runs.recent(database, _RUNS_OF_HISTORY))]
    return retries.flaked(database, history, column, cases)


def _devices(workers: Sequence[Worker], column: str | None) -> set[str]:
    return {worker.device for worker in workers if worker.backend == column}


def counterpart(column: str, now: Sequence[Worker], before: Sequence[Worker], columns: dict[str, int]) -> str | None:
    """The base's column for the same device. A column's name depends on which other devices its run had."""
    related = sorted((x for x in columns if backend_of(x) == backend_of(column)), key=lambda x: x != column)
    alike = (name for name in related if _devices(before, name) & _devices(now, column))
    return next(alike, related[0] if column in related or len(related) == 1 else None)


def _device_warnings(column: str, theirs: str, now: Sequence[Worker], before: Sequence[Worker]) -> Iterator[str]:
    def described(name: str, workers: Sequence[Worker]) -> dict[str, str]:
        working = (x for x in workers if x.backend == name and not x.problem)
        return next(({"device": x.device, "driver": x.driver, **x.versions} for x in working), {})

    old, new = described(theirs, before), described(column, now)
    if changed := [f"{key} was {old[key]} and is {new[key]}" for key in old if key in new and old[key] != new[key]]:
        yield f"{column} is not what the base ran on: {'; '.join(changed)}"


class _ExpectedCases:
    """Says whether the head should have a case of the base. If it should and does not, the case was removed."""

    def __init__(self, base: _BaseRun | None, head: Run, column: str) -> None:
        selection = head.selection
        self._column = column
        self._query = parse(selection.query)
        self._parts = selection.parts
        self._suites = set(selection.suite_paths) - set(base.name_clashes if base else ())
        self._left_out = head.omitted_ops
        before = base.run.selection if base else selection
        # A case does not say at which depth it begins, but an operator has cases at every depth.
        self._deep_enough = selection.is_as_deep_as(before.depth)
        # Which forms a backend compiles depends on the whole selection, and the ops of a case are not stored with it.
        sampled = backend_of(column) in selection.compiling or self._query.uses("aten")
        self._as_base = (selection.query, selection.depth) == (before.query, before.depth) and not self._parts
        self._unknown = head.state != "complete" or (sampled and not self._as_base)

    def group(self, group: Group) -> bool:
        selected = not self._unknown and group.suite in self._suites and self._query.may_select(group)
        return selected and f"{group.suite}/{group.op}" not in self._left_out

    def case(self, case: Case, ops: Collection[tuple[str, str]]) -> bool:
        """`ops` are the operators of which the head has at least one case."""
        # Which programs are drawn depends on the build's OpInfo, and on what a run explores.
        if case.variant in PROGRAM_VARIANTS:
            return False
        gone = (case.suite, case.op) not in ops and all(term.key in ("suite", "op") for term in self._query.terms)
        in_part = not self._parts or any(part.selects(self._column, case) for part in self._parts)
        selected = self._as_base or (in_part and self._query.selects(case))
        return self.group(case.group) and selected and (self._deep_enough or gone)

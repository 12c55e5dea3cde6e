"""Compares two stored runs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from itertools import chain

from farm.analysis.expectations import EXCUSABLE, Expectation
from farm.model import DEPTHS, Case, Group, Worker, registry, selection
from farm.model.errors import UsageError
from farm.model.query import parse
from farm.model.selection import Part
from farm.store import excuses, pairs, retries, runs
from farm.store.database import Database
from farm.store.runs import Run
from farm.system import git

from . import KINDS, Alteration, Diff, ResultPair, ResultSummary
from .classify import classify, is_flaky
from .criteria import Criteria, alterations, apply_excuses

_RUNS_OF_HISTORY = 200
_COLUMNS_AT_ONCE = 4

#: By column, case and whether they were on the base.
Tries = Mapping[tuple[str, str, bool], Sequence[ResultSummary]]


def diff_runs(
    database: Database, base: Run | None, head: Run, accept_accuracy: bool = False, every_failure: bool = True
) -> Diff:
    """Without `every_failure`, it may leave out failures that are as they were. That is much quicker."""
    return Comparison(database, [base] if base else [], head, accept_accuracy).diff(every_failure)


class Comparison:
    """A run beside the stored runs of its base. Each case is compared with the first of those that selected it."""

    def __init__(self, database: Database, bases: Sequence[Run], head: Run, accept_accuracy: bool) -> None:
        for run in (*bases, head):
            if run.finished is None or run.pruned:
                why = "was pruned, so its passes are gone" if run.pruned else f"is {run.state}, and has not ended"
                raise UsageError(f"run {run.id} {why}. Choose another from `farm runs`.")
        self._database = database
        self._head = head
        self._accept_accuracy = accept_accuracy
        self._workers = runs.workers_of(database, head)
        self._criteria = _criteria(database, head)
        #: What a check read at the commit where its change began.
        self._at_fork = Criteria.of(head.selection.get("base_criteria"))
        self._bases = [_BaseRun(database, run, head, self._workers) for run in bases]
        #: With no stored run, the head is compared with nothing.
        self._sides: list[_BaseRun | None] = [*self._bases] or [None]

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
        """A check compares such a suite with the base's own checkout. Nothing else can."""
        names = sorted({name for base in self._bases for name in base.namesakes})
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
        if before.partial:
            return alterations(before, replace(_met(self._database, self._head), texts=self._criteria.texts))
        return alterations(before, self._criteria)

    def _pairs(self, column: str, retried: Tries, every_failure: bool) -> list[ResultPair]:
        found = []
        for base in self._sides:
            due = _Due(base, self._head, column)
            same_seed = not base or base.run.seed == self._head.seed
            notable = pairs.pairs(self._database, column, self._ids(base, column), same_seed, due.group, every_failure)
            found += self._own(base, [pair for pair in notable if pair.head or due.case(pair.case, self._ops)])
        # The base's own checkout may have passed a case that no stored run did.
        seen = {pair.case.id for pair in found}
        more = [name for theirs, name, on_base in retried if theirs == column and on_base and name not in seen]
        found += self.named(column, more)
        return self.with_tries(found, retried) if retried else list(map(self._excused, found))

    def named(self, column: str, names: Sequence[str]) -> list[ResultPair]:
        """These stored cases, whatever their results."""
        return [
            x
            for b in self._sides
            for x in self._own(b, pairs.named(self._database, column, self._ids(b, column), names))
        ]

    def declined(self, column: str) -> list[ResultPair]:
        """Those that the head neither passed nor failed."""
        return [
            x for b in self._sides for x in self._own(b, pairs.declined(self._database, column, self._ids(b, column)))
        ]

    def covering(self, column: str, suite: str) -> list[Run]:
        """The stored runs that have every case of the suite that the head selected on this column."""
        parts = [Part.of(each) for each in self._head.selection.get("parts", ())]
        backend, own = column.partition(".")[0], parse(self._head.selection["query"])
        queries = [part.query for part in parts if suite in part.suites and backend in part.backends] or [own]
        able = [x.run for x in self._bases if x.columns[column] and suite in x.part.suites and x.is_whole]
        found = [next((x for x in able if selection.implies(q, parse(x.selection["query"]))), None) for q in queries]
        return [] if None in found else list(filter(None, found))

    def with_tries(self, found: Sequence[ResultPair], retried: Tries) -> list[ResultPair]:
        """The pairs of one column with their further tries, and with what follows from those."""

        def tries(pair: ResultPair, on_base: bool) -> Sequence[ResultSummary] | None:
            return retried.get((pair.column, pair.case.id, on_base))

        found = [x._replace(tries=tries(x, False) or (), base_tries=tries(x, True)) for x in found]
        old = self.flaked_before(
            [x for x in found if x.head and x.tries and (x.head.known or is_flaky([x.head, *x.tries]))]
        )
        return [self._excused(x._replace(flaked_before=(x.column, x.case.id) in old)) for x in found]

    def flaked_before(self, found: Sequence[ResultPair]) -> set[tuple[str, str]]:
        """By column and case."""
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
        """Those for which this run stands for the base."""
        if base is None:
            return found
        if len(self._bases) > 1:
            found = [pair for pair in found if self._owner(pair) is base]
        return [
            pair._replace(
                base=None if pair.case.suite in base.namesakes else pair.base,
                base_run=base.run,
                other_device=pair.column in base.other_devices,
            )
            for pair in found
        ]

    def _owner(self, pair: ResultPair) -> _BaseRun:
        owners = (x for x in self._bases if x.columns[pair.column] and x.part.selects(pair.column, pair.case))
        return next(owners, self._bases[0])

    def _excused(self, pair: ResultPair) -> ResultPair:
        """An excuse is old if it was there when the base's result was made."""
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
        self.other_devices = {
            column
            for column, theirs in self.columns.items()
            if {x.device for x in now if x.backend == column}.isdisjoint(
                x.device for x in self._workers if x.backend == theirs
            )
        }
        theirs, ours = registry.stored_suites(run.selection), registry.stored_suites(head.selection)
        #: Its suites that have only their name in common with one of the head's.
        self.namesakes = {
            name: path
            for name, path in theirs.items()
            if name in ours and not selection.same_suite(path, run.selection, ours[name], head.selection)
        }
        self.part = replace(selection.of_run(run), suites=tuple(x for x in theirs if x not in self.namesakes))
        self.deep_enough = DEPTHS.index(run.selection["depth"]) >= DEPTHS.index(head.selection["depth"])
        self.is_whole = self.deep_enough and run.state == "complete" and not run.left_out

    def warnings(self, now: Sequence[Worker]) -> Iterator[str]:
        run = self.run
        if run.seed != self._head.seed:
            yield f"the seeds differ, {run.seed} and {self._head.seed}"
        if run.state != "complete":
            yield f"the base, run {run.id}, is {run.state}"
        for name, path in self.namesakes.items():
            yield f"in run {run.id} the suite {name} is {path}, which is another, so its results are not compared"
        for column, theirs in self.columns.items():
            yield from _unlike(column, theirs, now, self._workers) if theirs else ()


def _criteria(database: Database, run: Run) -> Criteria:
    return Criteria.of(run.selection.get("criteria")) or _met(database, run)


def _met(database: Database, run: Run) -> Criteria:
    """Older runs stored only the expectations that met their cases, and not their statuses."""
    met = [Expectation(parse(query), EXCUSABLE, reason, "") for query, reason in excuses.met_by(database, run)]
    return Criteria(expectations=met, partial=True)


def _flaked_before(database: Database, base: Run, column: str, cases: Sequence[str]) -> set[str]:
    """In the base and in the runs of what led to it. The change's own earlier checks are no excuse."""
    if not cases:
        return set()
    ancestors = set(git.ancestors(base.commit)) if base.commit else set()

    def led_to_base(run: Run) -> bool:
        if ancestors:
            return run.commit in ancestors and not run.dirty
        return run.id < base.id and run.branch == base.branch and not run.selection.get("check")

    history = [base, *filter(led_to_base, runs.recent(database, _RUNS_OF_HISTORY))]
    return retries.flaked(database, history, column, cases)


def counterpart(column: str, now: Sequence[Worker], before: Sequence[Worker], columns: dict[str, int]) -> str | None:
    """The base's column for the same device. A column's name depends on which other devices its run had."""
    devices = {worker.device for worker in now if worker.backend == column}
    related = sorted((x for x in columns if x.partition(".")[0] == column.partition(".")[0]), key=lambda x: x != column)
    alike = (name for name in related if any(x.backend == name and x.device in devices for x in before))
    return next(alike, related[0] if column in related or len(related) == 1 else None)


def _unlike(column: str, theirs: str, now: Sequence[Worker], before: Sequence[Worker]) -> Iterator[str]:
    old, new = (
        next(
            (
                {"device": x.device, "driver": x.driver, **x.versions}
                for x in workers
                if x.backend == name and not x.problem
            ),
            {},
        )
        for name, workers in ((theirs, before), (column, now))
    )
    if changed := [f"{key} was {old[key]} and is {new[key]}" for key in old if key in new and old[key] != new[key]]:
        yield f"{column} is not what the base ran on: {'; '.join(changed)}"


class _Due:
    """Whether the head would have a case of the base's, had nothing removed it."""

    def __init__(self, base: _BaseRun | None, head: Run, column: str) -> None:
        selection = head.selection
        self._column = column
        self._query = parse(selection["query"])
        self._parts = [Part.of(each) for each in selection.get("parts", ())]
        self._suites = set(registry.stored_suites(selection)) - set(base.namesakes if base else ())
        self._left_out = {op for omission in head.left_out for op in omission.ops}
        before = base.run.selection if base else selection
        # A case does not say at which depth it begins, but an operator has cases at every depth.
        self._deep_enough = DEPTHS.index(selection["depth"]) >= DEPTHS.index(before["depth"])
        # Which forms a backend compiles depends on the whole selection, and the ops of a case are not stored with it.
        sampled = column.partition(".")[0] in selection.get("compiling", ()) or self._query.uses("aten")
        self._as_base = all(selection[key] == before[key] for key in ("query", "depth")) and not self._parts
        self._unknown = head.state != "complete" or (sampled and not self._as_base)

    def group(self, group: Group) -> bool:
        selected = not self._unknown and group.suite in self._suites and self._query.may_select(group)
        return selected and f"{group.suite}/{group.op}" not in self._left_out

    def case(self, case: Case, ops: Collection[tuple[str, str]]) -> bool:
        """`ops` are those of which the head has some case."""
        gone = (case.suite, case.op) not in ops and all(term.key in ("suite", "op") for term in self._query.terms)
        in_part = not self._parts or any(part.selects(self._column, case) for part in self._parts)
        selected = self._as_base or (in_part and self._query.selects(case))
        return self.group(case.group) and selected and (self._deep_enough or gone)

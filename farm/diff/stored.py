"""Compares two stored runs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import chain

from farm import git, plugins
from farm.errors import UsageError
from farm.query import parse
from farm.store import retrials, runs
from farm.store.database import Database
from farm.store.pairs import pairs
from farm.store.runs import Run
from farm.words import DEPTHS, Case, Group, Worker

from . import KINDS, Diff, Pair, Side
from .classes import classify, flakes

_RUNS_OF_HISTORY = 200
_COLUMNS_AT_ONCE = 4

#: By column, case and whether they were on the base.
_Tries = Mapping[tuple[str, str, bool], Sequence[Side]]


def diff(
    database: Database, base: Run | None, head: Run, accept_accuracy: bool = False, every_failure: bool = True
) -> Diff:
    """Without `every_failure`, it may leave out failures that are as they were. That is much quicker."""
    for run in filter(None, [base, head]):
        if run.finished is None or run.pruned:
            why = "was pruned, so its passes are gone" if run.pruned else f"is {run.state}, and has not ended"
            raise UsageError(f"run {run.id} {why}. Choose another from `farm runs`.")
    before, now = runs.workers_of(database, base) if base else [], runs.workers_of(database, head)
    retried = {(x.column, x.case, x.on_base): x.tries for x in retrials.of_run(database, head)}
    warnings = [f"the seeds differ, {base.seed} and {head.seed}"] if base and base.seed != head.seed else []
    if base and base.state != "complete":
        warnings.append(f"the base, run {base.id}, is {base.state}")
    counterparts = {x: counterpart(x, now, before, base.backends) if base else None for x in head.backends}
    for column, theirs in counterparts.items() if base else ():
        warnings += _unlike(column, theirs, now, before)
    ops = cache(lambda: runs.ops_of(database, head))

    def pairs_of(column: str, theirs: str | None) -> list[Pair]:
        ids = (base.backends[theirs] if base and theirs else None, head.backends[column])
        due = _Due(base, head, column)
        found = pairs(database, column, ids, not base or base.seed == head.seed, due.group, every_failure)
        found = [pair for pair in found if pair.head or due.case(pair.case, ops())]
        return _with_tries(database, base, theirs or column, found, retried) if retried else found

    with ThreadPoolExecutor(_COLUMNS_AT_ONCE) as threads:
        found = chain.from_iterable(threads.map(pairs_of, counterparts, counterparts.values()))
    changes = filter(None, (classify(pair, accept_accuracy) for pair in found))
    return Diff(base, head, sorted(changes, key=lambda x: (KINDS.index(x.kind), x.pair.case.id)), warnings)


def _with_tries(database: Database, base: Run | None, theirs: str, found: list[Pair], retried: _Tries) -> list[Pair]:
    def tries(pair: Pair, on_base: bool) -> Sequence[Side] | None:
        return retried.get((pair.column, pair.case.id, on_base))

    found = [x._replace(tries=tries(x, False) or (), base_tries=tries(x, True)) for x in found]
    old = flaked_before(database, base, theirs, [x.case.id for x in found if x.head and flakes([x.head, *x.tries])])
    return [x._replace(flaked_before=x.case.id in old) for x in found]


def flaked_before(database: Database, base: Run | None, column: str, cases: Sequence[str]) -> set[str]:
    """In the base and in the runs of what led to it. The change's own earlier checks are no excuse."""
    if base is None or not cases:
        return set()
    ancestors = set(git.ancestors(base.commit)) if base.commit else set()

    def led_to_base(run: Run) -> bool:
        if ancestors:
            return run.commit in ancestors and not run.dirty
        return run.id < base.id and run.branch == base.branch and not run.selection.get("check")

    history = [base, *filter(led_to_base, runs.recent(database, _RUNS_OF_HISTORY))]
    return retrials.flaked(database, history, column, cases)


def counterpart(column: str, now: Sequence[Worker], before: Sequence[Worker], columns: dict[str, int]) -> str | None:
    """The base's column for the same device. A column's name depends on which other devices its run had."""
    devices = {worker.device for worker in now if worker.backend == column}
    related = sorted((x for x in columns if x.partition(".")[0] == column.partition(".")[0]), key=lambda x: x != column)
    alike = (name for name in related if any(x.backend == name and x.device in devices for x in before))
    return next(alike, related[0] if column in related or len(related) == 1 else None)


def _unlike(column: str, theirs: str | None, now: Sequence[Worker], before: Sequence[Worker]) -> Iterator[str]:
    if theirs is None:
        yield f"the base has no column for {column}"
        return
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

    def __init__(self, base: Run | None, head: Run, column: str) -> None:
        selection = head.selection
        self._query = parse(selection["query"])
        self._suites = {plugins.suite_name(each) for each in selection["suites"]}
        self._left_out = {op for omission in head.left_out for op in omission.ops}
        before = base.selection if base else selection
        # A case does not say at which depth it begins, but an operator has cases at every depth.
        self._deep_enough = DEPTHS.index(selection["depth"]) >= DEPTHS.index(before["depth"])
        # Which forms a backend compiles depends on the whole selection, and the ops of a case are not stored with it.
        sampled = column.partition(".")[0] in selection.get("compiling", ()) or self._query.uses("aten")
        self._as_base = all(selection[key] == before[key] for key in ("query", "depth"))
        self._unknown = head.state != "complete" or (sampled and not self._as_base)

    def group(self, group: Group) -> bool:
        selected = not self._unknown and group.suite in self._suites and self._query.may_select(group)
        return selected and f"{group.suite}/{group.op}" not in self._left_out

    def case(self, case: Case, ops: Collection[tuple[str, str]]) -> bool:
        """`ops` are those of which the head has some case."""
        gone = (case.suite, case.op) not in ops and all(term.key in ("suite", "op") for term in self._query.terms)
        return self.group(case.group) and (self._as_base or self._query.selects(case)) and (self._deep_enough or gone)

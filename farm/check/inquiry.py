"""Gathers the evidence that a comparison of two runs lacks: more tries of what failed, here and on the base."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from farm.config import Config
from farm.diff import Change, Diff, Pair
from farm.diff.classes import classify, may_be_the_clones_fault
from farm.diff.stored import diff, flaked_before
from farm.protocol import GaveUp, WorkerLost
from farm.run.coordinator import Outcome
from farm.run.fleet import Fleet, Member
from farm.run.request import RunRequest
from farm.store import retrials, runs
from farm.store.database import Database
from farm.store.retrials import Retrial

from .base import Base
from .checkout import Checkout, Impossible
from .repeating import Trial, attend, repeat, side_of

#: How often a new failure is tried, and how often where there is reason to think that it flakes.
TRIES, TRIES_OF_A_SUSPECT = 3, 24

_Key = tuple[str, str]


def inquire(
    database: Database, base: Base, outcome: Outcome, request: RunRequest, settings: Config, fleet: Fleet
) -> Diff:
    """Stores what it finds, so that `farm diff` gives the same answer later."""
    head = runs.find(database, str(outcome.run_id))
    first = diff(database, base.run, head, settings.accept_accuracy)
    failures = [x for x in first.changes if x.kind in ("new", "unclassified", "broken") and _key(x) in outcome.failures]
    # Between an older run and the fork, others may have removed or skipped a case.
    stopped = [x for x in first.changes if x.kind == "stopped" and base.commit and not base.is_at_the_fork]
    stopped = [x for x in stopped if x.pair.column in outcome.workers]
    if not (failures or stopped) or base.problem:
        return replace(first, warnings=[*base.warnings, *first.warnings])
    inquiry = _Inquiry(database, base, outcome, fleet)
    if not fleet.stop.is_set():
        inquiry.retry([change for change in failures if change.kind != "broken"])
    if base.commit and not fleet.stop.is_set():
        with contextlib.closing(Checkout(base.commit, request, settings, fleet)) as checkout:
            inquiry.try_on_base([*failures, *stopped], checkout)
    if fleet.stop.is_set():
        unsure = "the check was interrupted, so its failures are not confirmed"
        return replace(first, warnings=[*base.warnings, *first.warnings, unsure], interrupted=True)
    retrials.record(database, head, inquiry.retrials())
    final = diff(database, base.run, head, settings.accept_accuracy)
    return replace(final, warnings=[*base.warnings, *final.warnings, *inquiry.warnings])


def _key(change: Change) -> _Key:
    return change.pair.column, change.pair.case.id


def _base_may_flake(change: Change) -> bool:
    """One try on the base settles nothing if the case flakes here, or if it contradicts the stored run."""
    pair = change.pair
    contradicted = change.kind == "broken" and pair.base is not None and not pair.base.failed
    return contradicted or (change.kind != "flaky" and any(side.status == "pass" for side in pair.tries))


class _Inquiry:
    def __init__(self, database: Database, base: Base, outcome: Outcome, fleet: Fleet) -> None:
        self._database = database
        self._base = base
        self._failures = outcome.failures
        self._workers = outcome.workers
        self._fleet = fleet
        self._here: dict[_Key, Trial] = {}
        #: None where the base has no such case.
        self._there: dict[_Key, Trial | None] = {}
        self._old_flakes: set[_Key] = set()
        self.warnings: list[str] = []

    def retrials(self) -> list[Retrial]:
        here = [Retrial(*key, False, x.tries, x.flaked) for key, x in self._here.items() if x.tries]
        tried = {key: x for key, x in self._there.items() if x is None or x.tries}
        return here + [Retrial(*key, True, x.tries if x else (), bool(x and x.flaked)) for key, x in tried.items()]

    def retry(self, changes: Sequence[Change]) -> None:
        """On the worker where each failed."""
        for column in {change.pair.column for change in changes}:
            names = [change.pair.case.id for change in changes if change.pair.column == column]
            self._old_flakes |= {(column, x) for x in flaked_before(self._database, self._base.run, column, names)}
        for change in changes:
            key, head = _key(change), change.pair.head
            assert head is not None
            case, member = self._failures[key]
            # An old flake says nothing about its neighbours, and they say nothing about it.
            self._here[key] = Trial(member, case, key if key in self._old_flakes else (key[0], head.finding), [head])
        repeat(list(self._here.values()), TRIES, self._fleet)
        # Among many cases that fail one time in two, some fail every one of a few tries.
        shaky = {(key[0], trial.case.op) for key, trial in self._here.items() if trial.flaked}
        suspects = [x for key, x in self._here.items() if key in self._old_flakes or (key[0], x.case.op) in shaky]
        repeat(suspects, TRIES_OF_A_SUSPECT, self._fleet)

    def _now(self, change: Change) -> Change:
        key = _key(change)
        here, pair = self._here.get(key), change.pair
        pair = pair._replace(tries=here.tries if here else (), flaked_before=key in self._old_flakes)
        if key in self._there:
            pair = pair._replace(base_tries=there.tries if (there := self._there[key]) else ())
        return classify(pair) or change

    def try_on_base(self, changes: Sequence[Change], checkout: Checkout) -> None:
        # Between an older run and the fork, others may have broken or mended the case.
        open_kinds = ("unclassified", "new-flake", "stopped", *(() if self._base.is_at_the_fork else ("new", "broken")))
        by_column: defaultdict[str, list[Pair]] = defaultdict(list)
        for change in map(self._now, changes):
            pair = change.pair
            if change.kind in open_kinds and checkout.tells_apart(self._worker_of(pair).backend, pair.case.suite):
                by_column[pair.column].append(pair)
        # One at a time, since their builds may install into one interpreter.
        attend(lambda column: self._run_once(column, by_column[column], checkout), by_column, 1, self._fleet)
        doubtful = [self._there.get(_key(x)) for x in map(self._now, changes) if _base_may_flake(x)]
        repeat([trial for trial in doubtful if trial], TRIES_OF_A_SUSPECT, self._fleet)

    def _worker_of(self, pair: Pair) -> Member:
        failed = self._failures.get((pair.column, pair.case.id))
        return failed[1] if failed else self._workers[pair.column]

    def _run_once(self, column: str, pairs: Sequence[Pair], checkout: Checkout) -> None:
        workers = list(map(self._worker_of, pairs))
        head = next((member for member in workers if not member.host.lost), workers[0])
        heads, doubted = {pair.case.id: pair.head for pair in pairs}, []
        try:
            member, cases = checkout.worker(head, [pair.case for pair in pairs])
            self._there |= {(column, name): None for name in heads if name not in cases}
            for batch in member.supervisor.run(list(cases.values())) if member and cases else ():
                if isinstance(batch, GaveUp):
                    raise Impossible(batch.why)
                for result in batch:
                    assert member is not None
                    case, side = cases[result.case], side_of(result)._replace(message=result.verdict.message)
                    if (here := heads[case.id]) and may_be_the_clones_fault(side, here):
                        doubted.append(f"{case.id}: {side.message:.200}")
                    else:
                        self._there[column, case.id] = Trial(member, case, (column, case.op), (), [side])
        except (Impossible, WorkerLost) as why:
            self.warnings.append(f"{column} could not run the base's own checkout: {str(why).rstrip('.')}")
        if doubted:
            self.warnings.append(
                f"on {column}, the base's own checkout failed {len(doubted):,} of the cases in another way, which "
                f"excuses nothing: it lacks ignored files and submodules. The first is {doubted[0]}"
            )

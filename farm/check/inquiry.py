"""Gathers the evidence that a comparison of two runs lacks: more tries of what failed, here and on the base."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from farm.config import Config
from farm.diff import Change, Diff, Pair
from farm.diff.classes import classify
from farm.diff.stored import diff, flaked_before
from farm.errors import Incomplete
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
    if not failures or base.problem or fleet.stop.is_set():
        return replace(first, warnings=[*base.warnings, *first.warnings])
    inquiry = _Inquiry(database, base, outcome, fleet)
    inquiry.retry([change for change in failures if change.kind != "broken"])
    if base.commit:
        with contextlib.closing(Checkout(base.commit, request, settings, fleet)) as checkout:
            inquiry.try_on_base(failures, checkout)
    if fleet.stop.is_set():
        raise Incomplete(f"interrupted while failures were being confirmed. Run {head.id} has the results.")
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
        run = self._base.run
        # Between an older run and the fork, others may have broken or mended the case.
        exact = run is not None and run.commit == self._base.commit
        open_kinds = ("unclassified", "new-flake", *(() if exact else ("new", "broken")))
        by_column: defaultdict[str, list[Pair]] = defaultdict(list)
        for change in map(self._now, changes):
            backend, pair = self._failures[_key(change)][1].backend, change.pair
            if change.kind in open_kinds and checkout.tells_apart(backend, pair.case.suite):
                by_column[pair.column].append(pair)
        # One at a time, since their builds may install into one interpreter.
        attend(lambda column: self._run_once(column, by_column[column], checkout), by_column, 1, self._fleet)
        doubtful = [self._there.get(_key(x)) for x in map(self._now, changes) if _base_may_flake(x)]
        repeat([trial for trial in doubtful if trial], TRIES_OF_A_SUSPECT, self._fleet)

    def _run_once(self, column: str, pairs: Sequence[Pair], checkout: Checkout) -> None:
        failed = [self._failures[column, pair.case.id] for pair in pairs]
        head: Member = next((member for _, member in failed if not member.host.lost), failed[0][1])
        try:
            member, cases = checkout.worker(head, [case for case, _ in failed])
            self._there |= {(column, case.id): None for case, _ in failed if case.id not in cases}
            for batch in member.supervisor.run(list(cases.values())) if member and cases else ():
                if isinstance(batch, GaveUp):
                    raise Impossible(batch.why)
                for result in batch:
                    assert member is not None
                    case = cases[result.case]
                    self._there[column, case.id] = Trial(member, case, (column, case.op), (), [side_of(result)])
        except (Impossible, WorkerLost) as why:
            self.warnings.append(f"{column} could not run the base's own checkout: {str(why).rstrip('.')}")

"""Gathers the evidence that a comparison of stored runs lacks: more tries of what failed, here and on the base."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from farm.analysis.diff import Change, Diff, ResultPair
from farm.analysis.diff.classify import is_flaky
from farm.analysis.diff.criteria import Criteria
from farm.analysis.diff.stored_runs import Comparison
from farm.model import registry
from farm.model.config import Config
from farm.model.protocol import SuiteSpec, WorkerLost
from farm.run.coordinator import FinishedRun
from farm.run.fleet import Fleet, WorkerHandle
from farm.run.request import RunRequest, local_path, project_root
from farm.store import lifecycle, retries, runs
from farm.store.database import Database
from farm.store.retries import Retry
from farm.store.runs import Run
from farm.system import git

from . import base_settings, ignored, trust
from .base import Baseline
from .base_tries import BaseTries, Questions
from .checkout import can_differ, cases_of
from .retries import TRIES, TRIES_OF_A_SUSPECT, RetriedCase, retry, run_in_threads

_Key = tuple[str, str]


def rerun_failures(
    database: Database,
    base: Baseline,
    outcome: FinishedRun,
    request: RunRequest,
    settings: Config,
    fleet: Fleet,
    changed: Collection[Path] | None = None,
    outputs: Collection[Path] = (),
) -> Diff:
    """Stores what it finds, so that `farm diff` gives the same answer later.

    `changed` are the change's files, if they are known. `outputs` are those that the check itself writes.
    """
    return _Inquiry(database, base, outcome, request, settings, fleet).run(changed, outputs)


def _key(pair: ResultPair) -> _Key:
    return pair.column, pair.case.id


class _Inquiry:
    def __init__(
        self,
        database: Database,
        base: Baseline,
        outcome: FinishedRun,
        request: RunRequest,
        settings: Config,
        fleet: Fleet,
    ) -> None:
        self._database = database
        self._base = base
        self._outcome = outcome
        self._request = request
        self._settings = settings
        self._fleet = fleet
        self._trials: dict[_Key, RetriedCase] = {}
        self._differing: dict[tuple[str, str], bool] = {}

    def run(self, changed: Collection[Path] | None, outputs: Collection[Path]) -> Diff:
        at_fork = self._read_base_criteria()
        comparison = self._comparison(at_fork)
        first = comparison.diff()
        warnings, doubts = [], []
        if not (self._base.problem or self._fleet.stop.is_set()):
            self._retry(comparison, first.changes)
            found = [Retry(*key, False, x.tries, x.flaked) for key, x in self._trials.items() if x.tries]
            warnings += self._order_warnings()
            unchanged = changed is not None and not changed
            if self._base.commit and (questions := self._questions(comparison, first, unchanged)):
                there = self._try_on_base(self._base.commit, comparison, questions, changed or (), outputs)
                found += [Retry(*key, True, tries, is_flaky(tries)) for key, tries in there.answers.items()]
                warnings, doubts = [*warnings, *there.warnings], there.doubts
                at_fork = at_fork and replace(at_fork, texts={**at_fork.texts, **there.criteria})
            if not self._fleet.stop.is_set() and (found or self._base.commit):
                retries.record(self._database, first.head, found)
                first = self._comparison(at_fork).diff()
        if interrupted := self._fleet.stop.is_set():
            warnings = ["the check was interrupted, so its failures are not confirmed"]
        warnings = [*self._base.warnings, *first.warnings, *warnings]
        return replace(first, warnings=warnings, doubts=[*first.doubts, *doubts], interrupted=interrupted)

    def _read_base_criteria(self) -> Criteria | None:
        base, request = self._base, self._request
        if not base.commit:
            return None
        given = list(map(Path, request.origin.get("expectations", ())))
        stored = Criteria.of(base.run.selection.get("criteria")) if base.run else None
        return base_settings.criteria(base.commit, self._settings, given, request.expectations, stored)

    def _comparison(self, at_fork: Criteria | None) -> Comparison:
        if at_fork:
            lifecycle.annotate(self._database, self._outcome.run_id, base_criteria=at_fork.record())
        head = runs.find(self._database, str(self._outcome.run_id))
        return Comparison(self._database, self._base.runs, head, self._settings.accept_accuracy)

    def _worker(self, pair: ResultPair) -> WorkerHandle | None:
        failed = self._outcome.failures.get(_key(pair))
        return failed[1] if failed else self._outcome.workers.get(pair.column)

    def _can_differ(self, member: WorkerHandle | None, suite: str) -> bool:
        if not (member and self._base.commit):
            return False
        if (key := (member.backend.spec.name, suite)) not in self._differing:
            self._differing[key] = can_differ(self._request, member.backend, suite)
        return self._differing[key]

    def _is_at_the_fork(self, run: Run | None) -> bool:
        """A run without criteria is from release 0.1.0, whose judge was more lenient. It settles nothing."""
        return run is not None and run.commit == self._base.commit and "criteria" in run.selection

    def _is_open(self, pair: ResultPair) -> bool:
        """Whether the base's checkout can tell more than the stored run. Others may have changed the case since."""
        settled = self._is_at_the_fork(pair.base_run) and trust.stored_result(pair)
        return (not settled or (pair.other_device and bool(pair.excuse))) and self._is_runnable(pair)

    def _is_runnable(self, pair: ResultPair) -> bool:
        return self._can_differ(self._worker(pair), pair.case.suite)

    def _retry(self, comparison: Comparison, changes: Sequence[Change]) -> None:
        """Each failure that may be blamed on the change, on the worker where it failed."""
        failures = self._outcome.failures
        chosen = [x for x in changes if _key(x.pair) in failures]
        chosen = [x for x in chosen if x.kind in ("new", "unclassified") or self._is_open(x.pair)]
        old_flakes = comparison.flaked_before([x.pair for x in chosen])
        for pair in (change.pair for change in chosen):
            assert pair.head is not None
            case, member = failures[key := _key(pair)]
            # An old flake says nothing about its neighbours, and they say nothing about it.
            kind = key if key in old_flakes else (pair.column, pair.head.finding)
            # A known failure that needs earlier cases moves with their order. Only the base's checkout can compare it.
            replays = not pair.excuse or self._is_runnable(pair)
            self._trials[key] = RetriedCase(member, case, kind, [pair.head], replays=replays)
        retry(list(self._trials.values()), TRIES, self._fleet)
        # Among many cases that fail one time in two, some fail every one of a few tries.
        shaky = {(key[0], trial.case.op) for key, trial in self._trials.items() if trial.flaked}
        suspects = old_flakes | {_key(x.pair) for x in chosen if x.kind == "new" and x.pair.excuse}
        trials = [x for key, x in self._trials.items() if key in suspects or (key[0], x.case.op) in shaky]
        retry(trials, TRIES_OF_A_SUSPECT, self._fleet)

    def _order_warnings(self) -> list[str]:
        ordered = [trial for trial in self._trials.values() if trial.after]
        return [
            f"{len(ordered):,} of the failures need earlier cases in their process. "
            f"The first is {first.case.id}, which fails after {len(first.after):,} from {first.after[0].id} on"
            for first in ordered[:1]
        ]

    def _questions(self, comparison: Comparison, found: Diff, unchanged: bool) -> list[Questions]:
        """All are worked out before the base is built, since its build may replace the head's."""
        tries = {(*key, False): trial.tries for key, trial in self._trials.items()}
        about = (x.pair for x in found.changes if x.kind not in ("infrastructure", "fixed", "grew"))
        pairs = [pair for pair in comparison.with_tries(list(about), tries) if self._needs_the_base(pair)]
        left_out = {op for omission in found.head.left_out for op in omission.ops}
        questions = []
        for column in found.head.backends:
            own = {pair.case.id: pair for pair in pairs if pair.column == column}
            workers = filter(None, [*map(self._worker, own.values()), self._outcome.workers.get(column)])
            if not (head := min(workers, key=lambda member: bool(member.host.lost), default=None)):
                continue
            # What the head did not run, or did not judge, may have passed on the base.
            names = [] if unchanged or found.head.state != "complete" else self._open_suites(comparison, column, head)
            declined = comparison.declined(column) if names else []
            own = {x.case.id: x for x in declined if x.case.suite in names and self._is_open(x)} | own
            suites = {suite.name for suite in self._request.suites if suite.path and suite.name in names}
            if own or suites:
                after = {key[1]: x.after for key, x in self._trials.items() if key[0] == column and x.after}
                listed = self._listed(head, suites, left_out)
                questions.append(Questions(column, head, list(own.values()), after, suites, listed, left_out))
        return questions

    def _needs_the_base(self, pair: ResultPair) -> bool:
        trial = self._trials.get(_key(pair))
        if trial and trial.flaked:
            return not pair.flaked_before and self._is_runnable(pair)
        return self._is_open(pair) or bool(trial and trial.after and self._is_runnable(pair))

    def _open_suites(self, comparison: Comparison, column: str, head: WorkerHandle) -> list[str]:
        """Those for which the stored runs do not say all about the base."""

        def is_settled(suite: str) -> bool:
            stored = comparison.covering(column, suite)
            return bool(stored) and all(map(self._is_at_the_fork, stored))

        parts, backend = self._request.parts, head.backend.spec.name
        return [
            each.suite
            for each in head.survey.catalogues
            if not parts or any(each.suite in part.suites and backend in part.backends for part in parts)
            if self._can_differ(head, each.suite) and not is_settled(each.suite)
        ]

    def _listed(self, head: WorkerHandle, suites: Collection[str], left_out: Collection[str]) -> set[str]:
        query = self._request.query
        try:
            cases = cases_of(
                head,
                self._request.depth,
                lambda x: x.suite in suites and query.may_select(x) and f"{x.suite}/{x.op}" not in left_out,
            )
        except WorkerLost:
            # The base cannot be run on its host either, which is then reported.
            return set()
        return {case.id for case in cases}

    def _as_on_base(self, commit: str, suite: SuiteSpec) -> SuiteSpec:
        """At its old place, if the change has moved it."""
        if suite.path and git.content(commit, Path(suite.path)) is None:
            for run in self._base.runs:
                path = local_path(registry.stored_suites(run.selection).get(suite.name, ""), run)
                if Path(path).is_absolute() and not Path(path).exists():
                    return replace(suite, path=path)
        return suite

    def _try_on_base(
        self,
        commit: str,
        comparison: Comparison,
        questions: Sequence[Questions],
        changed: Collection[Path],
        outputs: Collection[Path],
    ) -> BaseTries:
        root = project_root()
        # Ignored files do not travel to a cluster, so the head had none either.
        files = ignored.Ignored(root) if self._request.origin.get("address") else ignored.find(root, outputs)
        outdated = {
            run.id
            for run in self._base.runs
            if run.commit and not set(git.code_changed_between(root, run.commit, commit)).isdisjoint(changed)
        }
        request = replace(self._request, suites=tuple(self._as_on_base(commit, x) for x in self._request.suites))
        there = BaseTries(commit, files, outdated, self._database, comparison, request, self._settings, self._fleet)
        # One at a time, since their builds may install into one interpreter.
        run_in_threads(there.ask, questions, 1, self._fleet)
        return there

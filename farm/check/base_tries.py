"""Runs on the base's own checkout what the stored runs cannot tell, for one column."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from farm.analysis.diff import ResultPair, ResultSummary
from farm.analysis.diff.classify import is_flaky
from farm.analysis.diff.stored_runs import Comparison
from farm.model import Case, Group
from farm.model.config import Config
from farm.model.protocol import WorkerFailed, WorkerLost
from farm.model.pytests import COLLECTION, is_teardown, teardown_case
from farm.run.fleet import Fleet, WorkerHandle
from farm.run.request import RunRequest
from farm.store.database import Database
from farm.store.writer import add_cases

from . import trust
from .checkout import BaseCheckout, BaseUnavailable, cases_of
from .ignored import Ignored
from .retries import TRIES_OF_A_SUSPECT, RetriedCase, retry, summarize_result

#: The tries of each case, by its id. There are none where the base has no such case.
Answers = dict[str, list[ResultSummary]]


@dataclass(frozen=True)
class Questions:
    """What a check needs to know about the base of one column."""

    column: str
    head: WorkerHandle
    #: The cases to run there.
    pairs: Sequence[ResultPair]
    #: For those that fail only after other cases: these.
    after: Mapping[str, Sequence[Case]]
    #: The suites to list there, to find the cases that the change has removed.
    suites: Collection[str]
    #: The ids of the head's cases in those suites, and the operators, as `suite/op`, that it chose not to run.
    listed: Collection[str]
    left_out: Collection[str]


@dataclass
class BaseTries:
    commit: str
    ignored: Ignored
    #: The ids of the stored runs since which others have edited code that the change edits too, and may have undone.
    outdated: Collection[int]
    database: Database
    comparison: Comparison
    request: RunRequest
    settings: Config
    fleet: Fleet
    #: By column and case.
    answers: dict[tuple[str, str], list[ResultSummary]] = field(default_factory=dict)
    #: The promises and references of the base's operators.
    criteria: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    #: What neither the checkout nor a stored run could tell.
    doubts: list[str] = field(default_factory=list)

    def ask(self, questions: Questions) -> None:
        column, spec = questions.column, questions.head.backend.spec
        # A build must start from nothing, or it would take the change's products for its own.
        ignored = self.ignored.none() if spec.setup or spec.wheel_patterns else self.ignored
        try:
            with contextlib.closing(self._checkout(self.commit, ignored)) as checkout:
                member = checkout.worker(questions.head, {*questions.suites, *(x.case.suite for x in questions.pairs)})
                pairs = [*questions.pairs, *self._removed(member, questions)]
                answers = self._run(member, pairs, questions.after, thorough=True)
                lacks_files = checkout.lacks_files
        except (BaseUnavailable, WorkerLost) as why:
            self._give_up(questions, f"{column} could not run the base's own checkout: {str(why).rstrip('.')}")
            return
        for catalogue in member.survey.catalogues if member else ():
            self.criteria |= catalogue.criteria
        doubted = self._doubted(questions, pairs, answers, ignored, lacks_files)
        self._report(column, doubted, answers)
        for pair in (pair for pair in pairs if pair.case.id not in doubted):
            answer = answers[pair.case.id]
            if (pair.head and pair.head.failed) or any(x and x.status == "pass" for x in (pair.base, *answer)):
                self.answers[column, pair.case.id] = answer

    def _checkout(self, commit: str, ignored: Ignored) -> BaseCheckout:
        return BaseCheckout(commit, ignored, self.request, self.settings, self.fleet)

    def _is_stored(self, column: str, suite: str) -> bool:
        """Whether the stored runs can stand for the base's checkout in this suite."""
        stored = self.comparison.covering(column, suite)
        return bool(stored) and not any(run.id in self.outdated for run in stored)

    def _is_unknown(self, pair: ResultPair) -> bool:
        """Whether the change may have broken it unseen, if the checkout gives no answer."""
        stored = trust.stored_result(pair)
        if stored is None:
            # A failure is then unclassified.
            return not (pair.head and pair.head.failed)
        return stored.status != "pass" and pair.base_run is not None and pair.base_run.id in self.outdated

    def _give_up(self, questions: Questions, why: str) -> None:
        unknown = {suite for suite in questions.suites if not self._is_stored(questions.column, suite)}
        if unknown := unknown | {pair.case.suite for pair in questions.pairs if self._is_unknown(pair)}:
            advice = "Make a base with `farm run` on the base's commit"
            self.doubts.append(f"{why}. No stored run says what passed in {', '.join(sorted(unknown))}. {advice}")
        else:
            self.warnings.append(why)

    def _removed(self, member: WorkerHandle | None, questions: Questions) -> list[ResultPair]:
        """The selected cases that the base lists and the head does not."""
        query, parts = self.request.query, self.request.parts

        def is_selected(group: Group) -> bool:
            chosen = group.suite in questions.suites and query.may_select(group)
            return chosen and f"{group.suite}/{group.op}" not in questions.left_out

        known = {*questions.listed, *(pair.case.id for pair in questions.pairs)}
        removed = [
            case
            for case in cases_of(member, self.request.depth, is_selected)
            if case.id not in known and query.selects(case)
            if not parts or any(part.selects(questions.column, case) for part in parts)
        ]
        add_cases(self.database, removed)
        return self.comparison.named(questions.column, [case.id for case in removed])

    def _run(
        self,
        member: WorkerHandle | None,
        pairs: Sequence[ResultPair],
        after: Mapping[str, Sequence[Case]],
        thorough: bool,
    ) -> Answers:
        """Each once, and more often where one try settles nothing."""
        answers: Answers = {pair.case.id: [] for pair in pairs}
        if member is None:
            return answers
        needed = [case for pair in pairs for case in (pair.case, *after.get(pair.case.id, ()))]
        groups = {case.group for case in needed}
        listed = {case.id: case for case in cases_of(member, self.request.depth, groups.__contains__)}
        listed |= {x.id: x for x in (teardown_case(each.suite) for each in member.survey.catalogues if each.collected)}
        if unlisted := [x for x in listed.values() if x == x.group.placeholder() and x.id not in answers]:
            raise BaseUnavailable(f"it could not list the cases of {unlisted[0].op}")
        trials = {
            name: RetriedCase(
                member, case, case.op, after=[listed[x.id] for x in after.get(name, ()) if x.id in listed]
            )
            for name, case in listed.items()
            if name in answers
        }
        together = [x.case for x in trials.values() if not (x.after or is_teardown(x.case))]
        for batch in member.supervisor.run(together) if together else ():
            if isinstance(batch, WorkerFailed):
                raise BaseUnavailable(batch.why)
            for result in batch:
                trials[result.case].tries.append(summarize_result(result))
        for trial in (trial for trial in trials.values() if not trial.tries):
            trial.tries.append(summarize_result(member.supervisor.run_alone(trial.case, trial.after)))
        doubtful = [
            trials[x.case.id] for x in pairs if x.case.id in trials and _may_flake(x, trials[x.case.id], thorough)
        ]
        retry(doubtful, TRIES_OF_A_SUSPECT, self.fleet)
        return answers | {name: trial.tries for name, trial in trials.items()}

    def _doubted(
        self, questions: Questions, pairs: Sequence[ResultPair], answers: Answers, ignored: Ignored, lacks_files: bool
    ) -> dict[str, ResultPair]:
        """Those whose answers cannot be believed, even after the control experiments."""
        needs = {}
        for pair in pairs:
            answer, run = answers[pair.case.id], pair.base_run
            # A stored run says nothing of another order of cases, and one try says little of a flake.
            steady = pair.case.id not in questions.after and not is_flaky(answer)
            usable = bool(steady and run and run.commit and not run.dirty and run.commit != self.commit)
            found = trust.controls(
                pair,
                answer,
                lacks_files=lacks_files,
                has_copies=bool(ignored.files),
                has_stored_control=usable,
                is_outdated=run is not None and run.id in self.outdated,
            )
            if found is not None:
                needs[pair.case.id] = found
        doubted = {pair.case.id: pair for pair in pairs if pair.case.id in needs}
        bare = [pair for name, pair in doubted.items() if "bare" in needs[name]]
        for name, tries in self._control(self.commit, ignored.none(), questions, bare).items():
            if trust.symptom(trust.telling(tries)) == trust.symptom(trust.telling(answers[name])):
                del doubted[name]
        by_commit: defaultdict[str, list[ResultPair]] = defaultdict(list)
        for name, pair in doubted.items():
            if "stored" in needs[name] and pair.base_run and pair.base_run.commit:
                by_commit[pair.base_run.commit].append(pair)
        for commit, some in by_commit.items():
            for name, tries in self._control(commit, ignored, questions, some).items():
                if tries and (stored := doubted[name].base) and trust.same_outcome(tries[0], stored):
                    del doubted[name]
        return doubted

    def _control(self, commit: str, ignored: Ignored, questions: Questions, pairs: Sequence[ResultPair]) -> Answers:
        """Empty if it cannot be run."""
        if pairs:
            with (
                contextlib.suppress(BaseUnavailable, WorkerLost),
                contextlib.closing(self._checkout(commit, ignored)) as at,
            ):
                member = at.worker(questions.head, {pair.case.suite for pair in pairs})
                return self._run(member, pairs, questions.after, thorough=False)
        return {}

    def _report(self, column: str, doubted: Mapping[str, ResultPair], answers: Answers) -> None:
        def stands_for_stored_tests(pair: ResultPair) -> bool:
            """A file that the checkout could not collect. The stored run knows its tests."""
            is_file = pair.head is None and pair.case.id.endswith(f"/{COLLECTION}")
            return is_file and self._is_stored(column, pair.case.suite)

        unknown = [name for name, x in doubted.items() if self._is_unknown(x) and not stands_for_stored_tests(x)]
        if names := unknown or list(doubted):
            found = trust.telling(answers[names[0]])
            (self.doubts if unknown else self.warnings).append(
                f"on {column}, {len(names):,} results of the base's own checkout were set aside, since it "
                "lacks ignored files or submodules, or has the change's. A run of the base's commit would settle it. "
                f"The first is {names[0]}: {found.message if found else 'it is not listed':.200}"
            )


def _may_flake(pair: ResultPair, trial: RetriedCase, thorough: bool) -> bool:
    """Whether it flakes on the head, or, to be `thorough`, its first try here contradicts the stored run."""
    if not (pair.head and pair.head.failed):
        return False
    stored = trust.stored_result(pair)
    contradicted = stored is not None and stored.failed != trial.tries[0].failed and (pair.excuse or not stored.failed)
    return is_flaky([pair.head, *pair.tries]) or bool(thorough and contradicted)

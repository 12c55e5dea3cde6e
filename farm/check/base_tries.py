"""Runs cases on a checkout of the base, where the stored runs cannot say what the base does."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from farm.analysis.diff.stored_runs import Comparison
from farm.cluster.fleet import Fleet, WorkerHandle
from farm.model import Case
from farm.model.config import Config
from farm.model.diff import ResultPair, ResultSummary, is_flaky
from farm.model.protocol import WorkerFailed, WorkerLost
from farm.model.pytests import COLLECTION, is_teardown, teardown_case
from farm.run.request import RunRequest
from farm.store.database import Database
from farm.store.writer import add_cases

from .base_trust import representative, required_control, same_outcome, stored_result, symptom
from .checkout import BaseCheckout, BaseUnavailable, cases_beside, selected_cases
from .ignored import Ignored
from .retries import TRIES_IF_FLAKY, RetriedCase, retry, summarize_result

#: The tries of each case, by its id. There are none where the base has no such case.
Answers = dict[str, list[ResultSummary]]
After = Mapping[str, Sequence[Case]]


@dataclass(frozen=True)
class Questions:
    """What a check needs to know about the base of one column."""

    column: str
    head: WorkerHandle
    #: The cases to run there.
    pairs: Sequence[ResultPair]
    #: For each case that fails only after other cases: those cases.
    after: After
    #: The suites to list there, to find the cases that the change has removed.
    suites: Collection[str]
    #: The ids of the head's cases in those suites, and the operators (`suite/op`) that it left out.
    listed: Collection[str]
    left_out: Collection[str]


@dataclass
class BaseTries:
    commit: str
    ignored: Ignored
    #: The ids of the stored runs that may be out of date: later commits edited files that the change also edits.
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
    #: Messages about what neither the checkout nor a stored run could answer.
    doubts: list[str] = field(default_factory=list)

    def ask(self, questions: Questions) -> None:
        column, spec = questions.column, questions.head.backend.spec
        # A build gets no ignored files, or it would reuse what was built from the change.
        ignored = self.ignored.none() if spec.setup or spec.wheel_patterns else self.ignored
        try:
            with self._checkout(self.commit, ignored) as checkout:
                handle = checkout.worker(questions.head, {*questions.suites, *(x.case.suite for x in questions.pairs)})
                pairs = [*questions.pairs, *self._removed(handle, questions)]
                answers = self._run(handle, pairs, questions.after, thorough=True)
                lacks_files = checkout.lacks_files
        except (BaseUnavailable, WorkerLost) as why:
            self._give_up(questions, f"{column} could not run the base's own checkout: {str(why).rstrip('.')}")
            return
        for suite_index in handle.info.suite_indexes if handle else ():
            self.criteria |= suite_index.criteria
        untrusted = self._untrusted(questions, pairs, answers, ignored, lacks_files)
        self._report(column, untrusted, answers)
        for pair in (pair for pair in pairs if pair.case.id not in untrusted):
            answer = answers[pair.case.id]
            if (pair.head and pair.head.failed) or any(x and x.status == "pass" for x in (pair.base, *answer)):
                self.answers[column, pair.case.id] = answer

    def _checkout(self, commit: str, ignored: Ignored) -> contextlib.closing[BaseCheckout]:
        return contextlib.closing(BaseCheckout(commit, ignored, self.request, self.settings, self.fleet))

    def _is_stored(self, column: str, suite: str) -> bool:
        """Whether the stored runs can replace the base's checkout for this suite."""
        stored = self.comparison.covering(column, suite)
        return bool(stored) and not any(run.id in self.outdated for run in stored)

    def _is_unknown(self, pair: ResultPair) -> bool:
        """Whether a regression in this case would go unnoticed if the checkout gives no answer."""
        stored = stored_result(pair)
        if stored is None:
            # A failure is noticed anyway: it is reported as unclassified.
            return not (pair.head and pair.head.failed)
        return stored.status != "pass" and pair.base_run is not None and pair.base_run.id in self.outdated

    def _give_up(self, questions: Questions, why: str) -> None:
        unknown = {suite for suite in questions.suites if not self._is_stored(questions.column, suite)}
        if unknown := unknown | {pair.case.suite for pair in questions.pairs if self._is_unknown(pair)}:
            advice = "Make a base with `farm run` on the base's commit"
            self.doubts.append(f"{why}. No stored run says what passed in {', '.join(sorted(unknown))}. {advice}")
        else:
            self.warnings.append(why)

    def _removed(self, handle: WorkerHandle | None, questions: Questions) -> list[ResultPair]:
        """The selected cases that the base lists and the head does not."""
        query, parts = self.request.query, self.request.parts
        known = {*questions.listed, *(pair.case.id for pair in questions.pairs)}
        removed = [
            case
            for case in selected_cases(handle, self.request, questions.suites, questions.left_out)
            if case.id not in known and query.selects(case)
            if not parts or any(part.selects(questions.column, case) for part in parts)
        ]
        add_cases(self.database, removed)
        return self.comparison.named(questions.column, [case.id for case in removed])

    def _run(self, handle: WorkerHandle | None, pairs: Sequence[ResultPair], after: After, thorough: bool) -> Answers:
        """Runs each case once, and more often if it may be flaky."""
        answers: Answers = {pair.case.id: [] for pair in pairs}
        if handle is None:
            return answers
        needed = [case for pair in pairs for case in (pair.case, *after.get(pair.case.id, ()))]
        listed = {case.id: case for case in cases_beside(handle, self.request.depth, needed)}
        listed |= {x.id: x for x in (teardown_case(each.suite) for each in handle.info.suite_indexes if each.collected)}
        if unlisted := [x for x in listed.values() if x == x.group.placeholder() and x.id not in answers]:
            raise BaseUnavailable(f"it could not list the cases of {unlisted[0].op}")
        retried_cases = {
            name: RetriedCase(handle, x, x.op, after=[listed[y.id] for y in after.get(name, ()) if y.id in listed])
            for name, x in listed.items()
            if name in answers
        }
        together = [x.case for x in retried_cases.values() if not (x.after or is_teardown(x.case))]
        for batch in handle.supervisor.run(together) if together else ():
            if isinstance(batch, WorkerFailed):
                raise BaseUnavailable(batch.why)
            for result in batch:
                retried_cases[result.case].tries.append(summarize_result(result))
        for retried in (retried for retried in retried_cases.values() if not retried.tries):
            retried.tries.append(summarize_result(handle.supervisor.run_alone(retried.case, retried.after)))
        tried = [(pair, retried_cases[pair.case.id]) for pair in pairs if pair.case.id in retried_cases]
        doubtful = [retried for pair, retried in tried if _may_flake(pair, retried, thorough)]
        retry(doubtful, TRIES_IF_FLAKY, self.fleet)
        return answers | {name: retried.tries for name, retried in retried_cases.items()}

    def _untrusted(
        self, questions: Questions, pairs: Sequence[ResultPair], answers: Answers, ignored: Ignored, lacks_files: bool
    ) -> dict[str, ResultPair]:
        """The cases whose answers cannot be trusted, even after the control experiments. See base_trust.py."""
        needs = {}
        for pair in pairs:
            answer, run = answers[pair.case.id], pair.base_run
            # A stored run is no control for a case that depends on earlier cases, or for a flaky one.
            steady = pair.case.id not in questions.after and not is_flaky(answer)
            usable = bool(steady and run and run.commit and not run.dirty and run.commit != self.commit)
            found = required_control(
                pair,
                answer,
                lacks_files=lacks_files,
                has_copies=bool(ignored.files),
                has_stored_control=usable,
                is_outdated=run is not None and run.id in self.outdated,
            )
            if found is not None:
                needs[pair.case.id] = found
        untrusted = {pair.case.id: pair for pair in pairs if pair.case.id in needs}
        bare = [pair for name, pair in untrusted.items() if needs[name] == "bare"]
        for name, tries in self._control(self.commit, ignored.none(), questions, bare).items():
            if symptom(representative(tries)) == symptom(representative(answers[name])):
                del untrusted[name]
        by_commit: defaultdict[str, list[ResultPair]] = defaultdict(list)
        for name, pair in untrusted.items():
            if needs[name] == "stored" and pair.base_run and pair.base_run.commit:
                by_commit[pair.base_run.commit].append(pair)
        for commit, some in by_commit.items():
            for name, tries in self._control(commit, ignored, questions, some).items():
                if tries and (stored := untrusted[name].base) and same_outcome(tries[0], stored):
                    del untrusted[name]
        return untrusted

    def _control(self, commit: str, ignored: Ignored, questions: Questions, pairs: Sequence[ResultPair]) -> Answers:
        """Runs the cases on another checkout. Returns no answers if that checkout cannot be run."""
        if pairs:
            with contextlib.suppress(BaseUnavailable, WorkerLost), self._checkout(commit, ignored) as at:
                handle = at.worker(questions.head, {pair.case.suite for pair in pairs})
                return self._run(handle, pairs, questions.after, thorough=False)
        return {}

    def _report(self, column: str, untrusted: Mapping[str, ResultPair], answers: Answers) -> None:
        def stands_for_stored_tests(pair: ResultPair) -> bool:
            """Whether it is a test file that the checkout could not collect, and whose tests are stored."""
            is_file = pair.head is None and pair.case.id.endswith(f"/{COLLECTION}")
            return is_file and self._is_stored(column, pair.case.suite)

        unknown = [name for name, x in untrusted.items() if self._is_unknown(x) and not stands_for_stored_tests(x)]
        if names := unknown or list(untrusted):
            found = representative(answers[names[0]])
            (self.doubts if unknown else self.warnings).append(
                f"on {column}, {len(names):,} results of the base's own checkout were set aside, since it "
                "lacks ignored files or submodules, or has the change's. A run of the base's commit would settle it. "
                f"The first is {names[0]}: {found.message if found else 'it is not listed':.200}"
            )


def _may_flake(pair: ResultPair, retried: RetriedCase, thorough: bool) -> bool:
    """Whether it is flaky on the head. If `thorough`, also whether its first try contradicts the stored run."""
    if not (pair.head and pair.head.failed):
        return False
    stored = stored_result(pair)
    contradicted = stored and stored.failed != retried.tries[0].failed and (pair.excuse or not stored.failed)
    return is_flaky([pair.head, *pair.tries]) or bool(thorough and contradicted)

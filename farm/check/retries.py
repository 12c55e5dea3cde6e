"""Runs cases again and again, each time in a fresh process, to see whether they flake."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from typing import TypeVar

from farm.analysis.diff import ResultSummary
from farm.analysis.diff.classify import is_flaky, severity
from farm.model import Case, Result
from farm.model.protocol import WorkerLost
from farm.run.fleet import Fleet, WorkerHandle

T = TypeVar("T")

#: How often a new failure is tried, and how often where there is reason to think that it flakes.
TRIES, TRIES_OF_A_SUSPECT = 3, 24
# One broken kernel fails hundreds of cases. Once this long has passed, and this many cases of a kind have each
# behaved the same on every try, the rest of that kind are taken to be as steady.
_SECONDS, _ENOUGH = 4.0, 3


@dataclass(eq=False)
class RetriedCase:
    member: WorkerHandle
    case: Case
    #: Alike for the cases that probably share a cause.
    kind: Hashable
    #: What it did before, on the same code.
    earlier: Sequence[ResultSummary] = ()
    tries: list[ResultSummary] = field(default_factory=list)
    #: The cases that each try runs first.
    after: Sequence[Case] = ()
    #: Whether to look for such cases, if it does better alone than it did in its run.
    replays: bool = False

    @property
    def flaked(self) -> bool:
        return is_flaky([*self.earlier, *self.tries])


def summarize_result(result: Result) -> ResultSummary:
    verdict = result.verdict
    return ResultSummary(
        verdict.status, verdict.reason, result.digest, verdict.error, verdict.ulp, verdict.rule, verdict.message
    )


def _replayed(trial: RetriedCase) -> ResultSummary | None:
    """Its try after the cases that it needs, if there are any. It must fail twice, or it may only be a flake."""
    first, supervisor = trial.earlier[0], trial.member.supervisor
    if after := supervisor.prerequisites(trial.case, first.status, first.reason):
        again = summarize_result(supervisor.run_alone(trial.case, after))
        if again.status == first.status:
            trial.after = after
            return again
    return None


def retry(trials: Sequence[RetriedCase], most: int, fleet: Fleet) -> None:
    """Until each has flaked or has had `most` tries. A try on a worker that was lost is `missing`."""
    start = time.monotonic()
    steady: Counter[Hashable] = Counter()
    unsteady = {trial.kind for trial in trials if trial.flaked}
    replayed_in_vain: Counter[Hashable] = Counter()

    def attempt(trial: RetriedCase) -> ResultSummary:
        side = summarize_result(trial.member.supervisor.run_alone(trial.case, trial.after))
        if trial.replays and not trial.tries and severity(side) < severity(trial.earlier[0]):
            if replayed_in_vain[trial.kind] < _ENOUGH and (again := _replayed(trial)):
                return again
            replayed_in_vain[trial.kind] += 1
        return side

    def pursue(trial: RetriedCase) -> None:
        hangs = any(side.status == "timeout" for side in (*trial.earlier, *trial.tries))
        settled = steady[trial.kind] >= (1 if hangs else _ENOUGH) and trial.kind not in unsteady
        if settled and time.monotonic() - start > _SECONDS:
            return
        while len(trial.tries) < most and not (trial.flaked or fleet.stop.is_set()):
            try:
                trial.tries.append(attempt(trial))
            except WorkerLost:
                trial.tries.append(ResultSummary("missing"))
            # A hang has had a second try already, and each costs the whole timeout.
            if trial.tries[-1].status in ("missing", "timeout"):
                break
        if trial.flaked:
            unsteady.add(trial.kind)
        else:
            steady[trial.kind] += 1

    kinds: defaultdict[Hashable, list[RetriedCase]] = defaultdict(list)
    for trial in trials:
        kinds[trial.kind].append(trial)
    in_turn = filter(None, chain.from_iterable(zip_longest(*kinds.values())))
    run_in_threads(pursue, in_turn, sum(member.survey.slots for member in {x.member for x in trials}), fleet)


def run_in_threads(work: Callable[[T], None], jobs: Iterable[T], at_once: int, fleet: Fleet) -> None:
    """Does the jobs in threads. If the user stops it, the workers are closed, which ends each."""
    with ThreadPoolExecutor(max(at_once, 1)) as threads:
        futures = [threads.submit(work, job) for job in jobs]
        while wait(futures, timeout=0.1).not_done:
            if fleet.stop.is_set():
                fleet.close()
        for future in futures if not fleet.stop.is_set() else ():
            future.result()

"""Runs one candidate after another against one task, and turns the death of an executor into a verdict."""

import time
from typing import Any, TypeVar

from farm.model import Case, Depth, Group, Result, Verdict
from farm.model.errors import IncompleteError, UsageError
from farm.model.verification import Plan, Scope, Subject, TaskSpec

from ..process.dispatcher import SETUP_TIMEOUT
from ..process.executor_handle import Died
from ..process.messages import Request, RunCase, WriteScripts
from ..repro.shrink import shrink
from .hosts import Executor, Host, ThisProcess, worker_spec
from .requests import SUITE, LoadCandidate, LoadTask, PlanCases, PrepareScripts

T = TypeVar("T")

# Each crash costs a new process, and each hang the whole time limit. The verdict is clear long before the last case.
_MAX_CRASHES = 3
_SECONDS_TO_SHRINK = 0.3
# Importing a candidate may compile it, and so may take this many times as long as a case.
_SETUP_PATIENCE, _MIN_SETUP_SECONDS = 5, 30.0


class Session:
    """Implements `farm.model.verification.Session`, which documents the public methods."""

    def __init__(self, task: TaskSpec, device: str, seed: int, timeout: float | None, keeps_calls: bool) -> None:
        """With a `timeout`, the code runs in an executor."""
        spec = worker_spec(device, seed)
        self._host: Host = ThisProcess(spec) if timeout is None else Executor(spec)
        self._timeout = timeout or SETUP_TIMEOUT
        self._load_task = LoadTask(self._host.portable(task), keeps_calls)
        #: The requests that prepare an executor for the current candidate, and how many of them this one has had.
        self._setup: list[Request[Any]] = []
        self._done = 0
        self._plan = Plan()
        self._last_words = ""

    def run(self, candidate: Subject, name: str, scope: Scope, depth: Depth) -> tuple[Plan, list[Result]]:
        self._setup = [self._load_task, LoadCandidate(self._host.portable(candidate), scope), PlanCases(name, depth)]
        self._done, self._last_words = 0 if self._host.restart_if_stale() else min(self._done, 1), ""
        if verdict := self._prepare():
            return Plan(), [Result(Group(SUITE, name, "").placeholder().id, verdict, log=self._last_words)]
        results: list[Result] = []
        for planned in self._plan.cases:
            results.append(self._run_case(planned.case))
            statuses = [result.verdict.status for result in results]
            if "timeout" in statuses or statuses.count("crash") >= _MAX_CRASHES:
                break
        return self._plan, results

    def _prepare(self) -> Verdict | None:
        """Brings the executor up to date. A verdict means that no case can run."""
        for request in self._setup[self._done :]:
            limit = max(_SETUP_PATIENCE * self._timeout, _MIN_SETUP_SECONDS)
            answer = self._host.ask(request, SETUP_TIMEOUT if request is self._load_task else limit)
            if isinstance(answer, Died):
                verdict = self._after_death(answer, " while the candidate was loaded")
                if request is self._load_task:
                    raise IncompleteError(f"the process {answer.how} while it tried the reference.\n{answer.output}")
                return verdict
            if isinstance(answer.value, UsageError):
                raise answer.value
            if isinstance(answer.value, Verdict):
                return answer.value
            self._plan = answer.value if isinstance(answer.value, Plan) else self._plan
            self._done += 1
        return None

    def _run_case(self, case: Case) -> Result:
        answer = self._ask(RunCase(case, staged=True), self._timeout)
        return Result(case.id, answer, log=self._last_words) if isinstance(answer, Verdict) else answer

    def _ask(self, request: Request[T], timeout: float) -> T | Verdict:
        if verdict := self._prepare():
            return verdict
        answer = self._host.ask(request, timeout)
        if not isinstance(answer, Died):
            return answer.value
        # Memory that the candidate corrupts often kills the process only afterwards.
        verdict = self._after_death(answer, "" if answer.stage == "backend" else ", after the candidate had returned")
        if answer.stage != "backend" and (answer.timed_out or answer.out_of_memory):
            return Verdict("unjudged", f"the process {answer.how} while it computed the reference")
        return verdict

    def _after_death(self, died: Died, when: str) -> Verdict:
        self._done, self._last_words = 0, died.output
        return Verdict("timeout" if died.timed_out else "crash", f"the process {died.how}{when}")

    def script(self, case: Case, verdict: Verdict) -> tuple[Verdict, str | None]:
        if not isinstance(self._setup[-1], PrepareScripts):
            self._setup.append(PrepareScripts())
        # Each try of a crash or a hang would need a new process.
        deadline = time.monotonic() + (_SECONDS_TO_SHRINK if verdict.status == "fail" else 0)
        edits, verdict = shrink(self._ask, case, verdict, self._timeout, deadline)[-1]
        scripts = self._ask(WriteScripts(case, edits, verdict, self._timeout), SETUP_TIMEOUT)
        return verdict, scripts[0] if isinstance(scripts, list) and scripts else None

    def release(self) -> None:
        self._host.release()

    def close(self) -> None:
        self._host.close()

"""Runs a worker's cases in disposable executors, so that a crash or a hang costs one case.

It is a plain class: it needs neither Ray nor torch.
"""

from __future__ import annotations

import contextlib
import os
import socket
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import cast

import psutil

from farm.model import FAILURES, Case, Group, Reason, Result, Status, Verdict, Worker
from farm.model.protocol import SECOND_TRY, ListingOptions, Repro, WorkerFailed, WorkerInfo, WorkerSpec
from farm.model.pytests import TEST, is_teardown, strip_pytest_frames

from ..repro import shrink
from .attribution import attribute, may_be_torchs
from .builds import Builder, BuildFailed
from .executor_handle import ExecutorExit, ExecutorHandle, Reply
from .history import History, tails
from .output import TAIL_BYTES
from .pool import Pool, PoolClosed
from .wire import Request, Stage

# For all that is not a case: imports, listings, making inputs, computing references.
_PATIENCE = 300.0
_MOST_SENT = 1000
_BATCH_SECONDS = 0.25
# After this many cases in a row have killed their process, it checks whether anything at all survives.
_SUSPICIOUS_STREAK = 3
_TRIVIAL_CALLS = 3
_TRIVIAL_SECONDS = 10.0


@dataclass(frozen=True)
class _Died:
    death: ExecutorExit
    #: Where it was, if it was asked to say. "start" is before it took any request.
    stage: Stage | str | None


def _may_have_corrupted(case: Case, result: Result) -> bool:
    """Whether the case may have written to memory that later cases will use. A kernel has guard bands."""
    return (
        case.suite.startswith("ops")
        and result.verdict.status == "fail"
        and (case.variant == "out" or result.verdict.reason == "out-of-bounds")
    )


def _killed(case: Case, death: ExecutorExit, when: str = "") -> Result:
    verdict = Verdict("timeout" if death.timed_out else "crash", f"the process {death.how}{when}")
    return Result(case.id, verdict, death.seconds, log=strip_pytest_frames(death.output))


def _outcome(steps: Generator[None, None, Result]) -> Result:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return cast(Result, end.value)


class Supervisor:
    def __init__(self, assignment: WorkerSpec) -> None:
        share = psutil.virtual_memory().total // 2 // (os.cpu_count() or 1)
        memory = assignment.backend.memory or max(share, 2 << 30)
        self._assignment = replace(assignment, backend=replace(assignment.backend, memory=memory))
        self._pool = Pool(self._assignment, memory)
        self._builder = Builder(self._assignment.backend)
        self._history = History()
        #: For each executor that died: the ordinary tests that it had run. Their fixtures were never torn down.
        self._not_torn_down: list[list[Case]] = []
        self._streak = 0
        self._gave_up: WorkerFailed | None = None

    def survey(self) -> WorkerInfo:
        spec = self._assignment.backend
        survey = WorkerInfo(Worker(spec.name, socket.gethostname()))
        try:
            self._pool.assignment = replace(self._assignment, backend=self._builder.built())
            answer = self._ask(Request("catalogue"), _PATIENCE)
        except BuildFailed as failure:
            return replace(survey, devices=1, worker=replace(survey.worker, problem=str(failure)))
        except OSError as error:
            return replace(survey, bad_input=f"backend {spec.name}: cannot use {error.filename}: {error.strerror}.")
        if isinstance(answer, Reply):
            survey = cast(WorkerInfo, answer.value)
            if survey.bad_input or survey.worker.problem:
                return survey
            if isinstance(answer := self._ask(Request("probe", (survey,)), _PATIENCE), Reply):
                return self._tested(answer.value)
        # A device that cannot even be asked is broken, which is not the same as absent.
        return replace(survey, devices=1, worker=replace(survey.worker, problem=self._failure_to_start(answer)))

    def _tested(self, survey: WorkerInfo) -> WorkerInfo:
        """Adds the outcome of the known-answer test."""
        if survey.worker.problem:
            return survey
        answer = self._ask(Request("problem"), _PATIENCE)
        return survey.with_problem(answer.value if isinstance(answer, Reply) else self._failure_to_start(answer))

    def _failure_to_start(self, died: _Died) -> str:
        lines = (died.death.output or self._pool.launcher_output()).strip().splitlines()
        telling = [line for line in lines if not line.startswith((" ", "Extension modules", "Stack (")) and line]
        # A compiler's first error is the cause of the later ones. A Python traceback has its cause last.
        telling = [line for line in telling if line.startswith("error:")][:1] or telling
        return f"its executor {died.death.how} while starting" + (f": {telling[-1][:400]}" if telling else "")

    def list_cases(self, groups: Sequence[Group], scope: ListingOptions) -> list[list[Case]]:
        listed: list[list[Case]] = []
        while waiting := groups[len(listed) :]:
            for event in self._stream([Request("list_cases", (group, scope)) for group in waiting], _PATIENCE):
                if event is not None:
                    listed.append(event.value if isinstance(event, Reply) else [groups[len(listed)].placeholder()])
        return listed

    def run(self, cases: Sequence[Case]) -> Iterator[list[Result] | WorkerFailed]:
        batch: list[Result] = []
        flushed, suspect, done = time.monotonic(), False, 0
        with contextlib.suppress(PoolClosed):
            self._pool.keep_spare()
            for result in self._results(deque(cases)):
                status = result.verdict.status if result else None
                batch += [result] if result else []
                suspect |= status in FAILURES
                if not batch or time.monotonic() - flushed <= _BATCH_SECONDS:
                    continue
                # Failures wait until the device is free to show that they are not its own.
                if suspect and status in ("crash", "timeout"):
                    batch, suspect = batch if self._is_sound() else [], False
                if batch and not suspect:
                    yield self._attributed(cases[done : done + len(batch)], batch)
                    batch, flushed, done = [], time.monotonic(), done + len(batch)
            batch = [] if suspect and not self._is_sound() else self._attributed(cases[done:], batch)
        if batch:
            yield batch
        if self._gave_up:
            yield self._gave_up

    def _attributed(self, cases: Sequence[Case], batch: list[Result]) -> list[Result]:
        """Runs the failures again in executors that never load the backend's context."""
        batch = list(batch)
        waiting = deque(n for n, result in enumerate(batch) if may_be_torchs(self._assignment, cases[n], result))
        while waiting:
            requests = [Request("drop_context"), *(Request("run_case", (cases[n],)) for n in waiting)]
            # Closing the stream ends the executor, which must not go back to the pool.
            with contextlib.closing(
                self._stream(requests, self._assignment.timeout, fresh=True, noted=False)
            ) as stream:
                events = filter(None, stream)
                if isinstance(next(events), _Died):
                    break
                for event in events:
                    n = waiting.popleft()
                    plain = event.value if isinstance(event, Reply) else _killed(cases[n], event.death)
                    batch[n] = attribute(batch[n], plain.verdict)
                    if not waiting or _may_have_corrupted(cases[n], plain):
                        break
        return batch

    def _is_sound(self) -> bool:
        """Repeats the known-answer test. Only a failure in a fresh process too counts against the device."""
        for fresh in (False, True):
            for answer in filter(None, stream := self._stream([Request("problem")], _PATIENCE, fresh)):
                problem = answer.value if isinstance(answer, Reply) else f"its known-answer test {answer.death.how}"
                if problem:
                    stream.close()
            if not problem:
                return True
        self._gave_up = WorkerFailed(problem)
        return False

    def run_alone(self, case: Case, after: Sequence[Case] = ()) -> Result:
        return _outcome(self._replay(case, after) if after else self._try_alone(case, None))

    def prerequisites(self, case: Case, status: Status, reason: Reason | None) -> list[Case]:
        for after in tails(self._history.before(case)):
            verdict = self.run_alone(case, after).verdict
            if (verdict.status, verdict.reason) == (status, reason):
                return list(after)
        return []

    def reproduce(self, case: Case, budget: float) -> Repro:
        def ask(method: str, args: tuple[object, ...], timeout: float) -> object:
            answer = self._ask(Request("reproducing", (method, args), staged=method == "attempt"), timeout)
            if isinstance(answer, Reply):
                return answer.value
            # After the backend has returned, the death may be the reference's.
            status: Status = (
                "unjudged" if answer.stage != "backend" else "timeout" if answer.death.timed_out else "crash"
            )
            return Verdict(status, f"the process {answer.death.how}")

        self._pool.keep_spare()
        return shrink.reproduce(ask, self._assignment.backend, case, self._assignment.timeout, budget)

    def close(self) -> None:
        self._builder.close()
        self._pool.close()

    def _results(self, waiting: deque[Case]) -> Iterator[Result | None]:
        """The results in order, with a None whenever a moment passes without one."""
        if waiting and is_teardown(waiting[0]):
            yield (yield from self._tear_down(waiting.popleft()))
        while waiting and not self._gave_up:
            requests = [Request("run_case", (case,)) for case in islice(waiting, _MOST_SENT)]
            for event in (stream := self._stream(requests, self._assignment.timeout)):
                if event is None:
                    yield None
                elif isinstance(event, Reply):
                    yield self._completed(event)
                    if _may_have_corrupted(waiting.popleft(), event.value):
                        # That ends its executor.
                        stream.close()
                elif event.stage == "start":
                    self._gave_up = WorkerFailed(self._failure_to_start(event))
                else:
                    yield (yield from self._after_death(waiting.popleft(), event.death))
                    if self._streak >= _SUSPICIOUS_STREAK:
                        self._check_for_life()

    def _tear_down(self, case: Case) -> Generator[None, None, Result]:
        """Each executor is a pytest session of its own. Gives the first failure among them, if there is one."""
        result = Result(case.id, Verdict("pass"))
        with contextlib.ExitStack() as held:
            # While its stream is open, an executor is not handed out again.
            for _ in range(self._pool.idle()):
                stream = self._stream([Request("run_case", (case,))], max(self._assignment.timeout, _TRIVIAL_SECONDS))
                held.callback(deque, stream, 0)
                while (event := next(stream)) is None:
                    yield None
                result = self._completed(event) if isinstance(event, Reply) else _killed(case, event.death)
                if result.verdict.status in FAILURES:
                    return result
        for tests in self._not_torn_down:
            if (result := (yield from self._replay(case, tests))).verdict.status != "pass":
                self._history.narrow(case, tests)
                break
        return result

    def _completed(self, reply: Reply) -> Result:
        result: Result = reply.value
        # What a backend turns down without running says nothing about its health.
        if result.verdict.status != "unsupported":
            self._streak = 0
        return replace(result, log=reply.output + result.log[-TAIL_BYTES:]) if reply.output or result.log else result

    def _after_death(self, case: Case, death: ExecutorExit) -> Generator[None, None, Result]:
        """Tries the case alone. If it survives that, replays what its executor had run before it."""
        before = self._history.before(case)
        if tests := [each for each in before if each.variant == TEST]:
            self._not_torn_down.append(tests)
        alone = yield from self._try_alone(case, death)
        survived = alone.verdict.status == "pass" or SECOND_TRY in alone.verdict.message
        slow = death.timed_out and alone.duration > self._assignment.timeout / 2
        # Caches fill a long-lived process, and that is no fault of a case.
        if not survived or slow or death.out_of_memory:
            return alone
        for after in tails(before):
            again = yield from self._replay(case, after)
            if again.verdict.status in FAILURES and again.verdict.status != alone.verdict.status:
                self._history.narrow(case, after)
                earlier = after[0].id if len(after) == 1 else f"the {len(after):,} cases from {after[0].id} on"
                message = f"{again.verdict.message}; it needs earlier cases in its process: it ran after {earlier}"
                return replace(again, verdict=replace(again.verdict, message=message))
        # A crash that does not come back may be a race. Only a kill from outside, or a slow moment, is nobody's fault.
        is_outside = death.timed_out or "SIGKILL" in death.how or "parent" in death.how
        if is_outside or alone.verdict.status != "pass":
            return alone
        return replace(_killed(case, death, ", and it passed when it was tried again"), digest=alone.digest)

    def _replay(self, case: Case, after: Sequence[Case]) -> Generator[None, None, Result]:
        """Runs these cases and then this one in a fresh process. A death at any point counts as this one's."""
        requests = [*(Request("run_case", (each,)) for each in after), Request("run_case", (case,), staged=True)]
        answered = 0
        with contextlib.closing(self._stream(requests, self._assignment.timeout, fresh=True, noted=False)) as stream:
            for event in stream:
                answered += isinstance(event, Reply)
                if isinstance(event, Reply) and answered == len(requests):
                    return self._completed(event)
                if isinstance(event, _Died):
                    if event.stage == "start":
                        break
                    return _killed(case, event.death)
                yield None
        return Result(case.id, Verdict("missing", "no process could be started to replay it"))

    def _try_alone(self, case: Case, first: ExecutorExit | None) -> Generator[None, None, Result]:
        """Runs a case in a fresh process, because a death or a failure may have been an earlier case's doing."""
        last = None
        request = Request("run_case", (case,), staged=True)
        for event in (stream := self._stream([request], self._assignment.timeout, fresh=True, noted=bool(first))):
            last = event or last
            if isinstance(event, Reply) and first is None:
                # Or each try would leave an executor idle.
                stream.close()
            yield None
        assert last is not None
        if isinstance(last, Reply):
            result = self._completed(last)
            if first is None or (first.timed_out and result.verdict.status == "pass"):
                # Alone, only the backend's part is timed. The rest may have been what was slow.
                return result
            note = f"{SECOND_TRY}; on its first the process {first.how}"
            verdict = replace(result.verdict, message="; ".join(filter(None, [result.verdict.message, note])))
            return replace(result, verdict=verdict, log=first.output + result.log)
        death = last.death
        if last.stage in ("start", "inputs"):
            verdict = Verdict("unjudged", f"the process {death.how} before the case reached the backend")
        elif last.stage == "judge" and not self._survives(Request("rehearse", (case,)), _PATIENCE):
            verdict = Verdict("unjudged", f"the process {death.how} while it computed the reference")
        else:
            self._streak += 1
            return _killed(case, death, ", after the operator had returned" if last.stage == "judge" else "")
        return replace(_killed(case, death), verdict=verdict)

    def _check_for_life(self) -> None:
        streak, self._streak = self._streak, 0
        timeout = min(self._assignment.timeout, _TRIVIAL_SECONDS)
        if not any(self._survives(Request("survive", (n,), staged=True), timeout) for n in range(_TRIVIAL_CALLS)):
            self._gave_up = WorkerFailed(f"{streak} cases in a row crashed or hung, and so did the simplest calls")

    def _survives(self, request: Request, timeout: float) -> bool:
        return isinstance(self._ask(request, timeout), Reply)

    def _ask(self, request: Request, timeout: float) -> Reply | _Died:
        (answer,) = filter(None, self._stream([request], timeout))
        return answer

    def _stream(
        self, requests: Sequence[Request], timeout: float, fresh: bool = False, noted: bool = True
    ) -> Generator[Reply | _Died | None, None, None]:
        """A reply to each request, until the executor dies. None marks a moment in which nothing came.

        Unless it is `noted`, the cases stay out of the history.
        """
        executor = yield from self._started(fresh)
        if isinstance(executor, ExecutorExit):
            # A launcher that has just been killed takes its newest child with it.
            executor = yield from self._started(fresh)
        if isinstance(executor, ExecutorExit):
            yield _Died(executor, "start")
            return
        healthy = False
        try:
            stage: Stage | None = None
            answered = sent = 0
            while answered < len(requests):
                if answered == sent:
                    executor.send(requests[sent : sent + _MOST_SENT])
                    sent += _MOST_SENT
                event = self._receive(executor, timeout if stage in (None, "backend") else max(timeout, _PATIENCE))
                if noted and isinstance(event, (Reply, ExecutorExit)) and requests[answered].method == "run_case":
                    failed = isinstance(event, ExecutorExit) or event.value.verdict.status in FAILURES
                    self._history.add(executor, requests[answered].args[0], failed)
                if isinstance(event, ExecutorExit):
                    yield _Died(event, stage)
                    return
                if isinstance(event, str):
                    stage = event
                else:
                    answered += event is not None
                    yield event
            healthy = True
        finally:
            if healthy:
                self._pool.give_back(executor)
            else:
                executor.end()

    def _started(self, fresh: bool) -> Generator[None, None, ExecutorHandle | ExecutorExit]:
        executor = self._pool.take(fresh)
        try:
            if fresh:
                self._pool.keep_spare()
            while not executor.ready:
                if isinstance(event := self._receive(executor, _PATIENCE), ExecutorExit):
                    return event
                yield None
        except BaseException:
            executor.end()
            raise
        return executor

    def _receive(self, executor: ExecutorHandle, timeout: float) -> Reply | Stage | ExecutorExit | None:
        event = executor.receive(timeout)
        if self._pool.closed and not isinstance(event, Reply):
            raise PoolClosed
        return event

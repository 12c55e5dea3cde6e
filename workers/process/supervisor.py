"""Runs a worker's cases in disposable executors, so that a crash or a hang costs one case.

It is a plain class: it needs neither Ray nor torch.
"""

import contextlib
import os
import socket
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import TypeVar

import psutil

from farm.model import FAILURES, MODEL_VARIANT, Case, Group, Reason, Result, Status, Verdict, Worker
from farm.model.protocol import ListingOptions, Repro, WorkerFailed, WorkerInfo, WorkerSpec
from farm.model.pytests import is_teardown
from farm.model.registry import PYTEST_SUITE

from ..repro import shrink
from ..repro.programs import ProgramShrinker
from .attribution import attribute_failures
from .builds import Builder, BuildFailed
from .capacity import executors_per_device, memory_limit
from .dispatcher import MAX_PENDING_REQUESTS, SETUP_TIMEOUT, Dispatcher
from .executor_handle import Died
from .history import tails
from .messages import (
    DescribeDevice,
    DescribeHost,
    ListCases,
    LoadSuites,
    Request,
    RunBatch,
    RunCase,
    RunTrivialCall,
    SelfTest,
    TraceCases,
)
from .pool import Pool, PoolClosed
from .retries import Retrier, Retry, finish
from .wire import Reply

T = TypeVar("T")

_BATCH_SECONDS = 0.25
_MAX_ERROR_LENGTH = 400
# After this many cases in a row have killed their process, the supervisor checks whether any call survives.
_SUSPICIOUS_STREAK = 3
_TRIVIAL_CALLS = 3
_TRIVIAL_SECONDS = 10.0


class Supervisor:
    """Implements `farm.model.protocol.Supervisor`, which documents the public methods."""

    def __init__(self, spec: WorkerSpec) -> None:
        self._configured = spec.backend
        memory = memory_limit(spec.backend, psutil.virtual_memory().total, os.cpu_count() or 1)
        self._spec = replace(spec, backend=replace(spec.backend, memory=memory))
        self._pool = Pool(self._spec, memory)
        self._builder = Builder(self._spec.backend)
        self._dispatcher = Dispatcher(self._pool)
        self._retrier = Retrier(self._dispatcher, spec.timeout)
        self._shrinker = ProgramShrinker(spec.timeout)
        self._gave_up: WorkerFailed | None = None
        self._needs_context = False

    def describe(self) -> WorkerInfo:
        name, ask = self._spec.backend.name, self._dispatcher.ask
        info = WorkerInfo(Worker(name, socket.gethostname()))
        try:
            self._pool.spec = replace(self._spec, backend=self._builder.build())
            answer = self._describe_host()
        except BuildFailed as failure:
            return replace(info, devices=1).with_problem(str(failure))
        except OSError as error:
            return replace(info, bad_input=f"backend {name}: cannot use {error.filename}: {error.strerror}.")
        if isinstance(answer, Reply) and (info := answer.value).is_usable:
            answer = ask(DescribeDevice(info))
        if isinstance(answer, Died):
            # A device that cannot even be described is broken, and not absent.
            return replace(info, devices=1).with_problem(self._startup_error(answer))
        if not (info := answer.value).is_usable:
            return info
        self._needs_context = info.needs_context
        info = replace(info, slots=executors_per_device(self._configured, info, psutil.virtual_memory().total))
        tested = ask(SelfTest())
        return info.with_problem(tested.value if isinstance(tested, Reply) else self._startup_error(tested))

    def _describe_host(self) -> Reply[WorkerInfo] | Died:
        with ThreadPoolExecutor(1) as beside:
            if any(suite.implementation == PYTEST_SUITE for suite in self._spec.suites):
                # Each executor collects the tests for itself, which is slow. The one that will list them does it now.
                beside.submit(list, self._dispatcher.stream([LoadSuites()], SETUP_TIMEOUT, fresh=True))
            return self._dispatcher.ask(DescribeHost())

    def _startup_error(self, died: Died) -> str:
        lines = (died.output or self._pool.fork_server_output()).strip().splitlines()
        errors = [line for line in lines if not line.startswith((" ", "Extension modules", "Stack (")) and line]
        # A compiler's first error causes the later ones. A Python traceback has its cause last.
        errors = [line for line in errors if line.startswith("error:")][:1] or errors
        return f"its executor {died.how} while starting" + (f": {errors[-1][:_MAX_ERROR_LENGTH]}" if errors else "")

    def list_cases(self, groups: Sequence[Group], scope: ListingOptions) -> list[list[Case]]:
        # Listing forks. With an accelerator, the child of a process that has run a backward pass cannot use autograd.
        listed = self._ask_for_each(groups, [ListCases(group, scope) for group in groups], fresh=True)
        return self._ask_for_each(groups, list(map(TraceCases, listed)), fresh=False) if scope.trace else listed

    def _ask_for_each(
        self, groups: Sequence[Group], requests: Sequence[Request[list[Case]]], fresh: bool
    ) -> list[list[Case]]:
        """A group whose request kills the executor gets its placeholder."""
        answers: list[list[Case]] = []
        while waiting := requests[len(answers) :]:
            for event in filter(None, self._dispatcher.stream(waiting, SETUP_TIMEOUT, fresh)):
                answers.append(event.value if isinstance(event, Reply) else [groups[len(answers)].placeholder()])
        return answers

    def run(self, cases: Sequence[Case]) -> Iterator[list[Result] | WorkerFailed]:
        batch: list[Result] = []
        flushed, suspect, done = time.monotonic(), False, 0
        with contextlib.suppress(PoolClosed):
            self._pool.keep_spare()
            for result in self._batched_results(cases):
                status = result.verdict.status if result else None
                batch += [result] if result else []
                suspect |= status in FAILURES
                if not batch or time.monotonic() - flushed <= _BATCH_SECONDS:
                    continue
                # Failures are held back until the device is free for a self-test, because it may have broken.
                if suspect and status in ("crash", "timeout"):
                    batch, suspect = batch if self._passes_self_test() else [], False
                if batch and not suspect:
                    yield self._attribute(cases[done : done + len(batch)], batch)
                    batch, flushed, done = [], time.monotonic(), done + len(batch)
            if suspect and not self._passes_self_test():
                batch = []
            batch = self._attribute(cases[done:], batch)
        if batch:
            yield batch
        if self._gave_up:
            yield self._gave_up

    def _attribute(self, cases: Sequence[Case], batch: list[Result]) -> list[Result]:
        batch = batch if self._needs_context else attribute_failures(self._dispatcher, self._spec, cases, batch)
        pairs = zip(cases, batch, strict=False)
        return [self._shrinker.with_shrunk_program(partial(self._ask, case), case, x) for case, x in pairs]

    def _passes_self_test(self) -> bool:
        """The device counts as broken only if it also fails in a fresh process."""
        for fresh in (False, True):
            for answer in filter(None, stream := self._dispatcher.stream([SelfTest()], SETUP_TIMEOUT, fresh)):
                problem = answer.value if isinstance(answer, Reply) else f"its self-test {answer.how}"
                if problem:
                    stream.close()
            if not problem:
                return True
        self._gave_up = WorkerFailed(problem)
        return False

    def run_alone(self, case: Case, after: Sequence[Case] = ()) -> Result:
        self._pool.keep_spare()
        return finish(self._retrier.replay(case, after) if after else self._retrier.alone(case, None))

    def prerequisites(self, case: Case, status: Status, reason: Reason | None) -> list[Case]:
        for after in tails(self._dispatcher.history.before(case)):
            verdict = self.run_alone(case, after).verdict
            if (verdict.status, verdict.reason) == (status, reason):
                return list(after)
        return []

    def reproduce(self, case: Case, budget: float) -> Repro:
        self._pool.keep_spare()
        return shrink.reproduce(partial(self._ask, case), self._spec.backend, case, self._spec.timeout, budget)

    def _ask(self, case: Case, request: Request[T], timeout: float) -> T | Verdict:
        if isinstance(answer := self._dispatcher.ask(request, timeout), Reply):
            return answer.value
        verdict = answer.result(case).verdict
        # A death outside the backend's stage may be the reference's.
        return verdict if answer.stage == "backend" else replace(verdict, status="unjudged")

    def close(self) -> None:
        self._builder.close()
        self._pool.close()

    def _batched_results(self, cases: Sequence[Case]) -> Iterator[Result | None]:
        """Like `_results`, but first tries the cases in one graph. If that kills the executor, no case is blamed."""
        settled: dict[str, Result] = {}
        if self._spec.backend.batch > 1 and len({case.form for case in cases}) > 1:
            for event in self._dispatcher.stream([RunBatch(list(cases))], max(self._spec.timeout, SETUP_TIMEOUT)):
                settled = event.value if isinstance(event, Reply) else settled
                yield None
        ahead = deque(cases)
        for result in chain([None], self._results(deque(case for case in cases if case.id not in settled))):
            yield result
            if result:
                ahead.popleft()
            while ahead and ahead[0].id in settled:
                yield settled[ahead.popleft().id]

    def _results(self, waiting: deque[Case]) -> Iterator[Result | None]:
        """Yields the results in order, and None every moment while it waits."""
        if waiting and is_teardown(waiting[0]):
            yield (yield from self._tear_down(waiting.popleft()))
        while waiting and not self._gave_up:
            # A model reports its stages, so that the time limit is for each of its submodules.
            requests = [RunCase(x, staged=x.variant == MODEL_VARIANT) for x in islice(waiting, MAX_PENDING_REQUESTS)]
            for event in (stream := self._dispatcher.stream(requests, self._spec.timeout)):
                if event is None:
                    yield None
                elif isinstance(event, Reply):
                    yield self._retrier.accept(event)
                    waiting.popleft()
                    if event.may_be_corrupted:
                        stream.close()
                elif event.stage == "start":
                    self._gave_up = WorkerFailed(self._startup_error(event))
                else:
                    yield (yield from self._retrier.after_death(waiting.popleft(), event))
                    if self._retrier.crash_streak >= _SUSPICIOUS_STREAK:
                        self._give_up_if_all_calls_crash()

    def _tear_down(self, case: Case) -> Retry:
        """Each executor has its own pytest session. Returns the first failure among them, if there is one."""
        result = Result(case.id, Verdict("pass"))
        with contextlib.ExitStack() as held:
            # While its stream is open, an executor is not handed out again.
            for _ in range(self._pool.idle()):
                stream = self._dispatcher.stream([RunCase(case)], max(self._spec.timeout, _TRIVIAL_SECONDS))
                held.callback(deque, stream, 0)
                while (event := next(stream)) is None:
                    yield None
                result = self._retrier.accept(event) if isinstance(event, Reply) else event.result(case)
                if result.verdict.status in FAILURES:
                    return result
        for tests in self._retrier.not_torn_down:
            if (result := (yield from self._retrier.replay(case, tests))).verdict.status != "pass":
                self._dispatcher.history.narrow(case, tests)
                break
        return result

    def _give_up_if_all_calls_crash(self) -> None:
        streak, self._retrier.crash_streak = self._retrier.crash_streak, 0
        timeout = min(self._spec.timeout, _TRIVIAL_SECONDS)
        if all(isinstance(self._dispatcher.ask(RunTrivialCall(n), timeout), Died) for n in range(_TRIVIAL_CALLS)):
            self._gave_up = WorkerFailed(f"{streak} cases in a row crashed or hung, and so did the simplest calls")

"""Sends requests to the executors of a pool, and streams back their replies until one dies."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from farm.model import FAILURES, Case, Result, Verdict
from farm.model.pytests import strip_pytest_frames

from .executor_handle import ExecutorExit, ExecutorHandle, Reply
from .history import History
from .messages import Request, RunCase
from .pool import Pool, PoolClosed
from .wire import Stage

T = TypeVar("T")

#: The time limit in seconds for all work but the backend's: imports, listings, inputs and references.
SETUP_TIMEOUT = 300.0
#: Sending more at once could fill the socket while the executor waits for its replies to be read.
MAX_PENDING_REQUESTS = 1000


@dataclass(frozen=True)
class Died:
    exit: ExecutorExit
    #: The executor's stage, if the request was staged. "start" means that it died before it took any request.
    stage: Stage | Literal["start"] | None

    def result(self, case: Case, when: str = "") -> Result:
        """The result of the case that caused this death."""
        verdict = Verdict("timeout" if self.exit.timed_out else "crash", f"the process {self.exit.how}{when}")
        return Result(case.id, verdict, self.exit.seconds, log=strip_pytest_frames(self.exit.output))


class Dispatcher:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self.history = History()

    def ask(self, request: Request[T], timeout: float = SETUP_TIMEOUT) -> Reply[T] | Died:
        (answer,) = filter(None, self.stream([request], timeout))
        return answer

    def stream(
        self, requests: Sequence[Request[T]], timeout: float, fresh: bool = False, record: bool = True
    ) -> Generator[Reply[T] | Died | None, None, None]:
        """Yields a reply to each request, until the executor dies. It yields None every moment while it waits.

        Closing the stream early ends the executor. With `record`, the cases that run are added to the history.
        """
        executor = yield from self._start(fresh)
        if isinstance(executor, ExecutorExit):
            # A fork server that has just been killed takes its newest child with it.
            executor = yield from self._start(fresh)
        if isinstance(executor, ExecutorExit):
            yield Died(executor, "start")
            return
        healthy = False
        try:
            stage: Stage | None = None
            answered = sent = 0
            while answered < len(requests):
                if answered == sent:
                    executor.send(requests[sent : sent + MAX_PENDING_REQUESTS])
                    sent += MAX_PENDING_REQUESTS
                event = self._receive(executor, timeout if stage in (None, "backend") else max(timeout, SETUP_TIMEOUT))
                request = requests[answered]
                if record and isinstance(event, (Reply, ExecutorExit)) and isinstance(request, RunCase):
                    failed = isinstance(event, ExecutorExit) or event.value.verdict.status in FAILURES
                    self.history.add(executor, request.case, failed)
                if isinstance(event, ExecutorExit):
                    yield Died(event, stage)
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

    def _start(self, fresh: bool) -> Generator[None, None, ExecutorHandle | ExecutorExit]:
        executor = self._pool.take(fresh)
        try:
            if fresh:
                self._pool.keep_spare()
            while not executor.ready:
                if isinstance(event := self._receive(executor, SETUP_TIMEOUT), ExecutorExit):
                    return event
                yield None
        except BaseException:
            executor.end()
            raise
        return executor

    def _receive(self, executor: ExecutorHandle, timeout: float) -> Reply[Any] | Stage | ExecutorExit | None:
        event = executor.receive(timeout)
        if self._pool.closed and not isinstance(event, Reply):
            raise PoolClosed
        return event

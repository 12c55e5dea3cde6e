"""Keeps a launcher alive and hands out its executors."""

from __future__ import annotations

import threading

from farm.model.protocol import WorkerSpec

from . import wire
from .executor_handle import ExecutorHandle
from .fork_server_handle import ForkServerHandle, adopt, launch

_SECONDS_TO_TEAR_DOWN = 10.0


class PoolClosed(Exception):
    """The pool has been closed, so whatever was running is to be dropped and not blamed."""


class Pool:
    def __init__(self, assignment: WorkerSpec, memory: int) -> None:
        self.assignment = assignment
        self._memory = memory
        self._lock = threading.Lock()
        self._launcher: ForkServerHandle | None = None
        self._used: list[ExecutorHandle] = []
        self._spare: ExecutorHandle | None = None
        self.closed = False

    def take(self, fresh: bool = False) -> ExecutorHandle:
        """An executor for the caller alone. A fresh one has run nothing."""
        with self._lock:
            if self.closed:
                raise PoolClosed
            while self._used and not fresh:
                if (idle := self._used.pop()).is_alive():
                    return idle
                idle.end()
            executor, self._spare = self._spare or self._start(), None
            return executor

    def idle(self) -> int:
        """How many executors have been used, and wait for more."""
        with self._lock:
            return len(self._used)

    def keep_spare(self) -> None:
        """Starts the next fresh executor ahead of need, where starting one takes seconds."""
        with self._lock:
            if not (self.closed or self._spare or self.assignment.backend.forkable):
                self._spare = self._start()

    def give_back(self, executor: ExecutorHandle) -> None:
        with self._lock:
            if self.closed:
                executor.end()
            else:
                self._used.append(executor)

    def launcher_output(self) -> str:
        return self._launcher.output() if self._launcher else ""

    def close(self) -> None:
        with self._lock:
            self.closed = True
            # The fixtures of ordinary tests may hold more than a process can take with it.
            for idle in self._used:
                idle.send([wire.Request("close")])
            for idle in self._used:
                while idle.receive(_SECONDS_TO_TEAR_DOWN) is None:
                    pass
            for executor in filter(None, [*self._used, self._spare]):
                executor.end()
            self._used, self._spare = [], None
            self._stop_launcher()

    def _start(self) -> ExecutorHandle:
        if self._launcher is None or self._launcher.has_ended():
            self._stop_launcher()
            early = self.assignment.head_start
            self._launcher = (adopt(early) if early else None) or launch(self.assignment)
        return ExecutorHandle(self._launcher.control, self.assignment, self._memory)

    def _stop_launcher(self) -> None:
        launcher, self._launcher = self._launcher, None
        if launcher:
            launcher.stop()

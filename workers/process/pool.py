"""Keeps a fork server alive and hands out its executors."""

import threading

from farm.model.protocol import WorkerSpec

from .executor_handle import ExecutorHandle
from .fork_server_handle import ForkServerHandle, adopt, launch
from .messages import Close

_SECONDS_TO_TEAR_DOWN = 10.0


class PoolClosed(Exception):
    """The pool has been closed, so the running case is dropped and not blamed."""


class Pool:
    def __init__(self, spec: WorkerSpec, memory: int) -> None:
        self.spec = spec
        self._memory = memory
        self._lock = threading.Lock()
        self._server: ForkServerHandle | None = None
        self._used: list[ExecutorHandle] = []
        # These have run no case, and have not touched the device. They list cases, and they are the spares.
        self._fresh: list[ExecutorHandle] = []
        self._keeps_spare = False
        self.closed = False

    def take(self, fresh: bool = False) -> ExecutorHandle:
        """An executor for the caller alone. A fresh one has run no case."""
        with self._lock:
            if self.closed:
                raise PoolClosed
            executor = (None if fresh else _pop_alive(self._used)) or _pop_alive(self._fresh) or self._start()
            self._replace_spare()
            return executor

    def idle(self) -> int:
        """How many executors have been used, and wait for more."""
        with self._lock:
            return len(self._used)

    def keep_spare(self) -> None:
        """From now on, a fresh executor is started ahead of need, if starting one takes seconds."""
        with self._lock:
            self._keeps_spare = not self.spec.backend.forkable
            self._replace_spare()

    def _replace_spare(self) -> None:
        if self._keeps_spare and not (self.closed or self._fresh):
            self._fresh.append(self._start())

    def give_back(self, executor: ExecutorHandle) -> None:
        with self._lock:
            if self.closed:
                executor.end()
            else:
                (self._fresh if executor.is_fresh else self._used).append(executor)

    def fork_server_output(self) -> str:
        return self._server.output() if self._server else ""

    def close(self) -> None:
        with self._lock:
            self.closed = True
            # The fixtures of pytest tests may hold resources that outlive the process.
            ready = [idle for idle in self._used + self._fresh if idle.ready]
            for idle in ready:
                idle.send([Close()])
            for idle in ready:
                while idle.receive(_SECONDS_TO_TEAR_DOWN) is None:
                    pass
            for executor in self._used + self._fresh:
                executor.end()
            self._used, self._fresh = [], []
            self._stop_server()

    def _start(self) -> ExecutorHandle:
        if self._server is None or self._server.has_ended():
            self._stop_server()
            if adopted := adopt(early) if (early := self.spec.fork_server_socket) else None:
                adopted.preload(self.spec)
            self._server = adopted or launch(self.spec)
        return ExecutorHandle(self._server, self.spec, self._memory)

    def _stop_server(self) -> None:
        server, self._server = self._server, None
        if server:
            server.stop()


def _pop_alive(idle: list[ExecutorHandle]) -> ExecutorHandle | None:
    while idle:
        if (executor := idle.pop()).is_alive():
            return executor
        executor.end()
    return None

"""Keeps a launcher alive and hands out its executors."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import multiprocessing.connection
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from farm.protocol import Assignment

from . import wire
from .environment import executor_environment
from .handle import TAIL_BYTES, Executor

_PACKAGES = ("farm", "farm.workers", "farm.suites")
_SECONDS_TO_LEAVE = 1.0
_SECONDS_TO_TEAR_DOWN = 10.0


class Closed(Exception):
    """The pool has been closed, so whatever was running is to be dropped and not blamed."""


class Pool:
    def __init__(self, assignment: Assignment, memory: int) -> None:
        self.assignment = assignment
        self._memory = memory
        self._lock = threading.Lock()
        self._launcher: subprocess.Popen[bytes] | None = None
        self._control: socket.socket | None = None
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (closed in close)
        self._used: list[Executor] = []
        self._spare: Executor | None = None
        self.closed = False

    def take(self, fresh: bool = False) -> Executor:
        """An executor for the caller alone. A fresh one has run nothing."""
        with self._lock:
            if self.closed:
                raise Closed
            while self._used and not fresh:
                if (idle := self._used.pop()).is_alive():
                    return idle
                idle.end()
            executor, self._spare = self._spare or self._start(), None
            return executor

    def keep_spare(self) -> None:
        """Starts the next fresh executor ahead of need, where starting one takes seconds."""
        with self._lock:
            if not (self.closed or self._spare or self.assignment.backend.forkable):
                self._spare = self._start()

    def give_back(self, executor: Executor) -> None:
        with self._lock:
            if self.closed:
                executor.end()
            else:
                self._used.append(executor)

    def launcher_output(self) -> str:
        size = os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), TAIL_BYTES, max(0, size - TAIL_BYTES)).decode(errors="replace")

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
            self._log.close()

    def _start(self) -> Executor:
        # The launcher never writes to its control socket, so anything to read is its end.
        if self._control is None or multiprocessing.connection.wait([self._control], 0):
            self._stop_launcher()
            self._start_launcher()
        assert self._control is not None
        return Executor(self._control, self.assignment, self._memory)

    def _start_launcher(self) -> None:
        backend = self.assignment.backend
        self._control, theirs = socket.socketpair()
        with theirs:
            bootstrap = str(Path(__file__).with_name("bootstrap.py"))
            arguments = [json.dumps(_package_folders()), "farm.workers.process.launcher", str(theirs.fileno())]
            # In a session of its own, Ctrl-C at the terminal does not reach it and look like a crash.
            self._launcher = subprocess.Popen(
                [backend.python or sys.executable, "-u", bootstrap, *arguments],
                env=executor_environment(os.environ, backend.env),
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        with contextlib.suppress(OSError):
            self._control.sendall(wire.frame(self.assignment))

    def _stop_launcher(self) -> None:
        if self._control is not None:
            self._control.close()
        if self._launcher is not None:
            try:
                self._launcher.wait(_SECONDS_TO_LEAVE)
            except subprocess.TimeoutExpired:
                # It is still importing, or it waits for an executor that is stuck in a driver.
                os.killpg(self._launcher.pid, signal.SIGKILL)
                self._launcher.wait()
        self._launcher = self._control = None


def _package_folders() -> dict[str, str]:
    specs = {name: importlib.util.find_spec(name) for name in _PACKAGES}
    return {name: str(Path(spec.origin).parent) for name, spec in specs.items() if spec and spec.origin}

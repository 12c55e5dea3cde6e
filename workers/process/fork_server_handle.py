"""The supervisor's end of a fork server, and a way to start one before its supervisor exists."""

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
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from farm.model.protocol import WorkerSpec

from . import wire
from .environment import executor_environment
from .output import TAIL_BYTES

_PACKAGES = ("farm", "farm.workers", "farm.suites")
_SECONDS_TO_LEAVE = 1.0
_SECONDS_TO_HAND_OVER = 5.0


@dataclass(frozen=True)
class ForkServerHandle:
    control: socket.socket
    log: IO[bytes]
    #: None if another process started it, in which case that process also stops it.
    process: subprocess.Popen[bytes] | None = None

    def has_ended(self) -> bool:
        # It never writes to its control socket, so a readable socket means that it has ended.
        try:
            return bool(multiprocessing.connection.wait([self.control], 0))
        except (OSError, ValueError):
            # Another thread has stopped it.
            return True

    def preload(self, spec: WorkerSpec) -> None:
        """Has it do the imports that it lacks, because it was started before its worker was known."""
        with contextlib.suppress(OSError):
            self.control.sendall(wire.PRELOAD + wire.frame(spec))

    def output(self) -> str:
        size = os.fstat(self.log.fileno()).st_size
        return os.pread(self.log.fileno(), TAIL_BYTES, max(0, size - TAIL_BYTES)).decode(errors="replace")

    def stop(self, seconds: float = _SECONDS_TO_LEAVE) -> None:
        self.control.close()
        self.log.close()
        if self.process:
            try:
                self.process.wait(seconds)
            except subprocess.TimeoutExpired:
                # It is still importing, or it waits for an executor that is stuck in a driver.
                os.killpg(self.process.pid, signal.SIGKILL)
                self.process.wait()


def launch(spec: WorkerSpec) -> ForkServerHandle:
    log = tempfile.TemporaryFile()  # noqa: SIM115  (closed in stop)
    control, theirs = socket.socketpair()
    with theirs:
        process = spawn(spec, executor_environment(os.environ, spec.backend.env), theirs, log)
    with contextlib.suppress(OSError):
        control.sendall(wire.frame(spec))
    return ForkServerHandle(control, log, process)


def spawn(
    spec: WorkerSpec, environment: Mapping[str, str], control: socket.socket, log: IO[bytes]
) -> subprocess.Popen[bytes]:
    bootstrap = str(Path(__file__).with_name("bootstrap.py"))
    arguments = [json.dumps(_package_folders()), "farm.workers.process.fork_server", str(control.fileno())]
    # In a session of its own, Ctrl-C at the terminal does not reach it and look like a crash.
    return subprocess.Popen(
        [spec.backend.python or sys.executable, "-u", bootstrap, *arguments],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        pass_fds=[control.fileno()],
        start_new_session=True,
    )


def _package_folders() -> dict[str, str]:
    specs = {name: importlib.util.find_spec(name) for name in _PACKAGES}
    return {name: str(Path(x.origin).parent) for name, x in specs.items() if x and x.origin}


@contextlib.contextmanager
def prestart(spec: WorkerSpec) -> Iterator[WorkerSpec]:
    """Has a fork server import torch while Ray starts. The yielded spec tells a supervisor how to adopt it."""
    with contextlib.ExitStack() as stack:
        path = str(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="farm-")), "server"))
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(path)
        listener.listen()
        stack.callback((server := launch(spec)).stop)

        def hand_over() -> None:
            with contextlib.suppress(OSError), listener.accept()[0] as taker:
                Path(path).unlink()
                socket.send_fds(taker, [b"+"], [server.control.fileno(), server.log.fileno()])
                # On macOS they must stay open until they have arrived. The taker hangs up then.
                taker.recv(1)
                # The fork server must end with its supervisor.
                server.control.close()

        (waiting := threading.Thread(target=hand_over, daemon=True)).start()
        try:
            yield replace(spec, fork_server_socket=path)
        finally:
            # If no supervisor has adopted it, this ends the thread's wait.
            if unclaimed := adopt(path):
                unclaimed.stop()
            waiting.join(_SECONDS_TO_HAND_OVER)
            if unclaimed:
                # It has no executors to end, so a refused command need not wait for its imports.
                server.stop(0)


def adopt(path: str) -> ForkServerHandle | None:
    """The fork server that `prestart` started, unless another supervisor has adopted it."""
    with contextlib.suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as listener:
        listener.settimeout(_SECONDS_TO_HAND_OVER)
        listener.connect(path)
        control, log = socket.recv_fds(listener, 1, 2)[1]
        return ForkServerHandle(socket.socket(fileno=control), os.fdopen(log, "rb"))
    return None

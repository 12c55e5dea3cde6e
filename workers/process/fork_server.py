"""The parent of a worker's executors.

It starts one for each request on its control socket. Where the backend allows it, it has done the slow
imports once and only forks. When the control socket closes, for whatever reason, it kills them all.

A request carries three descriptors: the executor's channel, its output, and a lifeline. Down the lifeline
go the executor's process id and, later, its exit code. Shutting the lifeline kills the executor.

A `PRELOAD` request is followed by a worker's spec, and asks for that worker's imports.
"""

import contextlib
import importlib
import os
import select
import signal
import socket
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from farm.model.errors import UsageError
from farm.model.protocol import WorkerSpec
from farm.model.suite_files import declares_operators

from . import wire

_EXECUTOR = "farm.workers.process.executor"
# A child cannot use a GPU that its parent has initialised, and importing OpInfo initialises any it sees.
_GPUS_HIDDEN = {"CUDA_VISIBLE_DEVICES": "", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}


def main(descriptor: int) -> None:
    # Ray starts its processes with SIGINT blocked, and code under test should not inherit that.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    control = socket.socket(fileno=descriptor)
    spec: WorkerSpec = wire.receive(control)
    if spec.backend.forkable:
        _preload(spec)
    _ForkServer(control, spec.backend.forkable).serve()


def _preload(spec: WorkerSpec) -> None:
    with gpus_hidden():
        importlib.import_module(_EXECUTOR).import_all(spec)
        # Each executor that calls a user's operator would otherwise import this for itself.
        with contextlib.suppress(UsageError):
            if any(declares_operators(Path(suite.path)) for suite in spec.suites if suite.path):
                importlib.import_module("farm.workers.torch_internals").import_dynamo()


@contextlib.contextmanager
def gpus_hidden() -> Iterator[None]:
    before = {name: os.environ[name] for name in _GPUS_HIDDEN if name in os.environ}
    os.environ.update(_GPUS_HIDDEN)
    yield
    # Only these are put back: PyOpenCL finds its bundled driver through a variable that it has just set.
    for name in _GPUS_HIDDEN:
        del os.environ[name]
    os.environ.update(before)


class _ForkServer:
    def __init__(self, control: socket.socket, forkable: bool) -> None:
        self._control = control
        self._forkable = forkable
        self._lifelines: dict[int, socket.socket] = {}
        self._killed: set[int] = set()
        self._woken, self._wake = socket.socketpair()

    def serve(self) -> NoReturn:
        self._wake.setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._wake.fileno(), warn_on_full_buffer=False)
        try:
            while self._step():
                pass
        finally:
            for pid in self._lifelines:
                _kill_group(pid)
            for pid in self._lifelines:
                os.waitpid(pid, 0)
        # Finalising torch takes most of a second.
        os._exit(0)

    def _step(self) -> bool:
        watched = {lifeline: pid for pid, lifeline in self._lifelines.items() if pid not in self._killed}
        ready = select.select([self._control, self._woken, *watched], [], [])[0]
        for lifeline in watched.keys() & ready:
            self._killed.add(watched[lifeline])
            _kill_group(watched[lifeline])
        if self._woken in ready:
            self._woken.recv(4096)
            self._reap()
        if self._control in ready:
            message, descriptors, _, _ = socket.recv_fds(self._control, 1, 3)
            if not message:
                return False
            if message == wire.PRELOAD:
                _preload(wire.receive(self._control))
            else:
                self._start(*descriptors)
        return True

    def _reap(self) -> None:
        for pid in list(self._lifelines):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                # Whatever the case itself started goes with it.
                with contextlib.suppress(OSError):
                    os.killpg(pid, signal.SIGKILL)
                self._killed.discard(pid)
                with self._lifelines.pop(pid) as lifeline, contextlib.suppress(OSError):
                    lifeline.sendall(wire.frame(os.waitstatus_to_exitcode(status)))

    def _start(self, channel: int, output: int, lifeline: int) -> None:
        pid = os.fork()
        if pid == 0:
            os.close(lifeline)
            self._become_executor(channel, output)
        os.close(channel)
        os.close(output)
        self._lifelines[pid] = socket.socket(fileno=lifeline)
        with contextlib.suppress(OSError):
            self._lifelines[pid].sendall(wire.frame(pid))

    def _become_executor(self, channel: int, output: int) -> NoReturn:
        try:
            os.setpgid(0, 0)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (self._control, self._woken, self._wake, *self._lifelines.values()):
                inherited.close()
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.close(output)
            if not self._forkable:
                os.set_inheritable(channel, True)
                os.execv(sys.executable, [sys.executable, "-u", *sys.argv[:2], _EXECUTOR, str(channel)])
            importlib.import_module(_EXECUTOR).main(channel)
        except BaseException:  # noqa: BLE001  (a child must never return into its parent's loop)
            traceback.print_exc()
        os._exit(1)


def _kill_group(pid: int) -> None:
    # The child may not have made its group yet.
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(OSError):
            kill(pid, signal.SIGKILL)

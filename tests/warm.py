"""Forks the tests' commands and fork servers from processes that have done their imports.

A small run takes four CPU-seconds, and three of them are imports. The tests make hundreds of such runs. Only `farm()`
and `supervisor()` use this, and only where the environment could not change what an import does. The tests of the
action, the cluster, containment and installation start each process as a user would.
"""

import contextlib
import gc
import importlib
import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from farm.workers.process import fork_server_handle, wire
from farm.workers.process.environment import executor_environment

_SETTINGS = "WARM_PROCESSES"
_READ_AT_IMPORT = re.compile(
    r"PYTHON|LD_|GLIBC|MALLOC|LC_|LANG|(PY)?TORCH|ATEN|OMP|MKL|OPENBLAS|NPY|ONEDNN|DNNL|CUDA|TRITON|RAY_"
)
_COMMAND_MODULES = "cli check.job cluster.ray_fleet report.progress report.review.delivery run.coordinator run.options"


def _import_settings(environment):
    return {name: value for name, value in environment.items() if _READ_AT_IMPORT.match(name)}


@contextlib.contextmanager
def parents():
    """Each parent does its imports at its first request, and ends when its standard input does."""
    with contextlib.ExitStack() as stack:
        folder, settings = stack.enter_context(tempfile.TemporaryDirectory(prefix="farm-warm-")), {}
        for kind in ("command", "torch", "opinfo"):
            environment = os.environ if kind == "command" else executor_environment(os.environ, {})
            with socket.create_server(f"{folder}/{kind}", family=socket.AF_UNIX) as listener:
                command = [sys.executable, "-P", "-u", __file__, kind, str(listener.fileno())]
                options = {"stdin": subprocess.PIPE, "pass_fds": [listener.fileno()], "start_new_session": True}
                stack.enter_context(subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, **options))
            settings[kind] = f"{folder}/{kind}", _import_settings(environment)
        stack.enter_context(mock.patch.dict(os.environ, {_SETTINGS: json.dumps(settings)}))
        yield


class _Child:
    """As much of `subprocess.Popen` as its callers need."""

    def __init__(self, path, argv, folder, environment, descriptors):
        self._connection, self._code = socket.socket(socket.AF_UNIX), None
        self._connection.connect(path)
        socket.send_fds(self._connection, [b"+"], descriptors)
        self._connection.sendall(wire.frame((argv, str(folder), dict(environment))))
        self.pid = wire.receive(self._connection)

    def wait(self, timeout=None):
        if self._code is None:
            if not select.select([self._connection], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired("a forked process", timeout)
            with self._connection:
                self._code = wire.receive(self._connection)
        return self._code


def _socket_for(kind, environment):
    path, settings = json.loads(os.environ.get(_SETTINGS, "{}")).get(kind, (None, None))
    return path if settings == _import_settings(environment) else None


def run_command(argv, folder, timeout):
    """As `subprocess.run` of the `farm` command, with its output captured as text."""
    if not (path := _socket_for("command", os.environ)):
        return subprocess.run(argv, cwd=folder, capture_output=True, text=True, timeout=timeout)
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        child = _Child(path, argv, Path(folder).absolute(), os.environ, [out.fileno(), err.fileno()])
        try:
            code = child.wait(timeout)
        except BaseException:
            os.killpg(child.pid, signal.SIGKILL)
            raise
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(argv, code, out.read(), err.read())


def fork_servers():
    """Inside this, a fork server is forked too, if it can be."""
    spawn = fork_server_handle.spawn

    def fork(spec, environment, control, log):
        uses_opinfo = any(x.implementation.startswith(("farm.suites.ops", "farm.suites.kernels")) for x in spec.suites)
        # A check starts its fork server before it knows its suites.
        path = _socket_for("opinfo" if uses_opinfo or not spec.suites else "torch", environment)
        if not (path and spec.backend.forkable) or spec.backend.python:
            return spawn(spec, environment, control, log)
        return _Child(path, ["fork-server"], Path.cwd(), environment, [log.fileno(), log.fileno(), control.fileno()])

    return mock.patch.object(fork_server_handle, "spawn", fork)


def _import_for(kind):
    if kind == "command":
        for name in _COMMAND_MODULES.split():
            importlib.import_module(f"farm.{name}")
        with importlib.import_module("farm.cluster.node").private_environment(token=""):
            return
    with importlib.import_module("farm.workers.process.fork_server").gpus_hidden():
        importlib.import_module("farm.workers.process.executor")
        importlib.import_module("farm.suites.ops" if kind == "opinfo" else "farm.suites.loaders.files")


def _reap(*_):
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _accept(kind, listener):
    """Returns only in a child, with its arguments and its further descriptors."""
    gc.disable()
    if sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        _import_for(kind)
    gc.freeze()
    signal.signal(signal.SIGCHLD, _reap)
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        connection = listener.accept()[0]
        if os.fork() == 0:
            listener.close()
            return _fork_and_report(connection)
        connection.close()
    os._exit(0)


def _fork_and_report(connection):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    out, err, *others = socket.recv_fds(connection, 1, 3)[1]
    argv, folder, environment = wire.receive(connection)
    if pid := os.fork():
        for descriptor in (out, err, *others):
            os.close(descriptor)
        with contextlib.suppress(OSError):
            connection.sendall(wire.frame(pid))
            connection.sendall(wire.frame(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
        os._exit(0)
    connection.close()
    os.setsid()
    for target, descriptor in enumerate((os.open(os.devnull, os.O_RDONLY), out, err)):
        os.dup2(descriptor, target)
        os.close(descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    return argv, others


def _main(kind, listener):
    sys.argv, descriptors = _accept(kind, socket.socket(fileno=int(listener)))
    if kind != "command":
        importlib.import_module("farm.workers.process.fork_server").main(*descriptors)
    gc.enable()
    with fork_servers():
        importlib.import_module("farm.cli").main()


if __name__ == "__main__":
    _main(*sys.argv[1:])

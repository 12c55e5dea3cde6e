"""The disposable process that runs code under test. It answers its supervisor's requests, in order."""

import contextlib
import ctypes
import faulthandler
import gc
import importlib
import os
import pkgutil
import resource
import signal
import socket
import sys
import warnings
from pathlib import Path
from typing import NoReturn

from farm.authoring.suite import POISON
from farm.model.errors import UsageError
from farm.model.protocol import WorkerSpec
from farm.model.registry import PYTEST_SUITE

from ..runner import Runner
from ..suite_protocols import Preloading
from ..torch_internals import native_and_ieee
from . import wire

_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_PERTURB = -1, -3, -6


def import_all(spec: WorkerSpec) -> None:
    """Does the slow imports, and touches no device. Users' files are left until after the fork."""
    warnings.simplefilter("ignore")
    # The runner meets each of these errors again, and reports it.
    with contextlib.suppress(ImportError):
        if not spec.backend.custom:
            importlib.import_module(spec.backend.implementation.partition(":")[0])
    # Tests come first, because OpInfo leaves out torch's support for tests unless pytest is loaded.
    for suite in sorted(spec.suites, key=lambda suite: suite.implementation != PYTEST_SUITE):
        with contextlib.suppress(ImportError, AttributeError, UsageError):
            if isinstance(cls := pkgutil.resolve_name(suite.implementation), Preloading):
                cls.preload(Path(suite.path) if suite.path else None)


def main(descriptor: int) -> NoReturn:
    channel = socket.socket(fileno=descriptor)
    channel.set_inheritable(False)
    # Its own descriptor, in case the code under test redirects 1 and 2.
    marks = os.dup(1)

    def reply(value: object) -> None:
        os.write(marks, wire.END_OF_OUTPUT)
        channel.sendall(wire.frame(wire.Reply(value, runner.may_be_corrupted)))

    def announce(stage: wire.Stage) -> None:
        channel.sendall(wire.frame(stage))

    _become_disposable()
    with contextlib.suppress(EOFError, ConnectionError):
        spec = wire.receive(channel)
        import_all(spec)
        # A collection would write to every imported object, and so copy every page of the fork server's.
        gc.freeze()
        gc.enable()
        runner = Runner(spec, caches=True)
        _poison_new_memory()
        reply(None)
        with native_and_ieee():
            while True:
                for request in wire.receive(channel):
                    runner.on_stage = announce if request.staged else None
                    reply(request.handle(runner))
    os._exit(0)


def _become_disposable() -> None:
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        # If memory runs out faster than the supervisor looks, the kernel should pick this process.
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")


def _poison_new_memory() -> None:
    """Makes glibc fill new memory, so that an unwritten output cannot hold an earlier right answer."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_PERTURB, POISON ^ 0xFF)
        # Since every page is written anyway, it pays to keep freed ones and not fault them in again.
        for setting, size in ((_M_MMAP_THRESHOLD, 32 << 20), (_M_TRIM_THRESHOLD, 256 << 20)):
            ctypes.CDLL(None).mallopt(setting, size)

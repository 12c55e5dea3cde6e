"""Tries calls that may crash, hang or corrupt memory, in a child process."""

import contextlib
import faulthandler
import mmap
import os
import pickle
import resource
import signal
import struct
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, TypeVar

import torch

from farm.authoring import describe_error

T = TypeVar("T")

# Each crash restarts the work, so after this many the later attempts are refused.
_MAX_CRASHES = 24
# An attempt takes milliseconds. These limits on processor time, wall time and extra memory only stop a runaway.
_PROCESSOR_SECONDS, _SECONDS, _BYTES = 10, 200, 2 << 30
# These come from a busy host or from its user, and not from the attempt.
_OUTSIDE_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGALRM)


class Crashed(Exception):
    """The result of an attempt that crashed an earlier child."""


class Attempts:
    """Runs and numbers a child's attempts. The work is deterministic, so a number always means the same attempt."""

    def __init__(self, progress: mmap.mmap, fatal: set[int]) -> None:
        self._progress = progress
        self._fatal = fatal
        self._number = 0

    def __call__(self, attempt: Callable[[], T]) -> T | Exception:
        """What the attempt returns or raises."""
        self._number += 1
        if self._number in self._fatal:
            return Crashed()
        if len(self._fatal) >= _MAX_CRASHES and self._number > max(self._fatal):
            return NotImplementedError("too many attempts have crashed")
        struct.pack_into("q", self._progress, 0, self._number)
        signal.setitimer(signal.ITIMER_VIRTUAL, _PROCESSOR_SECONDS)
        signal.alarm(_SECONDS)
        try:
            return attempt()
        except (OSError, ImportError) as error:
            raise ChildProcessError(f"a trial call raised {describe_error(error)}") from error
        except Exception as error:  # noqa: BLE001  (the error is the attempt's result)
            return error.with_traceback(None)

    def risky(self, attempt: Callable[[], T]) -> T | Exception:
        """For an attempt that may corrupt memory, so that a later attempt crashes in its place.

        A process for each such attempt would be slow. So they get one only once a crash has shown the need.
        """
        if not self._fatal or len(self._fatal) >= _MAX_CRASHES:
            return self(attempt)
        self._number += 1
        return _run_until_it_survives(lambda alone: alone(attempt))


def run_in_sandbox(work: Callable[[Attempts], T]) -> T:
    """Runs `work` in a forked child. If an attempt crashes the child, the work restarts without that attempt.

    Raises ChildProcessError if an attempt fails for a reason that is not its own. Going on would silently lose cases.
    """

    def checked(attempts: Attempts) -> T:
        _require_autograd()
        return work(attempts)

    return _run_until_it_survives(checked)


def _run_until_it_survives(work: Callable[[Attempts], T]) -> T:
    fatal: set[int] = set()
    with mmap.mmap(-1, 8) as progress:
        while True:
            read_end, write_end = os.pipe()
            if not (child := os.fork()):
                _work_and_exit(work, Attempts(progress, fatal), write_end)
            os.close(write_end)
            with os.fdopen(read_end, "rb") as pipe:
                answer = pipe.read()
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            if code == 0 and answer:
                returned: T
                returned, failure = pickle.loads(answer)
                if failure:
                    raise failure
                return returned
            if -code in _OUTSIDE_SIGNALS:
                raise ChildProcessError(f"the process that tries calls was killed by {signal.Signals(-code).name}")
            if (last := struct.unpack("q", progress)[0]) in fatal:
                raise RuntimeError("the sandbox dies whichever attempt is left out")
            fatal.add(last)


def _work_and_exit(work: Callable[[Attempts], object], attempts: Attempts, pipe: int) -> NoReturn:
    try:
        faulthandler.disable()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        # A fork does not copy the parent's thread pool.
        torch.set_num_threads(1)
        if sys.platform == "linux":
            limit = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE + _BYTES
            with contextlib.suppress(ValueError):
                resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        try:
            answer: tuple[object, Exception | None] = (work(attempts), None)
        except ChildProcessError as error:
            answer = (None, error)
        except Exception:  # noqa: BLE001  (the parent raises it)
            answer = (None, RuntimeError(traceback.format_exc()))
        with os.fdopen(pipe, "wb") as file:
            pickle.dump(answer, file)
    finally:
        os._exit(0)


def _require_autograd() -> None:
    """Without autograd every gradient would look like one that its operator lacks."""
    try:
        torch.ones((), requires_grad=True).backward()
    except RuntimeError as error:
        raise ChildProcessError(f"autograd does not work in a forked process: {describe_error(error)}") from error

"""The supervisor's handle on one executor: it sends requests, and watches time, memory and output."""

import contextlib
import io
import multiprocessing.connection
import os
import selectors
import signal
import socket
import sys
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import psutil

from farm.model import Case, Result, Verdict
from farm.model.protocol import WorkerSpec
from farm.model.pytests import strip_pytest_frames

from . import wire
from .fork_server_handle import ForkServerHandle
from .messages import Request, StartDevice
from .output import TAIL_BYTES, Output
from .wire import Reply, Stage

# How often the supervisor looks at the clock and at memory, in seconds.
_TICK = 0.05
# After this much output the supervisor looks at them too, even if more is waiting.
_MAX_DRAIN_BYTES = 1 << 22
# Replies come by the thousand a second, and waking for each would cost more than making it. So the supervisor rests
# this long for each unanswered request, which is less than the simplest case takes.
_SECONDS_PER_REQUEST = 0.0002
_SECONDS_TO_DIE = 5.0
_SEND_BUFFER_BYTES = 1 << 18


@dataclass(frozen=True)
class Died:
    #: Completes "the process ...".
    how: str
    output: str
    timed_out: bool
    seconds: float
    out_of_memory: bool = False
    #: The executor's stage, if the request was staged. "start" means that it died before it took any request.
    stage: Stage | Literal["start"] | None = None

    def result(self, case: Case, when: str = "") -> Result:
        """The result of the case that caused this death."""
        verdict = Verdict("timeout" if self.timed_out else "crash", f"the process {self.how}{when}")
        return Result(case.id, verdict, self.seconds, log=strip_pytest_frames(self.output))


class ExecutorHandle:
    def __init__(self, server: ForkServerHandle, spec: WorkerSpec, memory: int) -> None:
        self._memory = memory
        self._channel, their_channel = socket.socketpair()
        self._lifeline, their_lifeline = socket.socketpair()
        self._pipe, their_pipe = os.pipe()
        self._server = server
        # On macOS a descriptor may arrive dead if its sender has closed it meanwhile, so these stay open for now.
        self._in_transit: list[socket.socket | io.FileIO] = [their_channel, io.FileIO(their_pipe, "w"), their_lifeline]
        # Sending the spec must not wait for a reader, because the fork server may have died. macOS buffers only 8 KiB.
        self._channel.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        with contextlib.suppress(OSError):
            socket.send_fds(server.control, [b"+"], [each.fileno() for each in self._in_transit])
        os.set_blocking(self._pipe, False)
        self._selector = selectors.DefaultSelector()
        for source in (self._channel, self._lifeline, self._pipe):
            self._selector.register(source, selectors.EVENT_READ)
        self._incoming = bytearray()
        self._messages: deque[Reply[Any] | Stage] = deque()
        self._output = Output()
        self._process: psutil.Process | None = None
        self._baseline: int | None = None
        self._exit: str | None = None
        self._waited = self._memory_checked = 0.0
        self._started = self._ended = False
        self.unanswered = 1
        #: Whether it has answered at all. Its first reply says that its imports are done.
        self.ready = False
        #: Whether it has done nothing but list cases, and whether it has been told to start its device.
        self.is_fresh, self.has_device = True, False
        self._send(spec)

    def send(self, requests: Sequence[Request[Any]]) -> None:
        self.unanswered += len(requests)
        self.is_fresh &= all(request.keeps_fresh for request in requests)
        self.has_device |= isinstance(requests[0], StartDevice)
        if requests[0].starts_device:
            self._baseline = None
        self._send(list(requests))

    def _send(self, message: object) -> None:
        # If it is dead, `receive` will say how it died.
        with contextlib.suppress(OSError):
            self._channel.sendall(wire.frame(message))

    def is_alive(self) -> bool:
        self._read(0)
        return self._exit is None

    def receive(self, timeout: float) -> Reply[Any] | Stage | Died | None:
        """The next event, or None after a moment without one. `timeout` counts from the last event."""
        if not self._messages and self._exit is None:
            start = time.monotonic()
            self._read(_TICK)
            # Time for which this process was suspended is not the case's.
            self._waited += min(time.monotonic() - start, 4 * _TICK)
        if self._messages:
            return self._next_message()
        if self._exit is not None:
            return self._finish(self._exit)
        if self._waited > timeout:
            return self._finish(f"was killed by SIGKILL after {timeout:g} s, the limit", timed_out=True)
        if self._exceeds_memory_limit():
            how = f"was killed by SIGKILL for taking over {self._memory >> 20:,} MiB of memory, the limit"
            return replace(self._finish(how), out_of_memory=True)
        return None

    def _next_message(self) -> Reply[Any] | Stage:
        self._waited = 0.0
        message = self._messages.popleft()
        if not isinstance(message, Reply):
            return message
        self.unanswered -= 1
        if not self._output.has_finished():
            self._drain_output()
        self.ready = True
        if self._baseline is None and not self.unanswered:
            self._baseline = self._resident()
        message.output = self._output.take()
        return message

    def _read(self, timeout: float) -> None:
        if self._in_transit and self._server.has_ended():
            self._close_sent_descriptors()
        ready = {key.fileobj for key, _ in self._selector.select(timeout)}
        if self._lifeline in ready:
            self._read_lifeline()
        flooding = self._drain_output() if self._pipe in ready or self._exit else False
        # A reply follows its mark in the output.
        if self._channel in ready or self._output.has_finished() or self._exit:
            if not (flooding or self._exit):
                multiprocessing.connection.wait([self._lifeline], min(self.unanswered * _SECONDS_PER_REQUEST, _TICK))
            self._read_channel()

    def _read_channel(self) -> None:
        with contextlib.suppress(OSError):
            while data := self._channel.recv(1 << 20, socket.MSG_DONTWAIT):
                self._incoming += data
            self._forget(self._channel)
        self._messages.extend(wire.unframe(self._incoming))

    def _read_lifeline(self) -> None:
        try:
            number = wire.receive(self._lifeline)
        except (EOFError, OSError):
            self._exit = "lost its parent"
            return
        if not self._started:
            self._started = True
            self._close_sent_descriptors()
            with contextlib.suppress(psutil.Error):
                self._process = psutil.Process(number)
        else:
            self._exit = _describe_exit(number)

    def _close_sent_descriptors(self) -> None:
        """While this process holds the other ends, it cannot see that the fork server has closed them."""
        while self._in_transit:
            self._in_transit.pop().close()

    def _drain_output(self) -> bool:
        """Reads what is there, up to a limit, and says whether the executor is printing a lot."""
        total = 0
        with contextlib.suppress(BlockingIOError):
            while total < _MAX_DRAIN_BYTES:
                if not (data := os.read(self._pipe, 1 << 16)):
                    self._forget(self._pipe)
                    break
                self._output.add(data)
                total += len(data)
        return total > TAIL_BYTES

    def _forget(self, source: socket.socket | int) -> None:
        with contextlib.suppress(KeyError):
            self._selector.unregister(source)

    def _resident(self) -> int:
        """Its own memory. Linux also counts the pages of mapped files, and a GPU's libraries map gigabytes lazily."""
        with contextlib.suppress(psutil.Error):
            if self._process:
                memory = self._process.memory_info()
                return memory.rss - (memory.shared if sys.platform == "linux" else 0)
        return 0

    def _exceeds_memory_limit(self) -> bool:
        if self._baseline is None or time.monotonic() - self._memory_checked < _TICK / 2:
            return False
        self._memory_checked = time.monotonic()
        return self._resident() - self._baseline > self._memory

    def _finish(self, how: str, timed_out: bool = False) -> Died:
        if timed_out and self._process:
            # The executor answers this with its Python stack, which shows where it hangs.
            with contextlib.suppress(psutil.Error):
                self._process.send_signal(signal.SIGUSR1)
                time.sleep(_TICK)
        self._kill()
        self._drain_output()
        self.end()
        return Died(how, self._output.take(), timed_out, self._waited)

    def _kill(self) -> None:
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)
        self._lifeline.settimeout(_SECONDS_TO_DIE)
        while self._exit is None:
            self._read_lifeline()

    def end(self) -> None:
        """Releases the executor. Its fork server then kills it."""
        if not self._ended:
            self._ended = True
            self._close_sent_descriptors()
            self._selector.close()
            self._channel.close()
            self._lifeline.close()
            os.close(self._pipe)


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    with contextlib.suppress(ValueError):
        return f"was killed by {signal.Signals(-code).name}"
    return f"was killed by signal {-code}"

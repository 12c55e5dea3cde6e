"""Turns Ctrl-C and SIGTERM into a flag, so that they never land in the middle of a write or a clean-up."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator


class Interrupted(Exception):
    """The user stopped a command before it had anything to keep."""


@contextlib.contextmanager
def stop_requests() -> Iterator[threading.Event]:
    stop = threading.Event()
    # Under nohup SIGHUP is ignored, and must stay so.
    handled = [
        s
        for s in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if s != signal.SIGHUP or signal.getsignal(s) != signal.SIG_IGN
    ]
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in handled}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

"""Shares a host's cores and devices among runs, shard by shard, by priority.

A lease is a lock on a file, so it ends with whoever holds it and no run's death can leak one.
"""

import contextlib
import fcntl
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from farm.model.run import Priority

_POLL_SECONDS = 0.01
# For this long after a shard, runs of lower priority must wait, because the next shard is on its way.
_SECONDS_RESERVED = 0.2
# A pull request's check that has waited this long behind other runs' long shards starts beside them.
_SECONDS_OF_PATIENCE = 10.0


class PrioritySemaphore:
    """A semaphore across processes. Waiters enter by priority, and then in order of arrival."""

    def __init__(self, folder: Path, capacity: int) -> None:
        self._folder = folder
        self._capacity = capacity
        folder.mkdir(parents=True, exist_ok=True)

    @contextlib.contextmanager
    def lease(self, priority: Priority, purpose: str, wanted: Callable[[], bool] = lambda: True) -> Iterator[None]:
        """Waits for a place, or until it is no longer `wanted`."""
        start = time.monotonic()
        with self._ticket(priority) as ticket:
            while True:
                impatient = priority == Priority.CHECK and time.monotonic() - start > _SECONDS_OF_PATIENCE
                capacity = 2 * self._capacity if impatient else self._capacity
                place = self._place(capacity) if self._is_next(ticket, priority) else None
                if place or not wanted():
                    break
                time.sleep(_POLL_SECONDS)
        with place or contextlib.nullcontext():
            if place:
                place.truncate(0)
                print(purpose, end="", file=place, flush=True)
            try:
                yield
            finally:
                (self._folder / f"left-{priority:d}").touch()

    @contextlib.contextmanager
    def _ticket(self, priority: Priority) -> Iterator[Path]:
        unique = uuid.uuid4().hex
        draft, ticket = self._folder / unique, self._folder / f"wait-{priority:d}-{time.time_ns():020}-{unique}"
        with draft.open("w") as file:
            # The ticket is locked before it is visible, or others would delete it as left by a dead run.
            fcntl.flock(file, fcntl.LOCK_EX)
            draft.rename(ticket)
            try:
                yield ticket
            finally:
                ticket.unlink()

    def _is_next(self, ticket: Path, priority: Priority) -> bool:
        for other in sorted(self._folder.glob("wait-*")):
            if other >= ticket:
                break
            if _is_held(other):
                return False
            other.unlink(missing_ok=True)
        marks = (mark for mark in self._folder.glob("left-*") if mark.name < f"left-{priority:d}")
        return not any(0 <= time.time() - mark.stat().st_mtime < _SECONDS_RESERVED for mark in marks)

    def _place(self, capacity: int) -> IO[str] | None:
        for number in range(capacity):
            file = (self._folder / f"place-{number}").open("a")
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                file.close()
            else:
                return file
        return None


def purposes(folder: Path) -> list[str]:
    """The purpose of each current lease of the semaphore in this folder."""
    return [path.read_text(errors="replace") for path in sorted(folder.glob("place-*")) if _is_held(path)]


def _is_held(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False

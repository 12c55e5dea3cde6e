"""Writes a run's entries to the database. While the database is down, they are kept in a file."""

import contextlib
import os
import pickle
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from farm.model.errors import IncompleteError
from farm.store import lifecycle
from farm.store.database import Database, DatabaseUnavailable
from farm.store.lifecycle import RunHeader, RunLease
from farm.store.writer import Entry, RunWriter
from farm.system.state import state_folder

T = TypeVar("T")

SECONDS_BETWEEN_BEATS = 3.0
_SECONDS_BETWEEN_TRIES = 1.0
_SECONDS_TO_WAIT = 30 * 60


class Journal:
    """A background thread writes the run's heartbeat, and so also notices when the database is back."""

    def __init__(self, database: Database, header: RunHeader, lease: RunLease | None, stop: threading.Event) -> None:
        """Without a `lease`, the first write creates the run."""
        self._database = database
        self.header = header
        self._lease = lease
        self._stop = stop
        self._writer: RunWriter | None = None
        # The name cannot be guessed, so a checkout cannot bring a file that would be unpickled.
        self._path = Path(state_folder(create=False), f"{header.key}.waiting")
        self._replayed = 0
        self._closed = threading.Event()
        self._taken_over = False
        #: Why the database cannot be written, while that lasts.
        self.outage = ""
        threading.Thread(target=self._send_heartbeats, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _send_heartbeats(self) -> None:
        while not self._closed.wait(_SECONDS_BETWEEN_TRIES if self.outage else SECONDS_BETWEEN_BEATS):
            with contextlib.suppress(DatabaseUnavailable):
                if self._lease and not lifecycle.heartbeat(self._database, self._lease):
                    self._taken_over = True
                self.outage = ""

    def write(self, entries: Sequence[Entry]) -> None:
        if not self.outage:
            try:
                self._replay().write(entries)
                return
            except DatabaseUnavailable as error:
                self.outage = str(error)
        try:
            state_folder()
            with self._path.open("ab") as file:
                pickle.dump(entries, file)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise IncompleteError(f"{self.outage} Nor can results wait in {self._path}: {error.strerror}.") from None

    def _replay(self) -> RunWriter:
        """Writes the entries from the file to the database. An earlier coordinator of the run may have left them."""
        self._lease = self._lease or lifecycle.begin(self._database, self.header)
        if self._taken_over:
            raise IncompleteError(f"another coordinator has taken over run {self._lease.run_id}, so this one stops.")
        self._writer = self._writer or RunWriter(self._database, self._lease.run_id)
        if self._path.exists():
            with self._path.open("rb") as file:
                file.seek(self._replayed)
                # A coordinator that was killed may have left half an entry, whose cases are then run again.
                with contextlib.suppress(EOFError, pickle.UnpicklingError):
                    while True:
                        self._writer.write(pickle.load(file))
                        self._replayed = file.tell()
            self._path.unlink()
            self._replayed = 0
        return self._writer

    def once_written(self, work: Callable[[RunLease], T], waiting: Callable[[], None] = lambda: None) -> T:
        """Calls `work` once all entries are in the database. If the database goes down meanwhile, it tries again."""
        deadline = time.monotonic() + _SECONDS_TO_WAIT
        while True:
            try:
                self._replay()
                assert self._lease is not None
                return work(self._lease)
            except DatabaseUnavailable as error:
                self.outage = str(error)
            waiting()
            if self._stop.wait(_SECONDS_BETWEEN_TRIES) or time.monotonic() > deadline:
                advice = self._lease and f" `farm run --resume {self._lease.run_id}` in this folder stores the rest."
                raise IncompleteError(f"{self.outage}{advice or ''}")

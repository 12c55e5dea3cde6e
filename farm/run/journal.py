"""Gets a run's entries into the database, by way of a file for as long as the database is away."""

from __future__ import annotations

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
from farm.store.database import Database, DatabaseUnavailable, state_folder
from farm.store.lifecycle import RunHeader, RunLease
from farm.store.writer import Entry, RunWriter

T = TypeVar("T")

SECONDS_BETWEEN_BEATS = 3.0
_SECONDS_BETWEEN_TRIES = 1.0
_PATIENCE = 30 * 60


class Journal:
    """A thread of its own keeps up the run's heartbeat, and so notices when the database is back."""

    def __init__(self, database: Database, header: RunHeader, hold: RunLease | None, stop: threading.Event) -> None:
        """With no `hold`, the run is begun by the first write."""
        self._database = database
        self._header = header
        self._hold = hold
        self._stop = stop
        self._writer: RunWriter | None = None
        # The name cannot be guessed, so a checkout cannot bring a file that would be unpickled.
        self._path = Path(state_folder(create=False), f"{header.key}.waiting")
        self._replayed = 0
        self._closed = threading.Event()
        self._taken_over = False
        #: Why the database cannot be written, while that lasts.
        self.outage = ""
        self._heart = threading.Thread(target=self._beat, daemon=True)
        self._heart.start()

    def close(self) -> None:
        self._closed.set()

    def _beat(self) -> None:
        while not self._closed.wait(_SECONDS_BETWEEN_TRIES if self.outage else SECONDS_BETWEEN_BEATS):
            with contextlib.suppress(DatabaseUnavailable):
                if self._hold and not lifecycle.heartbeat(self._database, self._hold):
                    self._taken_over = True
                self.outage = ""

    def write(self, entries: Sequence[Entry]) -> None:
        if not self.outage:
            try:
                self._catch_up().write(entries)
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

    def _catch_up(self) -> RunWriter:
        """Writes what waits in the file. An earlier coordinator of the run may have left it."""
        self._hold = self._hold or lifecycle.begin(self._database, self._header)
        if self._taken_over:
            raise IncompleteError(f"another coordinator has taken over run {self._hold.run_id}, so this one stops.")
        self._writer = self._writer or RunWriter(self._database, self._hold.run_id)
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
        """Does `work` when all is in the database, again and again if that goes away in the middle."""
        deadline = time.monotonic() + _PATIENCE
        while True:
            try:
                self._catch_up()
                assert self._hold is not None
                return work(self._hold)
            except DatabaseUnavailable as error:
                self.outage = str(error)
            waiting()
            if self._stop.wait(_SECONDS_BETWEEN_TRIES) or time.monotonic() > deadline:
                rest = f" `farm run --resume {self._hold.run_id}` in this folder stores the rest." if self._hold else ""
                raise IncompleteError(f"{self.outage}{rest}")

"""Shows a run's progress: live bars on a terminal, and a plain line now and then elsewhere."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from farm.run.recorder import ColumnProgress

from .terminal import counts_text, plain

_SECONDS_BETWEEN_FRAMES = 0.2
_SECONDS_BETWEEN_LINES = 5.0


class ProgressDisplay:
    def __init__(self, out: Console) -> None:
        self._out = out
        self._live = (
            Live("Starting workers...", console=out, transient=True, auto_refresh=False) if out.is_terminal else None
        )
        self._start = time.monotonic()
        self._shown = 0.0
        self._troubles: Sequence[str] = ()

    def __enter__(self) -> ProgressDisplay:
        if self._live:
            self._live.start(refresh=True)
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def __call__(self, tallies: Mapping[str, ColumnProgress], listing: bool, troubles: Sequence[str]) -> None:
        for trouble in troubles:
            if trouble not in self._troubles:
                self._out.print(plain(trouble, "yellow"))
        self._troubles = troubles
        now = time.monotonic()
        pause = _SECONDS_BETWEEN_FRAMES if self._live else _SECONDS_BETWEEN_LINES
        if now - self._shown < pause or not any(tally.planned for tally in tallies.values()):
            return
        self._shown = now
        grid = Table.grid(padding=(0, 2))
        for column, tally in tallies.items():
            done = f"{tally.statuses.total():,}/{tally.planned:,}{'+' if listing else ''}"
            counts = counts_text(tally.statuses)
            if self._live:
                grid.add_row(column, ProgressBar(tally.planned or 1, tally.statuses.total(), width=20), done, counts)
            else:
                self._out.print(f"[{now - self._start:4.0f} s] {column}: {done}  {counts}".rstrip())
        if self._live:
            self._live.update(grid, refresh=True)

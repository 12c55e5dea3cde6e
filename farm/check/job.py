"""A check, from its order to its comparison."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from farm.analysis.diff import Diff
from farm.model.config import Config
from farm.run.coordinator import Progress, coordinate
from farm.run.fleet import Fleet
from farm.run.options import RunOptions, prestart_workers, start_workers
from farm.run.request import Priority, RunRequest, project_root
from farm.store import runs
from farm.store.database import Database
from farm.system import git

from .base import Baseline, inherit_options
from .focus import ChangeFocus
from .rerun import rerun_failures


@dataclass(frozen=True)
class CheckLimits:
    """How a check may do less than its whole selection."""

    only_changed: bool = False
    #: By `time.monotonic`.
    deadline: float = math.inf
    #: Files that the check itself writes, which are no part of the change.
    outputs: Collection[Path] = ()


def check(
    order: RunOptions,
    base: Baseline,
    thrift: CheckLimits,
    settings: Config,
    database: Database,
    stop: threading.Event,
    progress: Progress,
) -> Diff:
    order = inherit_options(order, base.runs, settings)
    with (
        prestart_workers(order, settings) as begun,
        start_workers(order, settings, Priority.CHECK, stop, begun) as staff,
    ):
        return check_on(*staff, base, thrift, settings, database, progress)


def check_on(
    request: RunRequest,
    fleet: Fleet,
    base: Baseline,
    thrift: CheckLimits,
    settings: Config,
    database: Database,
    progress: Progress,
) -> Diff:
    # SQLite keeps two more files beside its own.
    outputs = {Path(f"{path}{suffix}") for path in thrift.outputs for suffix in ("", "-wal", "-shm")}
    changed = _changed(base, outputs)
    history = runs.failure_rates(database) if thrift.deadline < math.inf else {}
    focus = ChangeFocus(changed, thrift.only_changed, settings, request, history, thrift.deadline, _ignored(changed))
    request = replace(request, focus=focus, origin={**request.origin, "check": True})
    outcome = coordinate(request, fleet, database, progress)
    found = rerun_failures(database, base, outcome, request, settings, fleet, changed, outputs)
    return replace(found, warnings=[*found.warnings, *focus.notes])


def _changed(base: Baseline, outputs: Collection[Path]) -> list[Path] | None:
    if not base.commit or (files := git.changed_files(project_root(), base.commit)) is None:
        return None
    return [path for path in files if path not in outputs]


def _ignored(changed: Collection[Path] | None) -> Callable[[str], bool]:
    """Tells whether a file is in the repository's folder, and unknown to git."""
    root = project_root()
    known = cache(lambda: {*(git.tracked(root) or ()), *(changed or ())})
    return cache(lambda file: (path := Path(file)).is_relative_to(root) and path not in known() and path.exists())

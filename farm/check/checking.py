"""A check, from its order to its comparison."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from farm import git
from farm.config import Config
from farm.diff import Diff
from farm.run.coordinator import Progress, coordinate
from farm.run.order import Order, head_starts, staffed
from farm.run.request import Priority, project_root
from farm.store import runs
from farm.store.database import Database

from .base import Base, inheriting
from .focus import ChangeFocus
from .inquiry import inquire


@dataclass(frozen=True)
class Thrift:
    """How a check may do less than its whole selection."""

    only_changed: bool = False
    #: By `time.monotonic`.
    deadline: float = math.inf
    #: Files that the check itself writes, which are no part of the change.
    outputs: Collection[Path] = ()


def check(
    order: Order,
    base: Base,
    thrift: Thrift,
    settings: Config,
    database: Database,
    stop: threading.Event,
    progress: Progress,
) -> Diff:
    order = inheriting(order, base.run, settings)
    with contextlib.ExitStack() as stack:
        begun, request = stack.enter_context(head_starts(order, settings)), order.request(settings)
        history = runs.failure_rates(database) if thrift.deadline < math.inf else {}
        focus = ChangeFocus(_changed(base, thrift), thrift.only_changed, settings, request, history, thrift.deadline)
        request, fleet = stack.enter_context(staffed(order, settings, Priority.CHECK, stop, begun))
        request = replace(request, focus=focus, origin={**request.origin, "check": True})
        found = inquire(database, base, coordinate(request, fleet, database, progress), request, settings, fleet)
    return replace(found, warnings=[*found.warnings, *focus.notes])


def _changed(base: Base, thrift: Thrift) -> list[Path] | None:
    if not base.commit or (files := git.changed_files(project_root(), base.commit)) is None:
        return None
    # SQLite keeps two more files beside its own.
    own = {f"{path}{suffix}" for path in thrift.outputs for suffix in ("", "-wal", "-shm")}
    return [path for path in files if str(path) not in own]

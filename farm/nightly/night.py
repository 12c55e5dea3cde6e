"""One run of a schedule: update the checkout, run, compare with the run before, and tell."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading
from dataclasses import replace
from pathlib import Path

from farm import cache, config
from farm.check.base import Base
from farm.check.inquiry import inquire
from farm.config import Config, Schedule
from farm.errors import Incomplete, UsageError, unknown
from farm.exit_code import ExitCode
from farm.report.progress import ProgressDisplay
from farm.report.review import Review, review
from farm.report.review.text import print_review
from farm.report.terminal import console, plain
from farm.run.coordinator import coordinate
from farm.run.order import Order, staffed
from farm.run.request import Priority
from farm.store import runs, schema
from farm.store.database import Database, state_folder

from . import webhook


def named(settings: Config, name: str) -> Schedule:
    if name not in settings.schedules:
        raise unknown("schedule", name, settings.schedules, str(settings.path))
    return settings.schedules[name]


def run(name: str, settings: Config, db: str | None, address: str | None, stop: threading.Event) -> ExitCode:
    schedule = named(settings, name)
    url = webhook.url_of(schedule)
    assert settings.path is not None
    try:
        # Also against another `farm schedule` in this folder, whose update would change the files under this run.
        with cache.locked(state_folder() / "schedule.lock"):
            if schedule.update:
                _update(schedule.update, settings.path.parent, stop)
            with contextlib.closing(Database(db, create=True)) as database:
                report = _run(name, config.load(settings.path), database, address, stop)
                message = webhook.about(name, report, database)
    except (UsageError, Incomplete) as error:
        _tell(url, webhook.about_failure(name, str(error)))
        raise
    print_review(console(), report)
    _tell(url, message)
    return report.exit_code()


def _tell(url: str | None, message: dict[str, object] | None) -> None:
    if url and message and (trouble := webhook.post(url, message)):
        console(stderr=True).print(plain(f"The webhook was not told: {trouble}.", "yellow"))


def _update(command: str, folder: Path, stop: threading.Event) -> None:
    with subprocess.Popen(command, shell=True, cwd=folder, stdin=subprocess.DEVNULL, start_new_session=True) as process:
        while process.poll() is None:
            if stop.wait(0.1):
                os.killpg(process.pid, signal.SIGTERM)
    if process.returncode:
        raise Incomplete(f"the update ended with exit code {process.returncode}, so the old checkout was not run.")


def _run(name: str, settings: Config, database: Database, address: str | None, stop: threading.Event) -> Review:
    schedule = named(settings, name)
    order = Order(schedule.suites, schedule.backends, [schedule.query], schedule.depth, schedule.seed, name)
    order = replace(order, address=address)
    order.request(settings)
    before = (schema.runs.c.name == name) & (schema.runs.c.state == "complete") & ~schema.runs.c.pruned
    base = Base(next(iter(runs.where(database, before, 1)), None))
    with (
        ProgressDisplay(console(stderr=True)) as progress,
        staffed(order, settings, Priority.SCHEDULED, stop) as (request, fleet),
    ):
        request = replace(request, origin={**request.origin, "schedule": name})
        compared = inquire(database, base, coordinate(request, fleet, database, progress), request, settings, fleet)
    return review(database, compared)

"""Runs a schedule once: updates the checkout, runs, compares with the previous run, bisects and notifies."""

import contextlib
import fcntl
import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from farm.analysis.findings import dated_findings
from farm.bisect.job import Bisector
from farm.bisect.target import find_ends, target_of
from farm.check.base import Baseline
from farm.check.rerun import Rerun
from farm.cluster.fleet import Fleet
from farm.model import DEPTHS, config, durations
from farm.model.config import Config, Schedule
from farm.model.errors import IncompleteError, UsageError, match_name, unknown_name_error
from farm.model.exit_code import ExitCode
from farm.model.finding import DatedFinding
from farm.model.history import Bisection, Line
from farm.model.protocol import WorkerLost
from farm.model.run import Priority, Run
from farm.model.selection import Selection
from farm.report.progress import ProgressDisplay
from farm.report.review import Review, build_review
from farm.report.review.text import print_review
from farm.report.terminal import console, plain, say
from farm.run.coordinator import coordinate
from farm.run.exploration import Exploration
from farm.run.options import RunOptions, start_workers
from farm.run.request import RunRequest
from farm.store import lifecycle, lines, runs
from farm.store.database import Database, DatabaseError
from farm.store.lifecycle import RunHeader
from farm.system import cache, git
from farm.system.state import state_folder

from . import webhook
from .outbox import Outbox

_LAST_GOOD = "FARM_LAST_GOOD_SCHEDULES"


def remember_updates(schedules: Mapping[str, Schedule]) -> None:
    """Passes the schedules to child processes, which use them if an update breaks farm.toml."""
    os.environ[_LAST_GOOD] = json.dumps({name: x.model_dump(exclude_unset=True) for name, x in schedules.items()})


def settings_or_last_good(path: Path | None) -> Config:
    """Loads farm.toml. If an update has broken it, uses the last good schedules, so the next update can fix it."""
    remembered = os.environ.pop(_LAST_GOOD, None)
    try:
        return config.load(path)
    except UsageError:
        if remembered is None:
            raise
        return Config(path=path, schedules={name: Schedule(**x) for name, x in json.loads(remembered).items()})


def schedule_named(settings: Config, name: str) -> Schedule:
    if name not in settings.schedules:
        raise unknown_name_error("schedule", name, settings.schedules, str(settings.path))
    return settings.schedules[name]


def run_each(
    names: Sequence[str], settings: Config, db: str | None, address: str | None, stop: threading.Event
) -> ExitCode:
    """Runs the schedules in turn. If one cannot run, the others still do."""
    codes = []
    for name in names:
        try:
            codes.append(_run_and_notify(name, settings, db, address, stop))
        except (UsageError, IncompleteError) as error:
            console(stderr=True).print(plain(f"error: {name}: {error}"), soft_wrap=True)
            codes.append(ExitCode.BAD_INPUT if isinstance(error, UsageError) else ExitCode.INCOMPLETE)
        if stop.is_set():
            break
    return max(codes)


def resend(schedules: Mapping[str, Schedule]) -> None:
    """Sends what the webhooks did not take earlier. A schedule that is running will do that itself."""
    with contextlib.suppress(BlockingIOError), _lock(fcntl.LOCK_EX | fcntl.LOCK_NB):
        for name, schedule in schedules.items():
            _deliver(Outbox(name, webhook.url_of(schedule)))


def _lock(how: int = fcntl.LOCK_EX) -> AbstractContextManager[None]:
    """Keeps another `farm schedule` in this folder from updating the files during a run, or sending a message twice."""
    return cache.locked(state_folder() / "schedule.lock", how)


def _run_and_notify(
    name: str, settings: Config, db: str | None, address: str | None, stop: threading.Event
) -> ExitCode:
    schedule = schedule_named(settings, name)
    url = webhook.url_of(schedule)
    assert settings.path is not None
    with _lock():
        outbox, started = Outbox(name, url), datetime.now(UTC)
        try:
            if schedule.update:
                _update(schedule.update, settings.path.parent, stop)
            with contextlib.closing(Database(db, create=True)) as database:
                review = _run(name, config.load(settings.path), database, address, stop, outbox)
            print_review(console(), review)
        except Exception as error:
            is_explained = isinstance(error, (UsageError, IncompleteError, WorkerLost))
            cause = str(error) if is_explained else repr(error)
            why = "it was stopped before any case ran." if stop.is_set() else cause
            run_id = _store_failure(name, schedule, db, started, why, stop.is_set())
            if not outbox.has_draft:
                outbox.put(webhook.failure_message(name, why, run_id))
            raise
        finally:
            _deliver(outbox)
    return review.exit_code()


def _store_failure(
    name: str, schedule: Schedule, db: str | None, started: datetime, why: str, stopped: bool
) -> int | None:
    """Makes sure that the night leaves a run, or the dashboard would go on showing the night before. Returns its id."""
    with contextlib.suppress(DatabaseError), contextlib.closing(Database(db, create=True)) as database:
        for entry in lines.members(database, Line(name))[:1]:
            if started <= entry.stamp.started <= datetime.now(UTC):
                return entry.id
        depth = match_name("depth", schedule.depth, DEPTHS)
        selection = Selection(
            schedule.suites, backends=schedule.backends, query=schedule.query, depth=depth, schedule=name
        )
        header = RunHeader(selection, name, schedule.seed, git.current_state(), started)
        return lifecycle.record_failed_start(database, header, f"It did not run: {why}", stopped)
    return None


def _deliver(outbox: Outbox) -> None:
    if problem := outbox.deliver():
        console(stderr=True).print(plain(f"The webhook was not told: {problem}. It will be tried again.", "yellow"))


def _update(command: str, folder: Path, stop: threading.Event) -> None:
    with subprocess.Popen(command, shell=True, cwd=folder, stdin=subprocess.DEVNULL, start_new_session=True) as process:
        while process.poll() is None:
            if stop.wait(0.1):
                os.killpg(process.pid, signal.SIGTERM)
    if process.returncode:
        raise IncompleteError(f"the update ended with exit code {process.returncode}, so the old checkout was not run.")


def _run(
    name: str, settings: Config, database: Database, address: str | None, stop: threading.Event, outbox: Outbox
) -> Review:
    schedule = schedule_named(settings, name)
    options = RunOptions(schedule.suites, schedule.backends, [schedule.query], schedule.depth, schedule.seed, name)
    options = replace(options, address=address, exploration=Exploration.parse(schedule.explore, None))
    options.request(settings)
    with start_workers(options, settings, Priority.SCHEDULED, stop) as (request, fleet):
        request = replace(request, origin=replace(request.origin, schedule=name))
        return run_on(request, fleet, settings, database, outbox)


def run_on(request: RunRequest, fleet: Fleet, settings: Config, database: Database, outbox: Outbox) -> Review:
    """Runs a schedule's request, compares it with its history, and bisects what is new."""
    name = str(request.origin.schedule)
    with ProgressDisplay(console(stderr=True)) as progress:
        finished = coordinate(request, fleet, database, progress)
    earlier = lines.history(database, runs.find(database, str(finished.run_id)))
    base = runs.by_ids(database, [entry.id for entry in earlier if not entry.pruned][:1])
    compared = Rerun(database, Baseline(next(iter(base), None)), finished, request, settings, fleet).diff()

    def report() -> Review:
        review = build_review(database, compared, dated=dated_findings(database, compared.head))
        outbox.put(webhook.run_message(name, review))
        return review

    # The message is stored first, so that a kill during the long search does not lose it.
    review, budget = report(), settings.schedules[name].bisect
    if not budget:
        return review
    deadline = time.monotonic() + durations.parse_seconds(budget, "bisect", "s")
    new = {x.id: x for item in webhook.news(review) if (x := item.new_finding) and x.is_bisectable}
    for finding in new.values():
        found = _bisect(database, compared.head, finding, settings, fleet, deadline)
        lifecycle.record_bisection(database, compared.head.id, finding.id, found)
    return report()


def _bisect(
    database: Database, run: Run, finding: DatedFinding, settings: Config, fleet: Fleet, deadline: float
) -> Bisection:
    try:
        target = target_of(database, run, finding)
        return Bisector(target, *find_ends(target, None, None), settings, fleet, say).run(deadline)
    except (UsageError, IncompleteError) as error:
        return Bisection(problem=str(error).rstrip("."))

"""Reopens a stored run, to finish it (--resume) or to add backends to it (--into)."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from farm.model import Worker, backend_of
from farm.model.config import Config
from farm.model.errors import UsageError
from farm.model.run import Run
from farm.store import lifecycle, runs
from farm.store.database import Database
from farm.store.lifecycle import RunHeader
from farm.system import git
from farm.system.interrupt import Interrupted

from .journal import SECONDS_BETWEEN_BEATS, Journal
from .options import RunOptions
from .request import RunRequest, local_path

# One heartbeat may be late. After this many, the coordinator is taken to be dead.
_MISSED_HEARTBEATS = 3


@dataclass(frozen=True)
class ReopenedRun:
    run: Run
    journal: Journal
    #: The run's columns of the requested backends, each with one of its earlier workers.
    workers: Mapping[str, Worker | None]
    #: The run's notes about its other columns.
    notes: list[str]


def config_of(run: Run) -> Path | None:
    stored = run.selection.config
    return path if stored and (path := Path(local_path(stored, run))).exists() else None


def resume_options(database: Database, run: Run, given: RunOptions, settings: Config) -> RunOptions:
    """The options that run the cases which `run` still lacks, on the cluster that it used."""
    # If every backend has finished, the run only needs to be closed.
    unfinished = given.backends or _unfinished(database, run) or run.selection.backends
    stored = [Path(local_path(path, run)) for path in run.selection.expectations]
    address = given.address or run.selection.address
    options = replace(given, backends=unfinished, expectations=given.expectations or stored, address=address)
    return _continuation_options(run, options, settings)


def append_options(database: Database, run: Run, given: RunOptions, settings: Config) -> RunOptions:
    """The options that add the backends which `run` lacks, or did not finish."""
    done = {backend_of(column) for column in run.backends} - set(_unfinished(database, run))
    names = [backend.spec.name for backend in settings.select(given.backends)]
    if (again := [name for name in names if name in done]) and (given.backends or again == names):
        raise UsageError(
            f"run {run.id} has all of its results for {', '.join(again)}. Name another backend with -b, "
            "or give this host's one a name of its own in farm.toml."
        )
    return _continuation_options(run, replace(given, backends=[name for name in names if name not in done]), settings)


def _unfinished(database: Database, run: Run) -> list[str]:
    """The backends that still lack results."""
    unfinished = {backend_of(column) for column in lifecycle.unfinished_columns(database, run)}
    begun = {backend_of(column) for column in run.backends}
    asked = run.selection.backends if run.finished is None else ()
    return [name for name in dict.fromkeys([*asked, *sorted(unfinished)]) if name in unfinished or name not in begun]


def _continuation_options(run: Run, given: RunOptions, settings: Config) -> RunOptions:
    _require_same_code(run)
    options = given.like(run)
    request, stored = options.request(settings), run.selection
    begun = {*(backend_of(column) for column in run.backends), *(x.spec.name for x in request.backends)}
    if run.finished is None and (skipped := [name for name in stored.backends if name not in begun]):
        raise UsageError(f"run {run.id} has not begun on {', '.join(skipped)}. Finish it with --resume and no -b.")
    suites = stored.suite_paths
    for what, then, now in (
        ("seed", run.seed, request.seed),
        ("depth", stored.depth, request.depth),
        ("query", stored.query, request.query.text),
        ("suites", ", ".join(sorted(suites)), ", ".join(sorted(suite.name for suite in request.suites))),
        ("name", run.name, request.name or run.name),
    ):
        if then != now:
            raise UsageError(f"run {run.id} has the {what} {then!r}, not {now!r}. Leave it out, and the run's is used.")
    return options


def _require_same_code(run: Run) -> None:
    for closed, why in (
        (run.pruned, "was pruned"),
        (run.selection.check, "is a check"),
        (run.finished and not run.backends, "ended before any case ran"),
        (run.selection.imported, "came from a JUnit report"),
    ):
        if closed:
            raise UsageError(f"run {run.id} {why}, so nothing can be added to it. Start another.")
    now = git.current_state()
    if run.commit != now.commit:
        then, here = (f"at commit {x.commit[:10]}" if x.commit else "outside any git repository" for x in (run, now))
        raise UsageError(f"run {run.id} was made {then}, and this folder is {here}. One run is of one commit.")
    if now.dirty and not run.dirty:
        raise UsageError(f"this checkout has changes that run {run.id} did not have. Stash them first.")


def reopen(database: Database, run: Run, request: RunRequest, stop: threading.Event) -> ReopenedRun:
    """Takes the run's lease. If it is marked as running, first waits to see whether its heartbeat has stopped."""
    silent = (datetime.now(UTC) - run.heartbeat).total_seconds()
    if run.state == "running" and stop.wait(_MISSED_HEARTBEATS * SECONDS_BETWEEN_BEATS - max(silent, 0)):
        raise Interrupted
    if not (lease := lifecycle.take_over(database, run)):
        raise UsageError(f"run {run.id} is still running. Wait for it to end, or stop it.")
    journal = Journal(
        database,
        RunHeader(run.selection, checkout=git.GitState(run.commit, run.branch, run.dirty), key=run.key),
        lease,
        stop,
    )
    # First store the results that an earlier coordinator left on disk.
    journal.once_written(lambda lease: None)
    run = runs.find(database, str(run.id))
    backends = [backend.spec.name for backend in request.backends]
    own = [name for name in run.backends if backend_of(name) in backends]
    had = {worker.backend: worker for worker in runs.workers_of(database, run) if not worker.problem}
    lifecycle.replan(
        database, [run.backends[name] for name in lifecycle.unfinished_columns(database, run) if name in own]
    )
    notes = [note for note in run.notes if backend_of(note.split()[0]) not in backends]
    return ReopenedRun(run, journal, {name: had.get(name) for name in own}, notes)

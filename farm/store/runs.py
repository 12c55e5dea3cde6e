"""Reads runs: which there are, what they ran on, and their totals."""

from collections import Counter
from collections.abc import Collection
from datetime import UTC, datetime, timedelta

from sqlalchemy import ColumnElement, case, func, select

from farm.model import FAILURES, JUDGED, STATUSES, Group, Status, Worker
from farm.model.errors import UsageError, unknown_name_error
from farm.model.run import Omission, Run
from farm.system import git

from .database import Database
from .schema import backends, results, runs, sums, tallies, workers

#: A running run with no heartbeat for this long is `abandoned`.
SILENCE = timedelta(seconds=60)
# Enough history to smooth out noise, and little enough to follow the code.
_RUNS_TIMED, _COLUMNS_OF_HISTORY = 5, 20
# A longer number may not fit the column.
_LONGEST_ID = 9
#: Of the runs that share a name, a branch or a commit, this many of the newest are considered.
MOST_CANDIDATES = 200


def where(database: Database, condition: ColumnElement[bool], limit: int) -> list[Run]:
    """The runs that meet the condition, newest first."""
    fields = (column for column in runs.c if column is not runs.c.coordinator)
    newest = select(*fields).where(condition).order_by(runs.c.id.desc()).limit(limit)
    columns = select(backends.c.run_id, backends.c.name, backends.c.id).order_by(backends.c.id)
    with database.reading() as connection:
        found = {row["id"]: {**row, "backends": {}} for row in connection.execute(newest).mappings()}
        theirs = connection.execute(columns.where(backends.c.run_id.in_(select(newest.subquery().c.id)))).all()
    for run_id, name, column in theirs:
        if run_id in found:
            found[run_id]["backends"][name] = column
    for row in found.values():
        row["left_out"] = [Omission(**each) for each in row["left_out"]]
        if row["state"] == "running" and datetime.now(UTC) - row["heartbeat"] > SILENCE:
            row["state"] = "abandoned"
    return [Run(**row) for row in found.values()]


def recent(database: Database, limit: int) -> list[Run]:
    return where(database, runs.c.id > 0, limit)


def by_ids(database: Database, ids: Collection[int]) -> list[Run]:
    return where(database, runs.c.id.in_(ids), len(ids)) if ids else []


def find(database: Database, reference: str) -> Run:
    """The run that this means: `latest`, an id, a name, a branch or a git ref, in that order."""
    return candidates(database, reference, 1)[0]


def candidates(database: Database, reference: str, most: int) -> list[Run]:
    """The runs that a reference may mean, the likeliest first. That is the newest, except for a commit."""
    if reference.lower() == "latest" and (found := recent(database, 1)):
        return found
    conditions = [runs.c.name == reference, runs.c.branch == reference]
    if reference.isascii() and reference.isdigit() and len(reference) <= _LONGEST_ID:
        conditions.insert(0, runs.c.id == int(reference))
    for condition in conditions:
        if found := where(database, condition, most):
            return found
    commit = git.commit_of(reference) or reference.lower()
    is_hash = len(commit) >= git.SHORTEST_HASH and commit.isascii() and commit.isalnum()
    if is_hash and (found := where(database, runs.c.commit.startswith(commit), MOST_CANDIDATES)):
        # A run with uncommitted changes is not really of this commit.
        return sorted(
            found, key=lambda x: (x.dirty, x.selection.check, x.state != "complete", not x.selection.schedule)
        )
    if not (known := database.rows(select(runs.c.name, runs.c.branch).distinct())):
        raise UsageError(f"there are no runs in {database}. Make one with `farm run`.")
    raise UsageError(
        f"{unknown_name_error('run', reference, (x for row in known for x in row if x))} `farm runs` lists them."
    )


def workers_of(database: Database, run: Run) -> list[Worker]:
    fields = [workers.c[name] for name in ("host", "device", "driver", "build", "versions", "problem")]
    query = select(backends.c.name, *fields).join_from(workers, backends).where(backends.c.run_id == run.id)
    return [Worker(*row) for row in database.rows(query.order_by(workers.c.id))]


def devices_of(database: Database, run: Run, column: str) -> list[tuple[str, int]]:
    """The host and the device's number of each worker that ran the column."""
    found = select(workers.c.host, workers.c.number).where(workers.c.backend_id == run.backends.get(column, 0))
    return [(host, number) for host, number in database.rows(found.where(workers.c.problem == ""))]


def totals(database: Database, run: Run) -> dict[str, Counter[Status]]:
    """How many results of each status each backend has."""
    table, count = (results, func.count()) if run.finished is None else (tallies, func.sum(tallies.c["count"]))
    query = select(table.c.status, count).group_by(table.c.status)
    return {
        name: Counter(dict(database.rows(query.where(table.c.backend_id == x)))) for name, x in run.backends.items()
    }


def why_partial(database: Database, run: Run) -> str:
    """Why a run cannot show that nothing is broken, or an empty string."""
    table = sums if run.finished else results
    judged = select(table.c.status).where(table.c.backend_id.in_(run.backends.values()), table.c.status.in_(JUDGED))
    if not database.rows(judged.limit(1)):
        return f"run {run.id} {'judged no case' if run.finished else 'has judged no case yet'}"
    return "" if run.state == "complete" else f"run {run.id} is {run.state}"


def ops_of(database: Database, run: Run, statuses: Collection[Status] = STATUSES) -> set[tuple[str, str]]:
    """The suite and the name of each operator that has a result with one of these statuses, by the run's tallies."""
    named = select(tallies.c.suite, tallies.c.op).where(tallies.c.backend_id.in_(run.backends.values())).distinct()
    return {(suite, op) for suite, op in database.rows(named.where(tallies.c.status.in_(statuses)))}


def recorded_seconds(database: Database, backend: str) -> dict[Group, float]:
    """The mean duration of a case of each group, over this backend's last few runs."""
    last_few = select(backends.c.id).where(backends.c.name == backend).order_by(backends.c.id.desc()).limit(_RUNS_TIMED)
    group = (tallies.c.suite, tallies.c.op, tallies.c.dtype)
    query = (
        select(*group, func.sum(tallies.c.seconds) / func.sum(tallies.c["count"]))
        .where(tallies.c.backend_id.in_(last_few), tallies.c.status != "missing")
        .group_by(*group)
    )
    return {Group(suite, op, dtype): float(seconds) for suite, op, dtype, seconds in database.rows(query)}


def failure_rates(database: Database) -> dict[Group, float]:
    """For each group of the last few runs: the share of its columns on which it had a failure."""
    last_few = select(backends.c.id).order_by(backends.c.id.desc()).limit(_COLUMNS_OF_HISTORY)
    group = (tallies.c.suite, tallies.c.op, tallies.c.dtype)
    failing = case((tallies.c.status.in_(FAILURES), tallies.c.backend_id))
    counts = (func.count(failing.distinct()), func.count(tallies.c.backend_id.distinct()))
    query = select(*group, *counts).where(tallies.c.backend_id.in_(last_few)).group_by(*group)
    return {Group(suite, op, dtype): bad / seen for suite, op, dtype, bad, seen in database.rows(query)}

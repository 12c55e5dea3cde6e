"""Begins, reopens and ends a stored run. One coordinator at a time has its lease and writes its heartbeat."""

import uuid
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Connection, case, cast, delete, func, insert, select, update

import farm
from farm.model import STATUSES
from farm.model.history import Bisection
from farm.model.run import Omission, Run
from farm.model.selection import Selection
from farm.system.git import GitState

from . import bulk
from .database import Database
from .schema import backends, cases, excuses, expectations, failures, findings, results, runs, shards, tallies, texts
from .writer import content_id, shard_cases

_NEVER_RAN = "the run ended before this case could run"
_MODULI = (2_147_483_647, 2_147_483_629)


def _new_key() -> str:
    return uuid.uuid4().hex


@dataclass(frozen=True)
class RunHeader:
    """What is known of a run when it begins."""

    selection: Selection
    name: str | None = None
    seed: int = 0
    checkout: GitState = field(default_factory=GitState)
    started: datetime = field(default_factory=lambda: datetime.now(UTC))
    #: The same in every database to which the run is copied.
    key: str = field(default_factory=_new_key)
    farm_version: str = farm.__version__


@dataclass(frozen=True)
class RunLease:
    """A coordinator's right to write a run. It ends when another coordinator takes the run over."""

    run_id: int
    token: str = field(default_factory=_new_key)

    @property
    def where(self) -> ColumnElement[bool]:
        return (runs.c.id == self.run_id) & (runs.c.coordinator == self.token)


def begin(database: Database, header: RunHeader) -> RunLease:
    fields = {name: value for name, value in vars(header).items() if name in runs.c} | vars(header.checkout)
    fresh = {"state": "running", "notes": [], "left_out": [], "pruned": False, "heartbeat": datetime.now(UTC)}
    with database.writing() as connection:
        connection.execute(database.insert_new(runs), {**fields, **fresh, "coordinator": _new_key()})
        begun = connection.execute(select(runs.c.id, runs.c.coordinator).where(runs.c.key == header.key)).one()
    return RunLease(*begun)


def take_over(database: Database, run: Run) -> RunLease | None:
    """Reopens a run. Returns None if its coordinator has written a heartbeat since `run` was read."""
    lease = RunLease(run.id)
    unchanged = update(runs).where(runs.c.id == run.id, runs.c.heartbeat == run.heartbeat)
    reopened = unchanged.values(coordinator=lease.token, heartbeat=datetime.now(UTC), state="running", finished=None)
    return lease if database.change(reopened) else None


def unfinished_columns(database: Database, run: Run) -> list[str]:
    lacking = select(tallies.c.backend_id).where(tallies.c.backend_id == backends.c.id, tallies.c.status == "missing")
    # A coordinator may have died after listing all cases and before counting the results.
    counted = select(tallies.c.backend_id).where(tallies.c.backend_id == backends.c.id)
    found = select(backends.c.name).where(
        backends.c.run_id == run.id, ~backends.c.listed | lacking.exists() | ~counted.exists()
    )
    return [name for (name,) in database.rows(found.order_by(backends.c.id))]


def replan(database: Database, columns: Collection[int]) -> None:
    """Deletes these columns' unfinished shards and `missing` results, before they are planned again."""
    with database.writing() as connection:
        connection.execute(delete(shards).where(shards.c.backend_id.in_(columns)))
        connection.execute(delete(results).where(results.c.backend_id.in_(columns), results.c.status == "missing"))
        connection.execute(update(backends).where(backends.c.id.in_(columns)).values(listed=False))


def heartbeat(database: Database, lease: RunLease) -> bool:
    """Writes a heartbeat, and returns whether the lease is still valid."""
    return database.change(update(runs).where(lease.where).values(heartbeat=datetime.now(UTC)))


def mark_dirty(database: Database, run_id: int) -> None:
    database.change(update(runs).where(runs.c.id == run_id).values(dirty=True))


def annotate(database: Database, run_id: int, **fields: Any) -> None:
    """Sets fields of the run's stored selection."""
    _edit_selection(database, run_id, lambda selection: replace(selection, **fields))


def record_bisection(database: Database, run_id: int, finding: str, found: Bisection) -> None:
    """Stores it with the run in which the finding began. A culprit that is already known is not forgotten."""

    def edit(selection: Selection) -> Selection:
        earlier = selection.bisections.get(finding)
        kept = earlier if earlier and earlier.culprit and not found.culprit else found
        return replace(selection, bisections={**selection.bisections, finding: kept})

    _edit_selection(database, run_id, edit)


def _edit_selection(database: Database, run_id: int, edit: Callable[[Selection], Selection]) -> None:
    with database.writing() as connection:
        selection = connection.execute(
            select(runs.c.selection).where(runs.c.id == run_id).with_for_update()
        ).scalar_one()
        connection.execute(update(runs).where(runs.c.id == run_id).values(selection=edit(selection)))


def record_failed_start(database: Database, header: RunHeader, why: str, stopped: bool) -> int:
    """Stores a run that ended before it had a case, so that the gap in its line shows. Returns its id."""
    lease = begin(database, header)
    state = "interrupted" if stopped else "incomplete"
    database.change(update(runs).where(lease.where).values(state=state, finished=datetime.now(UTC), notes=[why]))
    return lease.run_id


def mark_missing(database: Database, run: Run, own: Collection[str]) -> None:
    """Gives each planned case without a result the status `missing`, and counts the results.

    It also deletes the run's findings and the excuses of its `own` columns, which the caller computes again.
    """
    columns = list(run.backends.values())
    with database.counting() as connection:
        connection.execute(database.insert_new(texts), {"id": content_id(_NEVER_RAN), "text": _NEVER_RAN})
        for shard in connection.execute(select(shards).where(shards.c.backend_id.in_(columns))).all():
            rest = (STATUSES.index("missing"), 0, content_id(_NEVER_RAN))
            rows = [(shard.backend_id, number, *rest) for number in shard_cases(shard.case_ids)]
            bulk.insert_new(connection, results, ("backend_id", "case_id", "status", "duration", "message_id"), rows)
        for table in (shards, failures, tallies):
            connection.execute(delete(table).where(table.c.backend_id.in_(columns)))
        connection.execute(delete(findings).where(findings.c.run_id == run.id))
        connection.execute(delete(excuses).where(excuses.c.backend_id.in_([run.backends[name] for name in own])))
        in_use = select(excuses.c.expectation_id).where(excuses.c.backend_id.in_(columns))
        connection.execute(
            delete(expectations).where(expectations.c.run_id == run.id, expectations.c.id.not_in(in_use))
        )
        if not database.is_sqlite:
            # PostgreSQL's query planner has no statistics for this run's rows yet.
            connection.exec_driver_sql("ANALYZE (SKIP_LOCKED) results (backend_id, case_id, status), cases (id, op)")
        _tally(connection, columns)


def _tally(connection: Connection, columns: Sequence[int]) -> None:
    key = (results.c.backend_id, cases.c.suite, cases.c.op, cases.c.dtype, results.c.status)
    reason = func.coalesce(cast(results.c.reason, BigInteger), -1)
    percent = case((results.c.error < 1, cast(results.c.error * 100, BigInteger)), else_=100)
    counted = (
        select(*key, func.count(), func.sum(results.c.duration), _checksum(reason), _checksum(percent))
        .join_from(results, cases, results.c.case_id == cases.c.id)
        .where(results.c.backend_id.in_(columns))
        .group_by(*key)
    )
    connection.execute(insert(tallies).from_select(list(tallies.c), counted))


def _checksum(fact: ColumnElement[Any]) -> ColumnElement[Any]:
    """A checksum of the cases, each with one value. Two moduli make accidental equal sums unlikely."""
    mixed = (cast(results.c.case_id, BigInteger) * 1_103_515_245 + fact * 7_919_993) % _MODULI[0]
    return func.sum(mixed * mixed % _MODULI[1])


def end(
    database: Database,
    lease: RunLease,
    notes: Sequence[str] = (),
    left_out: Sequence[Omission] = (),
    stopped: bool = False,
    finished: datetime | None = None,
) -> None:
    """Ends a summarized run. It is complete if all of its cases were listed and all of them ran."""
    ours = select(backends.c.id).where(backends.c.run_id == lease.run_id)
    with database.writing() as connection:
        gaps = connection.scalar(ours.where(~backends.c.listed).limit(1)) or connection.scalar(
            select(tallies.c.backend_id).where(tallies.c.backend_id.in_(ours), tallies.c.status == "missing").limit(1)
        )
        state = "interrupted" if stopped else "incomplete" if gaps else "complete"
        described: dict[str, object] = {"notes": list(notes), "left_out": list(map(vars, left_out))}
        described |= {"finished": finished or datetime.now(UTC)}
        connection.execute(update(runs).where(lease.where).values(state=state, **described))

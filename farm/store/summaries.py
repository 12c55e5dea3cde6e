"""Counts a run's results for the dashboard. The counts of an ended run are stored, and others are made on demand."""

import json
from collections import Counter
from collections.abc import Collection
from itertools import groupby
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, and_, case, delete, func, insert, or_, select

from farm.model import FAILURES
from farm.model.run import Run

from . import bulk
from .database import Database
from .filters import JOINED, Condition, same_result
from .schema import cases, cells, excuses, results, splits, sums

_ROWS_PER_FETCH = 20_000


def record(database: Database, run: Run) -> None:
    """Stores the run's counts. Call it after the excuses are recorded. It is safe to repeat."""
    columns = list(run.backends.values())
    with database.counting() as connection:
        for table in (cells, sums):
            connection.execute(delete(table).where(table.c.backend_id.in_(columns)))
        connection.execute(delete(splits).where(splits.c.run_id == run.id))
        connection.execute(insert(cells).from_select(list(cells.c), counted_cells(columns)))
        key = (cells.c.backend_id, cells.c.status)
        added = select(*key, func.sum(cells.c["count"]), func.sum(cells.c.known)).where(cells.c.backend_id.in_(columns))
        connection.execute(insert(sums).from_select(list(sums.c), added.group_by(*key)))
        rows = [(run.id, number, *split) for number, split in enumerate(counted_splits(connection, columns))]
        bulk.insert_new(connection, splits, splits.c.keys(), rows)


def has_failures(database: Database, run: Run) -> bool:
    """By the counts that `record` has stored."""
    ours = select(sums.c.status).where(sums.c.backend_id.in_(run.backends.values()))
    return bool(database.rows(ours.where(sums.c.status.in_(FAILURES))))


def counted_cells(columns: Collection[int], *also: Condition) -> Any:
    """A SELECT with the columns of `cells`."""
    excuse = excuses.alias()
    key = (results.c.backend_id, cases.c.suite, cases.c.op, cases.c.dtype, results.c.status)
    figures = (func.count(), func.count(excuse.c.case_id), func.max(results.c.error), func.max(results.c.ulp))
    return (
        select(*key, *(x.label(name) for x, name in zip(figures, ("count", "known", "error", "ulp"), strict=True)))
        .select_from(JOINED.outerjoin(excuse, and_(same_result(excuse), excuse.c.backend_id.in_(columns))))
        .where(results.c.backend_id.in_(columns), *also)
        .group_by(*key)
    )


def counted_splits(
    connection: Connection, columns: Collection[int], *also: Condition
) -> list[tuple[str, str, str, str, int]]:
    """The suite, op, dtype, pattern and count of each row of `splits`."""
    if len(columns) < 2:
        return []
    ours = results.c.backend_id.in_(columns)
    passes, fails = (func.max(case((results.c.status.in_(x), 1), else_=0)) == 1 for x in (["pass"], FAILURES))
    parting = (
        select(results.c.case_id)
        .select_from(JOINED if also else results)
        .where(ours, *also)
        .group_by(results.c.case_id)
        .having(or_(and_(passes, fails), func.min(results.c.digest) != func.max(results.c.digest)))
    )
    group = (cases.c.suite, cases.c.op, cases.c.dtype)
    sides = (
        select(results.c.case_id, *group, results.c.backend_id, results.c.status, results.c.digest)
        .select_from(JOINED)
        .where(ours, cases.c.id.in_(parting.correlate(None)))
        .order_by(results.c.case_id, results.c.backend_id)
    )
    found: Counter[tuple[Any, ...]] = Counter()
    rows = connection.execute(sides, execution_options={"yield_per": _ROWS_PER_FETCH})
    for (_, *names), each in groupby(rows, itemgetter(0, 1, 2, 3)):
        digests: dict[int, int] = {}
        pattern = tuple(
            (column, status, None if digest is None else digests.setdefault(digest, len(digests)))
            for *_, column, status, digest in each
        )
        found[(*names, pattern)] += 1
    return [(suite, op, dtype, json.dumps(pattern), count) for (suite, op, dtype, pattern), count in found.items()]

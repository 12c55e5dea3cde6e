"""Reads the values that a key of the query language has in the database."""

from __future__ import annotations

from sqlalchemy import func, select

from farm.model.query import GROUP_KEYS

from .database import Database
from .runs import Run
from .schema import aten_sets, cases, cells, findings

_MOST_VALUES = 200


def values_of(database: Database, run: Run, key: str, containing: str) -> list[str]:
    """The shortest ones. Only groups and findings are those of this run: for others that would take too long."""
    if key == "finding":
        column, within = findings.c.id, [findings.c.run_id == run.id]
    elif key in GROUP_KEYS and run.finished:
        column, within = cells.c[key], [cells.c.backend_id.in_(run.backends.values())]
    else:
        column, within = aten_sets.c.op if key == "aten" else cases.c[key], []
    distinct = select(column.label("value")).where(*within).distinct().subquery().c.value
    found = select(distinct).where(func.lower(distinct).contains(containing, autoescape=True))
    with database.reading() as connection:
        return list(connection.scalars(found.order_by(func.length(distinct), distinct).limit(_MOST_VALUES)))

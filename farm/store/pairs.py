"""Reads the cases in which a column may differ from its base. Tallies say which groups need no look."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from sqlalchemy import BigInteger, FromClause, and_, case, func, or_, select, type_coerce

from farm.diff import Pair, Side
from farm.diff.classes import GROWTH, NOTABLE_ERROR
from farm.words import AXES, FAILURES, Case, Group

from .database import Database
from .schema import cases, excuses, expectations, failures, results, tallies, texts

_MOST_OPS_NAMED = _CASES_KEPT = 5000
_FACTS = ("status", "reason", "digest", "error", "ulp", "rule")


def pairs(
    database: Database,
    column: str,
    ids: tuple[int | None, int],
    same_seed: bool,
    due: Callable[[Group], bool],
    every_failure: bool,
) -> list[Pair]:
    """`ids` are those of the base's column and the head's. A group that only the base has counts if it is `due`.

    Without `every_failure`, groups that fail exactly as they did are passed over.
    """
    with database.reading() as connection:
        if not database.is_sqlite:
            # Starting its helpers takes longer than they save.
            connection.exec_driver_sql("SET LOCAL max_parallel_workers_per_gather = 0")
        groups = {
            (suite, op, dtype)
            for suite, op, dtype, in_head in connection.execute(_suspect_groups(ids, same_seed, every_failure)).all()
            if in_head or due(Group(suite, op, dtype))
        }
        if not groups:
            return []
        # A database tries a list of tuples one by one for each row, so it gets a wider filter that it can hash.
        _, ops, dtypes = map(set, zip(*groups, strict=True))
        within = (cases.c.op.in_(ops), cases.c.dtype.in_(dtypes)) if len(ops) <= _MOST_OPS_NAMED else ()
        rows = connection.execute(_differing(ids).where(*within)).all()
    return [_pair(column, row) for row in map(tuple, rows) if row[1:4] in groups]


# A case that has changed has often done so on each column.
_case = lru_cache(maxsize=_CASES_KEPT)(Case)


def _pair(column: str, row: Any) -> Pair:
    subject = _case(*row[:11])
    base = row[11:17]
    head: Any = (*row[17:23], row[23] or "", *row[24:])
    return Pair(column, subject, Side(*base) if base[0] else None, Side(*head) if head[0] else None)


def _suspect_groups(ids: tuple[int | None, int], same_seed: bool, every_failure: bool) -> Any:
    """Each with whether the head has it. A group that only the head has is suspect only if it is unwell."""
    group = (tallies.c.suite, tallies.c.op, tallies.c.dtype)
    base, head = tallies.c.backend_id == (ids[0] or 0), tallies.c.backend_id == ids[1]

    def some(*conditions: Any) -> Any:
        return func.max(case((and_(*conditions), 1), else_=0)) == 1

    def differs(figure: Any) -> Any:
        # Weighing by status tells a case that has changed its status from one that has not.
        weighed = figure * (type_coerce(tallies.c.status, BigInteger) + 1)
        return func.sum(case((head, weighed), else_=-weighed)) != 0

    changed = or_(*(differs(tallies.c[name]) for name in ("count", "members", *["errors"] * same_seed)))
    unwell = some(head, tallies.c.status.in_((*FAILURES, "missing")))
    always = unwell if every_failure else some(head, tallies.c.status == "missing")
    suspect = or_(always, and_(changed, or_(unwell, some(base))))
    return select(*group, some(head)).where(or_(base, head)).group_by(*group).having(suspect)


def _differing(ids: tuple[int | None, int]) -> Any:
    base, head = results.alias(), results.alias()

    def on(table: FromClause, column: int | None) -> Any:
        return and_(table.c.backend_id == (column or 0), table.c.case_id == cases.c.id)

    source = cases.outerjoin(base, on(base, ids[0])).outerjoin(head, on(head, ids[1]))
    source = source.outerjoin(texts, texts.c.id == head.c.message_id).outerjoin(failures, on(failures, ids[1]))
    source = source.outerjoin(excuses, on(excuses, ids[1]))
    source = source.outerjoin(expectations, expectations.c.id == excuses.c.expectation_id)
    grown = or_(
        and_(head.c.error >= NOTABLE_ERROR, or_(base.c.error.is_(None), head.c.error >= GROWTH * base.c.error)),
        and_(head.c.rule != base.c.rule, head.c.ulp >= GROWTH),
    )
    notable = or_(
        head.c.status.in_((*FAILURES, "missing")),
        and_(base.c.status.in_(FAILURES), head.c.status == "pass"),
        and_(base.c.status == "pass", or_(head.c.status.is_(None), head.c.status != "pass", grown)),
    )
    facts = [cases.c[name] for name in ("name", "suite", "op", *AXES)]
    facts += [side.c[name] for side in (base, head) for name in _FACTS]
    return select(*facts, texts.c.text, expectations.c.reason, failures.c.finding_id).select_from(source).where(notable)

"""Reads the cases in which a column may differ from its base. Tallies say which groups need no look."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from sqlalchemy import Connection, FromClause, and_, or_, select, tuple_

from farm.diff import Pair, Side
from farm.diff.classes import GROWTH, NOTABLE_ERROR
from farm.words import AXES, FAILURES, Case, Group, Status

from .database import Database
from .schema import cases, excuses, expectations, failures, results, tallies, texts

_GROUPS_PER_QUERY = 200
_FACTS = ("status", "reason", "digest", "error", "ulp", "rule")

_Checksums = dict[Status, tuple[int, ...]]


def pairs(
    database: Database,
    column: str,
    ids: tuple[int | None, int],
    same_seed: bool,
    due: Callable[[Group], bool],
    every_failure: bool,
) -> Iterator[Pair]:
    """`ids` are those of the base's column and the head's. A group that only the base has counts if it is `due`.

    Without `every_failure`, groups that fail exactly as they did are passed over.
    """
    with database.reading() as connection:
        before, now = (_checksums(connection, each, same_seed) for each in ids)
        groups = [key for key in before if key not in now and due(Group(*key))]
        for key, sums in now.items():
            unwell = not sums.keys().isdisjoint((*FAILURES, "missing"))
            if (unwell and (every_failure or "missing" in sums)) or (
                before.get(key) != sums and (unwell or key in before)
            ):
                groups.append(key)
        groups.sort()
        for start in range(0, len(groups), _GROUPS_PER_QUERY):
            for row in connection.execute(_differing(ids, groups[start : start + _GROUPS_PER_QUERY])):
                yield _pair(column, row)


def _pair(column: str, row: Any) -> Pair:
    case = Case(*row[:3], **dict(zip(AXES, row[3:11], strict=True)))
    base: Any = row[11:17]
    head: Any = (*row[17:23], row[23] or "", *row[24:])
    return Pair(column, case, base[0] and Side(*base), head[0] and Side(*head))


def _checksums(connection: Connection, column: int | None, same_seed: bool) -> dict[tuple[str, str, str], _Checksums]:
    names = ("suite", "op", "dtype", "status", "count", "members", *["errors"] * same_seed)
    found: defaultdict[tuple[str, str, str], _Checksums] = defaultdict(dict)
    for row in connection.execute(select(*(tallies.c[x] for x in names)).where(tallies.c.backend_id == column)).all():
        found[row[:3]][row[3]] = row[4:]
    return found


def _differing(ids: tuple[int | None, int], groups: list[tuple[str, str, str]]) -> Any:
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
    return (
        select(*facts, texts.c.text, expectations.c.reason, failures.c.finding_id)
        .select_from(source)
        .where(cases.c.op.in_({op for _, op, _ in groups}), notable)
        .where(tuple_(cases.c.suite, cases.c.op, cases.c.dtype).in_(groups))
    )

"""Statements about many rows: inserts through the driver, and lookups in batches."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any, TypeVar

from sqlalchemy import Connection, Table

T = TypeVar("T")
Rows = Sequence[tuple[Any, ...]]
# Well below the limit that either database has on the parameters of one statement.
_VALUES_PER_QUERY = 5000


def batches(values: Collection[T]) -> Iterator[list[T]]:
    listed = list(values)
    return (listed[start : start + _VALUES_PER_QUERY] for start in range(0, len(listed), _VALUES_PER_QUERY))


def insert_new(connection: Connection, table: Table, columns: Sequence[str], rows: Rows) -> None:
    """Skips rows that exist, and bypasses the columns' type conversions. The caller must begin a transaction."""
    if not rows:
        return
    target = f"{table.name} ({', '.join(map(connection.dialect.identifier_preparer.quote, columns))})"
    is_sqlite = connection.dialect.name == "sqlite"
    if is_sqlite or not _copied(connection, target, rows):
        marks = ", ".join(["?" if is_sqlite else "%s"] * len(columns))
        connection.exec_driver_sql(f"INSERT INTO {target} VALUES ({marks}) ON CONFLICT DO NOTHING", list(rows))


def _copied(connection: Connection, target: str, rows: Rows) -> bool:
    """COPY is ten times as fast as INSERT, but cannot skip a row. Returns False if a row already exists."""
    from psycopg.errors import UniqueViolation

    with contextlib.suppress(UniqueViolation):
        with (
            connection.begin_nested(),
            contextlib.closing(connection.connection.cursor()) as cursor,
            cursor.copy(f"COPY {target} FROM STDIN") as copy,
        ):
            for row in rows:
                copy.write_row(row)
        return True
    return False

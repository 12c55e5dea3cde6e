"""Inserts many rows at the driver's own speed. Rows that are already there are passed over."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Table

Rows = Sequence[tuple[Any, ...]]


def insert_new(connection: Connection, table: Table, columns: Sequence[str], rows: Rows) -> None:
    """Values go in as they are, past the columns' own conversions. The caller has begun a transaction."""
    if not rows:
        return
    target = f"{table.name} ({', '.join(map(connection.dialect.identifier_preparer.quote, columns))})"
    is_sqlite = connection.dialect.name == "sqlite"
    if is_sqlite or not _copied(connection, target, rows):
        marks = ", ".join(["?" if is_sqlite else "%s"] * len(columns))
        connection.exec_driver_sql(f"INSERT INTO {target} VALUES ({marks}) ON CONFLICT DO NOTHING", list(rows))


def _copied(connection: Connection, target: str, rows: Rows) -> bool:
    """COPY is ten times as fast as INSERT, but cannot pass over a row."""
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

"""The tables. A change here needs a migration, and a test checks that the two agree."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    REAL,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
)

from farm.model import AXES, REASONS, RULES, STATUSES
from farm.model.selection import Selection

#: The newest migration. If the database has it, Alembic need not be imported.
REVISION = "0001"

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def sanitize_text(text: str) -> str:
    """Neither database takes a lone surrogate, and PostgreSQL takes no NUL."""
    return _UNSTORABLE.sub("\ufffd", text)


class AnyText(TypeDecorator[str]):
    """Text that may hold any character."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and sanitize_text(value)


class EnumIndex(TypeDecorator[str]):
    """One of a list of words, stored as its position."""

    impl = SmallInteger
    cache_ok = True

    def __init__(self, words: tuple[str, ...]) -> None:
        super().__init__()
        self.words = words

    def process_bind_param(self, value: str | None, dialect: Dialect) -> int | None:
        return None if value is None else self.words.index(value)

    def result_processor(self, dialect: Dialect, coltype: Any) -> Callable[[Any], str | None]:
        # It is called for each cell, and `process_result_value` would cost two calls of Python for each.
        words: dict[int | None, str | None] = dict([(None, None), *enumerate(self.words)])
        return words.__getitem__


class UtcDateTime(TypeDecorator[datetime]):
    """A time in UTC. SQLite drops time zones, so neither database is given one."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: Any, dialect: Dialect) -> datetime | None:
        return None if value is None else value.replace(tzinfo=UTC)


class SelectionJson(TypeDecorator[Selection]):
    impl = JSON
    cache_ok = True

    def process_bind_param(self, value: Selection | None, dialect: Dialect) -> dict[str, Any] | None:
        return value.to_json() if value else None

    def process_result_value(self, value: Any, dialect: Dialect) -> Selection:
        return Selection.from_json(value)


# In SQLite only a key of type INTEGER is the row's own id, and it has 64 bits anyway.
_Hash = BigInteger().with_variant(Integer(), "sqlite")

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
    }
)

runs = Table(
    "runs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", AnyText),
    Column("state", Text, nullable=False),
    Column("started", UtcDateTime, nullable=False),
    Column("finished", UtcDateTime),
    Column("commit", Text),
    Column("branch", AnyText),
    Column("dirty", Boolean, nullable=False),
    Column("seed", BigInteger, nullable=False),
    Column("selection", SelectionJson, nullable=False),
    Column("notes", JSON, nullable=False),
    Column("farm_version", Text, nullable=False),
    Column("key", Text, nullable=False, unique=True),
    Column("left_out", JSON, nullable=False),
    Column("pruned", Boolean, nullable=False),
    # The token of the run's lease, and the time of its last heartbeat.
    Column("coordinator", Text, nullable=False),
    Column("heartbeat", UtcDateTime, nullable=False),
    # An id in someone's report must never come to mean another run.
    sqlite_autoincrement=True,
)

# One column of a run's comparison.
backends = Table(
    "backends",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run_id", ForeignKey("runs.id"), nullable=False),
    Column("name", Text, nullable=False),
    Column("kind", Text, nullable=False),
    # Whether all of its cases have been planned.
    Column("listed", Boolean, nullable=False),
    UniqueConstraint("run_id", "name"),
)

workers = Table(
    "workers",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("backend_id", ForeignKey("backends.id"), nullable=False),
    Column("host", AnyText, nullable=False),
    Column("number", Integer, nullable=False),
    Column("device", AnyText, nullable=False),
    Column("driver", AnyText, nullable=False),
    Column("build", AnyText, nullable=False),
    Column("versions", JSON, nullable=False),
    Column("problem", AnyText, nullable=False),
    # The set of ATen ops that the device registers.
    Column("aten_id", BigInteger),
    Index("ix_workers_backend_id", "backend_id"),
)

# A case is stored once, however many runs and backends have it.
cases = Table(
    "cases",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("suite", Text, nullable=False),
    Column("op", Text, nullable=False),
    Column("dtype", Text, nullable=False),
    Column("variant", Text, nullable=False),
    Column("layout", Text, nullable=False),
    Column("values", Text, nullable=False),
    Column("shape", Text, nullable=False),
    Column("args", Text, nullable=False),
    Column("rank", SmallInteger, nullable=False),
    Column("size", BigInteger, nullable=False),
    Index("ix_cases_op", "op"),
)
#: In the order of the fields of `Case`.
CASE_COLUMNS = [cases.c[name] for name in ("name", "suite", "op", *AXES)]

# The plan: the shards whose results have not all arrived. A shard is stored before it is sent.
shards = Table(
    "shards",
    metadata,
    Column("backend_id", ForeignKey("backends.id"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("case_ids", LargeBinary, nullable=False),
)

# Messages and promises repeat by the million, so results hold only their hashes.
texts = Table(
    "texts",
    metadata,
    Column("id", _Hash, primary_key=True, autoincrement=False),
    Column("text", AnyText, nullable=False),
)

# The sets of ATen ops that cases dispatch are stored once too.
aten_sets = Table(
    "aten_sets",
    metadata,
    Column("id", BigInteger, primary_key=True),
    Column("op", Text, primary_key=True),
    sqlite_with_rowid=False,
)

# The one large table. It has a single index, its key, in which a run's rows lie together. It has no
# foreign keys, which would cost a lookup for each row. Wide columns come first, so PostgreSQL pads nothing.
results = Table(
    "results",
    metadata,
    Column("backend_id", Integer, primary_key=True),
    Column("case_id", Integer, primary_key=True),
    Column("digest", BigInteger),
    Column("message_id", BigInteger),
    Column("promise_id", BigInteger),
    Column("aten_id", BigInteger),
    Column("worker_id", Integer),
    Column("error", REAL),
    Column("ulp", REAL),
    Column("duration", REAL, nullable=False),
    Column("status", EnumIndex(STATUSES), nullable=False),
    Column("reason", EnumIndex(REASONS)),
    Column("rule", EnumIndex(RULES)),
    Column("worst", Text),
    Column("detail", Text),
    Column("log", AnyText),
    sqlite_with_rowid=False,
)

# A finished run's results, counted, so that overviews and the scheduler need not read them.
tallies = Table(
    "tallies",
    metadata,
    Column("backend_id", ForeignKey("backends.id"), primary_key=True),
    Column("suite", Text, primary_key=True),
    Column("op", Text, primary_key=True),
    Column("dtype", Text, primary_key=True),
    Column("status", EnumIndex(STATUSES), primary_key=True),
    Column("count", Integer, nullable=False),
    Column("seconds", REAL, nullable=False),
    # Checksums of the cases with their reasons, and with their errors. Where two runs agree on them, a
    # comparison need not read the results.
    Column("members", BigInteger, nullable=False),
    Column("errors", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# The expectations that matched a run's cases. `passed` counts the passing cases of one that excused nothing.
expectations = Table(
    "expectations",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run_id", ForeignKey("runs.id"), nullable=False),
    Column("query", AnyText, nullable=False),
    Column("reason", AnyText, nullable=False),
    Column("place", AnyText, nullable=False),
    Column("passed", Integer, nullable=False),
    Index("ix_expectations_run_id", "run_id"),
)

excuses = Table(
    "excuses",
    metadata,
    Column("backend_id", Integer, primary_key=True),
    Column("case_id", Integer, primary_key=True),
    Column("expectation_id", Integer, nullable=False),
    sqlite_with_rowid=False,
)

# A finding as one run saw it. Its id is the same in every run that has it.
findings = Table(
    "findings",
    metadata,
    Column("run_id", ForeignKey("runs.id"), primary_key=True),
    Column("id", Text, primary_key=True),
    Column("position", Integer, nullable=False),
    Column("symptom", AnyText, nullable=False),
    Column("facts", JSON, nullable=False),
    Index("ix_findings_id", "id"),
)

# Which finding each failing result belongs to. By case, it tells a later run which id to keep.
failures = Table(
    "failures",
    metadata,
    Column("backend_id", Integer, primary_key=True),
    Column("case_id", Integer, primary_key=True),
    Column("finding_id", Text, nullable=False),
    Index("ix_failures_case_id", "case_id"),
    sqlite_with_rowid=False,
)

# Failing cases that were tried again, each time alone in a fresh process: on the run's own code, or on its base's.
# `flaky` tells that the case both passed and failed there, on the same inputs.
retry_results = Table(
    "retrials",
    metadata,
    Column("backend_id", Integer, primary_key=True),
    Column("case_id", Integer, primary_key=True),
    Column("on_base", Boolean, primary_key=True),
    Column("flaky", Boolean, nullable=False),
    # The status, reason, digest and error of each try. A base that lacks the case has none.
    Column("tries", JSON, nullable=False),
    Index("ix_retrials_case_id", "case_id"),
    sqlite_with_rowid=False,
)

# The three tables below hold what the dashboard would otherwise count for each page. They are filled when a run
# ends, outlast pruning, and go when their run goes.

# The results of one group that have one status on one column: how many, how many are excused, and the worst miss.
cells = Table(
    "cells",
    metadata,
    Column("backend_id", ForeignKey("backends.id", ondelete="CASCADE"), primary_key=True),
    Column("suite", Text, primary_key=True),
    Column("op", Text, primary_key=True),
    Column("dtype", Text, primary_key=True),
    Column("status", EnumIndex(STATUSES), primary_key=True),
    Column("count", Integer, nullable=False),
    Column("known", Integer, nullable=False),
    Column("error", REAL),
    Column("ulp", REAL),
    sqlite_with_rowid=False,
)

# A column's cells, added up. A trend reads these alone.
sums = Table(
    "sums",
    metadata,
    Column("backend_id", ForeignKey("backends.id", ondelete="CASCADE"), primary_key=True),
    Column("status", EnumIndex(STATUSES), primary_key=True),
    Column("count", Integer, nullable=False),
    Column("known", Integer, nullable=False),
    sqlite_with_rowid=False,
)

# Counts the cases of a group on which the columns differ in status or inputs. A pattern has each column's id, status
# and digest number, so it serves any choice of columns.
splits = Table(
    "splits",
    metadata,
    Column("run_id", ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("suite", Text, nullable=False),
    Column("op", Text, nullable=False),
    Column("dtype", Text, nullable=False),
    Column("pattern", Text, nullable=False),
    Column("count", Integer, nullable=False),
    sqlite_with_rowid=False,
)

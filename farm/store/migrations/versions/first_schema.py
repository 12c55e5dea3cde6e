"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _required(type_: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_, nullable=False) for name in names]


def _optional(type_: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_) for name in names]


def _key(table: str, *names: str) -> sa.PrimaryKeyConstraint:
    return sa.PrimaryKeyConstraint(*names, name=f"pk_{table}")


def _belongs(table: str, column: str, parent: str, on_delete: str | None = None) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint([column], [f"{parent}.id"], name=f"fk_{table}_{column}", ondelete=on_delete)


def upgrade() -> None:
    op.create_table(
        "runs",
        *_required(sa.Integer, "id"),
        *_optional(sa.Text, "name", "commit", "branch"),
        *_required(sa.Text, "state", "farm_version", "key", "coordinator"),
        *_required(sa.DateTime, "started", "heartbeat"),
        *_optional(sa.DateTime, "finished"),
        *_required(sa.Boolean, "dirty", "pruned"),
        *_required(sa.BigInteger, "seed"),
        *_required(sa.JSON, "selection", "notes", "left_out"),
        _key("runs", "id"),
        sa.UniqueConstraint("key", name="uq_runs_key"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "backends",
        *_required(sa.Integer, "id", "run_id"),
        *_required(sa.Text, "name", "kind"),
        *_required(sa.Boolean, "listed"),
        _key("backends", "id"),
        _belongs("backends", "run_id", "runs"),
        sa.UniqueConstraint("run_id", "name", name="uq_backends_run_id"),
    )
    op.create_table(
        "workers",
        *_required(sa.Integer, "id", "backend_id", "number"),
        *_required(sa.Text, "host", "device", "driver", "build", "problem"),
        *_required(sa.JSON, "versions"),
        *_optional(sa.BigInteger, "aten_id"),
        _key("workers", "id"),
        _belongs("workers", "backend_id", "backends"),
        sa.Index("ix_workers_backend_id", "backend_id"),
    )
    op.create_table(
        "cases",
        *_required(sa.Integer, "id"),
        *_required(sa.Text, "name", "suite", "op", "dtype", "variant", "layout", "values", "shape", "args"),
        *_required(sa.SmallInteger, "rank"),
        *_required(sa.BigInteger, "size"),
        _key("cases", "id"),
        sa.UniqueConstraint("name", name="uq_cases_name"),
        sa.Index("ix_cases_op", "op"),
    )
    op.create_table(
        "shards",
        *_required(sa.Integer, "backend_id", "number"),
        *_required(sa.LargeBinary, "case_ids"),
        _key("shards", "backend_id", "number"),
        _belongs("shards", "backend_id", "backends"),
    )
    op.create_table(
        "texts",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), autoincrement=False),
        *_required(sa.Text, "text"),
        _key("texts", "id"),
    )
    op.create_table(
        "aten_sets",
        *_required(sa.BigInteger, "id"),
        *_required(sa.Text, "op"),
        _key("aten_sets", "id", "op"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "results",
        *_required(sa.Integer, "backend_id", "case_id"),
        *_optional(sa.BigInteger, "digest", "message_id", "promise_id", "aten_id"),
        *_optional(sa.Integer, "worker_id"),
        *_optional(sa.REAL, "error", "ulp"),
        *_required(sa.REAL, "duration"),
        *_required(sa.SmallInteger, "status"),
        *_optional(sa.SmallInteger, "reason", "rule"),
        *_optional(sa.Text, "worst", "detail", "log"),
        _key("results", "backend_id", "case_id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "tallies",
        *_required(sa.Integer, "backend_id"),
        *_required(sa.Text, "suite", "op", "dtype"),
        *_required(sa.SmallInteger, "status"),
        *_required(sa.Integer, "count"),
        *_required(sa.REAL, "seconds"),
        *_required(sa.BigInteger, "members", "errors"),
        _key("tallies", "backend_id", "suite", "op", "dtype", "status"),
        _belongs("tallies", "backend_id", "backends"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "expectations",
        *_required(sa.Integer, "id", "run_id", "passed"),
        *_required(sa.Text, "query", "reason", "place"),
        _key("expectations", "id"),
        _belongs("expectations", "run_id", "runs"),
        sa.Index("ix_expectations_run_id", "run_id"),
    )
    op.create_table(
        "excuses",
        *_required(sa.Integer, "backend_id", "case_id", "expectation_id"),
        _key("excuses", "backend_id", "case_id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "findings",
        *_required(sa.Integer, "run_id", "position"),
        *_required(sa.Text, "id", "symptom"),
        *_required(sa.JSON, "facts"),
        _key("findings", "run_id", "id"),
        _belongs("findings", "run_id", "runs"),
        sa.Index("ix_findings_id", "id"),
    )
    op.create_table(
        "failures",
        *_required(sa.Integer, "backend_id", "case_id"),
        *_required(sa.Text, "finding_id"),
        _key("failures", "backend_id", "case_id"),
        sa.Index("ix_failures_case_id", "case_id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "retrials",
        *_required(sa.Integer, "backend_id", "case_id"),
        *_required(sa.Boolean, "on_base", "flaky"),
        *_required(sa.JSON, "tries"),
        _key("retrials", "backend_id", "case_id", "on_base"),
        sa.Index("ix_retrials_case_id", "case_id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "cells",
        *_required(sa.Integer, "backend_id", "count", "known"),
        *_optional(sa.REAL, "error", "ulp"),
        *_required(sa.SmallInteger, "status"),
        *_required(sa.Text, "suite", "op", "dtype"),
        _key("cells", "backend_id", "suite", "op", "dtype", "status"),
        _belongs("cells", "backend_id", "backends", "CASCADE"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "sums",
        *_required(sa.Integer, "backend_id", "count", "known"),
        *_required(sa.SmallInteger, "status"),
        _key("sums", "backend_id", "status"),
        _belongs("sums", "backend_id", "backends", "CASCADE"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "splits",
        *_required(sa.Integer, "run_id", "number", "count"),
        *_required(sa.Text, "suite", "op", "dtype", "pattern"),
        _key("splits", "run_id", "number"),
        _belongs("splits", "run_id", "runs", "CASCADE"),
        sqlite_with_rowid=False,
    )

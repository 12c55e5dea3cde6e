"""Reads a run's findings."""

from __future__ import annotations

from sqlalchemy import select

from farm.findings import Finding

from .database import Database
from .runs import Run
from .schema import findings


def findings_of(database: Database, run: Run) -> list[Finding]:
    """The most urgent first. Those of a run that has not ended are worked out from its results so far."""
    with database.reading() as connection:
        stored = select(findings.c.facts).where(findings.c.run_id == run.id).order_by(findings.c.position)
        found = [Finding(**facts) for facts in connection.scalars(stored)]
    if found or run.finished:
        return found
    from farm.findings.recording import find

    return [finding for finding, _ in find(database, run)]

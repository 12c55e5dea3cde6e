"""Derives the counts, excuses and findings of a run from its results."""

from collections.abc import Collection, Sequence

from farm.model.expectation import Expectation
from farm.store import excuses, lifecycle, runs, summaries
from farm.store.database import Database


def summarize_run(
    database: Database, run_id: int, own: Collection[str], applicable: Sequence[tuple[Expectation, Sequence[str]]] = ()
) -> None:
    """Safe to repeat. `applicable` has each expectation with those of the `own` columns to which it applies."""
    run = runs.find(database, str(run_id))
    lifecycle.mark_missing(database, run, own)
    excuses.record(database, run, applicable)
    summaries.record(database, run)
    if summaries.has_failures(database, run):
        # Imported late, because it needs NumPy.
        from .findings.stored_runs import record_findings

        record_findings(database, run)

"""Works out all that a run's results imply, once they are in."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from farm.analysis.expectations import Expectation
from farm.analysis.findings.stored_runs import record_findings
from farm.store import excuses, lifecycle, runs, summaries
from farm.store.database import Database


def summarize_run(
    database: Database, run_id: int, own: Collection[str], held: Sequence[tuple[Expectation, Sequence[str]]] = ()
) -> None:
    """`held` has each expectation with those of the `own` columns on which it holds. It may be done again."""
    run = runs.find(database, str(run_id))
    lifecycle.mark_missing(database, run, own)
    excuses.record(database, run, held)
    summaries.record(database, run)
    record_findings(database, run)

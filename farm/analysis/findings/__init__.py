"""Groups a run's failures into findings. See docs/findings.md."""

from farm.model.finding import Finding
from farm.model.run import Run
from farm.store.database import Database
from farm.store.findings import stored_findings


def findings_of(database: Database, run: Run) -> list[Finding]:
    """The most urgent first. If the run has not ended, they are computed from its results so far."""
    if (stored := stored_findings(database, run)) or run.finished:
        return stored
    # Imported late, because it needs NumPy and most commands do not.
    from .stored_runs import compute_findings

    return [finding for finding, _ in compute_findings(database, run)]

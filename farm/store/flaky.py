"""Reads which cases have both passed and failed on the same code and inputs, over all runs."""

from dataclasses import dataclass

from sqlalchemy import select

from farm.model import Case, Status

from .database import Database
from .schema import CASE_COLUMNS, backends, cases, retry_results

MOST_READ = 20_000


@dataclass(frozen=True)
class Flake:
    """One case on one backend. `runs` are newest first, and `tries` are those of the newest."""

    case: Case
    backend: str
    runs: list[int]
    tries: list[Status]


def flakes(database: Database) -> list[Flake]:
    """The flaky cases. Those that were flaky in most runs come first, and then the most recent."""
    newest = (
        select(backends.c.run_id, backends.c.name, retry_results.c.tries, *CASE_COLUMNS)
        .join_from(retry_results, backends, backends.c.id == retry_results.c.backend_id)
        .join(cases, cases.c.id == retry_results.c.case_id)
        .where(retry_results.c.flaky)
        .order_by(backends.c.run_id.desc(), retry_results.c.on_base)
    )
    found: dict[tuple[str, str], Flake] = {}
    with database.reading() as connection:
        for run_id, backend, tries, name, *fields in connection.execute(newest.limit(MOST_READ)):
            if (flake := found.get((name, backend))) is None:
                flake = found[name, backend] = Flake(Case(name, *fields), backend, [], [status for status, *_ in tries])
            if run_id not in flake.runs[-1:]:
                flake.runs.append(run_id)
    return sorted(found.values(), key=lambda x: (-len(x.runs), -x.runs[0], x.case.id, x.backend))

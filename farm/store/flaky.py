"""Reads which cases have both passed and failed on the same code and inputs, over all runs."""

from __future__ import annotations

from dataclasses import dataclass

from sqlalchemy import select

from farm.model import AXES, Case, Status

from .database import Database
from .schema import backends, cases, retrials

MOST_READ = 20_000


@dataclass(frozen=True)
class Flake:
    """One case on one backend. `runs` are newest first, and `tries` are those of the newest."""

    case: Case
    backend: str
    runs: list[int]
    tries: list[Status]


def flakes(database: Database) -> list[Flake]:
    """Those that flaked in most runs come first, and then the most recent."""
    facts = (cases.c[name] for name in ("name", "suite", "op", *AXES))
    newest = (
        select(backends.c.run_id, backends.c.name, retrials.c.tries, *facts)
        .join_from(retrials, backends, backends.c.id == retrials.c.backend_id)
        .join(cases, cases.c.id == retrials.c.case_id)
        .where(retrials.c.flaky)
        .order_by(backends.c.run_id.desc(), retrials.c.on_base)
    )
    found: dict[tuple[str, str], Flake] = {}
    with database.reading() as connection:
        for run_id, backend, tries, name, suite, op, *axes in connection.execute(newest.limit(MOST_READ)):
            if (flake := found.get((name, backend))) is None:
                case = Case(name, suite, op, **dict(zip(AXES, axes, strict=True)))
                flake = found[name, backend] = Flake(case, backend, [], [status for status, *_ in tries])
            if run_id not in flake.runs[-1:]:
                flake.runs.append(run_id)
    return sorted(found.values(), key=lambda x: (-len(x.runs), -x.runs[0], x.case.id, x.backend))

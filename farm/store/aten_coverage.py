"""Compares the ATen ops that a run's devices register with those that its cases reached."""

from dataclasses import dataclass

from sqlalchemy import select

from farm.model import JUDGED
from farm.model.query import Query
from farm.model.run import Run

from .database import Database
from .results import compared_backends
from .schema import aten_sets, results, workers


@dataclass(frozen=True)
class AtenCoverage:
    backend: str
    registered: int
    unreached: list[str]


def aten_coverage(database: Database, run: Run, query: Query) -> list[AtenCoverage]:
    """A case reaches an op only if it was judged."""
    found = []
    with database.reading() as connection:
        for name, column in compared_backends(run, query).items():
            listed = select(workers.c.aten_id).where(workers.c.backend_id == column)
            judged = select(results.c.aten_id).where(results.c.backend_id == column, results.c.status.in_(JUDGED))
            registered, reached = (
                set(connection.scalars(select(aten_sets.c.op).where(aten_sets.c.id.in_(sets.distinct())).distinct()))
                for sets in (listed, judged)
            )
            found.append(AtenCoverage(name, len(registered), sorted(registered - reached)))
    return found

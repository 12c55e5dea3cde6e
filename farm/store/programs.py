"""Reads which programs a backend has met."""

from collections.abc import Collection, Iterator

from sqlalchemy import select

from farm.model import JUDGED, PROGRAM_VARIANTS

from .database import Database
from .results import read_aten_sets
from .schema import backends, cases, results

# Older runs are left out, which bounds the work, and lets a backend that has changed meet old pairs again.
_MOST_RUNS = 60


def judged_programs(database: Database, column: str) -> Iterator[tuple[Collection[str], tuple[str, ...]]]:
    """The ATen ops and the axes of the programs that this column has judged."""
    recent = select(backends.c.id).where(backends.c.name == column).order_by(backends.c.id.desc())
    axes = (cases.c[name] for name in ("dtype", "variant", "layout", "shape", "args"))
    programs = select(results.c.aten_id, *axes).join_from(cases, results, results.c.case_id == cases.c.id).distinct()
    programs = programs.where(cases.c.variant.in_(PROGRAM_VARIANTS), results.c.status.in_(JUDGED))
    with database.reading() as connection:
        ids = connection.scalars(recent.limit(_MOST_RUNS)).all()
        rows = connection.execute(programs.where(results.c.backend_id.in_(ids))).all()
        ops = read_aten_sets(connection)
    return ((ops.get(key, ()), tuple(values)) for key, *values in rows)

"""Records which of a run's results its expectations excuse. A result's status stays as it is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import Select, and_, exists, false, func, insert, literal, select, true

from farm.model import STATUSES, Status
from farm.model.expectation import SHIPPED, Expectation
from farm.model.run import Run

from . import bulk, lines
from .database import Database
from .filters import JOINED, condition, has_detail, same_result
from .runs import ops_of
from .schema import backends, cases, excuses, expectations, results, runs
from .writer import case_ids

_USERS_OWN = expectations.c.place != SHIPPED


@dataclass(frozen=True)
class StaleExpectation:
    """An expectation whose cases pass: all of them, or some that it excused before."""

    place: str
    query: str
    passed: int
    entirely: bool


def record(database: Database, run: Run, applicable: Sequence[tuple[Expectation, Sequence[str]]]) -> None:
    """Does in SQL what `Expectation.excuses` defines. If two expectations match a result, the first counts.

    `applicable` has each expectation with the columns to which it applies.
    """
    excused = exists().where(same_result(excuses.alias()))
    asked = {_statuses_of_interest(expectation) for expectation, _ in applicable}
    ops = {statuses: {op for _, op in ops_of(database, run, statuses)} for statuses in asked}
    with database.writing() as connection:
        for expectation, columns in applicable:
            query = expectation.query
            named = [op for op in ops[_statuses_of_interest(expectation)] if query.admits("op", op)]
            if not (columns and named):
                continue
            within = [results.c.backend_id.in_([run.backends[name] for name in columns])]
            if query.uses("op"):
                # This avoids a scan of the whole run for each expectation.
                within.append(results.c.case_id.in_(select(cases.c.id).where(cases.c.op.in_(named)).correlate(None)))
            source = select(results.c.backend_id, results.c.case_id).select_from(JOINED).where(*within)
            fitting = source.where(condition(query, run), results.c.status.in_(expectation.statuses))
            if expectation.only_in_torch:
                fitting = fitting.where(has_detail("in_torch"))
            passed = 0
            if connection.execute(fitting.limit(1)).first() is None:
                passing = source.where(condition(query.about_cases("backend"), run), results.c.status == "pass")
                if not (passed := connection.scalar(select(func.count()).select_from(passing.subquery())) or 0):
                    continue
            fields = {"query": query.text, "reason": expectation.reason, "place": expectation.place, "passed": passed}
            added = insert(expectations).values(run_id=run.id, **fields).returning(expectations.c.id)
            rows = fitting.where(~excused).add_columns(literal(connection.execute(added).scalar_one()))
            connection.execute(insert(excuses).from_select(list(excuses.c), rows))


def _statuses_of_interest(expectation: Expectation) -> tuple[Status, ...]:
    """Passes show that an expectation is stale, which is reported only for the user's own."""
    return expectation.statuses if expectation.place == SHIPPED else STATUSES


def restore_expectations(database: Database, run: Run, fields: Sequence[Mapping[str, str]]) -> list[int]:
    """Stores the query, reason and place of imported expectations, and returns their ids."""
    added = insert(expectations).values(run_id=run.id, passed=0).returning(expectations.c.id)
    with database.writing() as connection:
        return [connection.execute(added, each).scalar_one() for each in fields]


def restore(database: Database, run: Run, excused: Sequence[tuple[str, str, int]]) -> None:
    """Stores imported excuses. Each is a column, a case and an expectation's id."""
    with database.writing() as connection:
        ids = case_ids(connection, [case for _, case, _ in excused])
        rows = [(run.backends[column], ids[case], expectation) for column, case, expectation in excused]
        bulk.insert_new(connection, excuses, excuses.c.keys(), rows)


def met_by(database: Database, run: Run) -> list[tuple[str, str]]:
    """The query and reason of each of the user's expectations that matched a case of the run."""
    found = select(expectations.c.query, expectations.c.reason).where(expectations.c.run_id == run.id, _USERS_OWN)
    return [(query, reason) for query, reason in database.rows(found.order_by(expectations.c.id))]


def stale_expectations(database: Database, run: Run) -> list[StaleExpectation]:
    """Only the user's own. The user cannot remove those that come with the farm, and many depend on the CPU."""
    found = select(expectations.c.place, expectations.c.query, expectations.c.passed).order_by(expectations.c.id)
    found = found.where(expectations.c.run_id == run.id, expectations.c.passed > 0, _USERS_OWN)
    whole = [StaleExpectation(*row) for row in database.rows(found.add_columns(true()))]
    since = (_passing_since(previous.id, run) for previous in lines.history(database, run)[:1])
    some = [StaleExpectation(*row) for query in since for row in database.rows(query.add_columns(false()))]
    return whole + [each for each in some if all(each.query != other.query for other in whole)]


def _passing_since(previous: int, run: Run) -> Select[str, str, int]:
    """For each of the user's expectations in the previous run: how many of its cases pass now."""
    then, now = backends.alias(), backends.alias()
    return (
        select(expectations.c.place, expectations.c.query, func.count())
        .join_from(expectations, then, then.c.run_id == expectations.c.run_id)
        .join(excuses, and_(excuses.c.backend_id == then.c.id, excuses.c.expectation_id == expectations.c.id))
        .join(now, and_(now.c.name == then.c.name, now.c.run_id == run.id))
        .join(results, and_(results.c.backend_id == now.c.id, results.c.case_id == excuses.c.case_id))
        .join(runs, and_(runs.c.id == then.c.run_id, runs.c.seed == run.seed))
        .where(expectations.c.run_id == previous, _USERS_OWN, results.c.status == "pass")
        .group_by(expectations.c.place, expectations.c.query)
    )

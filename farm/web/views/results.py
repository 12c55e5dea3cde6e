"""The results that match a query."""

from dataclasses import dataclass
from typing import Annotated, Any, cast

import fastapi
from fastapi import Request
from typing_extensions import TypedDict

from farm.model import Reason, Rule, Status, WorstElement
from farm.model.run import StoredResult
from farm.report.records import record
from farm.store import paging

from .parameters import Db, Limit, OneRun, Paged, Search, continued
from .runs import RunFacts, facts


class Record(TypedDict):
    """A line of `farm results --format jsonl`. `error` is the worst miss as a share of what was allowed."""

    case: str
    suite: str
    op: str
    dtype: str
    axes: dict[str, str | int]
    backend: str
    status: Status
    reason: Reason | None
    error: float | None
    ulp: float | None
    message: str
    known: str | None
    finding: str | None
    rule: Rule | None
    worst: WorstElement | None
    detail: dict[str, Any] | None
    promise: str | None
    duration: float
    digest: str | None
    aten: list[str]
    log: str


@dataclass(frozen=True)
class Results(Paged):
    run: RunFacts
    results: list[Record]


def recorded(stored: StoredResult) -> Record:
    return cast(Record, record(stored))


After = Annotated[str, fastapi.Query(pattern=r"^([0-9]{1,9}-[0-9]{1,9})?$", description="Where `next` goes on.")]


def results(request: Request, database: Db, run: OneRun, query: Search, limit: Limit, after: After = "") -> Results:
    case, _, column = after.partition("-")
    page = paging.page(database, run, query, limit, (int(case), int(column)) if after else None)
    following = page.end and continued(request.url, run=run.id, after="-".join(map(str, page.end)))
    return Results(page.total, following or None, facts(run), list(map(recorded, page.results)))

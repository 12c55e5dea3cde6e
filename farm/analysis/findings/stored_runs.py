"""Groups a stored run's failures, and stores the findings under the ids that earlier runs gave them."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from sqlalchemy import Connection, Executable, case, func, insert, select

from farm.model import FAILURES
from farm.model.finding import Finding
from farm.model.run import Run
from farm.store import bulk, lines
from farm.store.database import Database
from farm.store.filters import has_detail, same_result
from farm.store.results import read_aten_sets
from farm.store.schema import backends, cases, excuses, expectations, failures, findings, results, texts

from .causes import Cause, group_by_cause
from .description import all_failures, candidate_ids, describe_cause, sort_key
from .table import CHUNK, KEYS, CaseTable, Failure, Passes, ResultTable

_CASES_LOOKED_UP = 40


def record_findings(database: Database, run: Run) -> None:
    found = compute_findings(database, run)
    rows = [
        {"run_id": run.id, "id": finding.id, "position": n, "symptom": cause.symptom, "facts": vars(finding)}
        for n, (finding, cause) in enumerate(found)
    ]
    members = [
        (run.backends[x.backend], int(cause.outcomes.cases.ids[x.row]), finding.id)
        for finding, cause in found
        for x in all_failures(cause)
    ]
    if rows:
        with database.writing() as connection:
            connection.execute(insert(findings), rows)
            bulk.insert_new(connection, failures, failures.c.keys(), sorted(members))


def compute_findings(database: Database, run: Run) -> list[tuple[Finding, Cause]]:
    """The findings of the run's current results, the most urgent first."""
    with database.reading() as connection:
        outcomes = _load_results(connection, run)
        if outcomes is None:
            return []
        key = (findings.c.id, findings.c.symptom)
        earlier = select(*key, func.min(findings.c.run_id)).where(findings.c.run_id < run.id).group_by(*key)
        history = {id: (symptom, first) for id, symptom, first in connection.execute(earlier)}
        grouped = sorted(group_by_cause(outcomes), key=lambda x: (-len(x.failures), x.op, min(x.passing)))
        ids: dict[Cause, str] = {}
        previous = [entry.id for entry in lines.history(database, run)[:1]] if history else []
        for cause in grouped if history else ():
            kept = (id for id in _earlier_ids(connection, run, previous, cause) if history[id][0] == cause.symptom)
            if id := next((id for id in kept if id not in ids.values()), None):
                ids[cause] = id
    taken = {*history, *ids.values()}
    # Unexpected findings choose first, so that a new known one does not change the ids that people pass around.
    for cause in sorted(grouped, key=lambda cause: cause.failures[0].known is not None):
        if cause not in ids:
            ids[cause] = next(id for id in candidate_ids(cause) if id not in taken)
            taken.add(ids[cause])
    found = [(describe_cause(cause, id, history.get(id, ("", run.id))[1]), cause) for cause, id in ids.items()]
    return sorted(found, key=lambda pair: sort_key(pair[0], run.id))


def _earlier_ids(connection: Connection, run: Run, previous: Collection[int], cause: Cause) -> list[str]:
    """The ids of the earlier findings that had these cases on these backends, the best match first.

    Those of the `previous` run come before all others, or many checks could outvote it and make the finding look new.
    """
    rows = np.unique([failure.row for failure in all_failures(cause)])
    # Cases get their ids in order, so earlier runs most likely had those with the lowest ids.
    sample = np.unique([*rows[: _CASES_LOOKED_UP // 2], *rows[:: max(len(rows) // _CASES_LOOKED_UP, 1)]])
    before = (
        select(failures.c.finding_id, backends.c.run_id)
        .join_from(failures, backends, backends.c.id == failures.c.backend_id)
        .where(failures.c.case_id.in_(cause.outcomes.cases.ids[sample].tolist()), backends.c.run_id < run.id)
        .where(backends.c.name.in_({failure.backend for failure in all_failures(cause)}))
    )
    seen = connection.execute(before).all()
    votes = (Counter(id for id, run_id in seen if run_id in previous), Counter(id for id, _ in seen))
    return [id for counts in votes for id, _ in counts.most_common()]


def _load_results(connection: Connection, run: Run) -> ResultTable | None:
    names = {column: name for name, column in run.backends.items()}
    source = results.outerjoin(texts, texts.c.id == results.c.message_id).outerjoin(excuses, same_result(excuses))
    source = source.outerjoin(expectations, expectations.c.id == excuses.c.expectation_id)
    facts = (results.c[name] for name in ("backend_id", "case_id", "status", "reason", "aten_id"))
    flags = (has_detail(key).label(key) for key in ("in_torch", "raw_kernel"))
    staged = case((has_detail("stage") | has_detail("shrunk"), results.c.detail)).label("staged")
    failing = select(*facts, texts.c.text, expectations.c.reason.label("known"), *flags, staged).select_from(source)
    failed = connection.execute(failing.where(results.c.backend_id.in_(names), results.c.status.in_(FAILURES))).all()
    if not failed:
        return None
    passed = {}
    for column, name in names.items():
        passing = select(results.c.case_id, func.coalesce(results.c.aten_id, 0)).where(results.c.backend_id == column)
        chunks = _chunks(connection, passing.where(results.c.status == "pass").order_by(results.c.case_id))
        numbers = np.fromiter(chain.from_iterable(chain.from_iterable(chunks)), np.int64)
        passed[name] = (numbers[::2], numbers[1::2].copy())
    ours = cases.c.id.in_(select(results.c.case_id).where(results.c.backend_id.in_(names)))
    table = CaseTable(_chunks(connection, select(*(cases.c[key] for key in KEYS)).where(ours).order_by(cases.c.id)))
    sets = {key: frozenset(ops) for key, ops in read_aten_sets(connection).items()}

    def failure(x: Any, row: int) -> Failure:
        aten = sets.get(x.aten_id, frozenset())
        detail = json.loads(x.staged or "{}")
        origin = bool(x.in_torch), bool(x.raw_kernel), str(detail.get("stage", "")), detail.get("shrunk")
        return Failure(names[x.backend_id], row, x.status, x.reason, x.text or "", aten, x.known, *origin)

    rows = table.rows([x.case_id for x in failed]).tolist()
    passes = {name: Passes(table.rows(ids), aten) for name, (ids, aten) in passed.items()}
    return ResultTable(table, list(map(failure, failed, rows)), passes, sets)


def _chunks(connection: Connection, statement: Executable) -> Iterator[Sequence[Sequence[Any]]]:
    return connection.execute(statement, execution_options={"yield_per": CHUNK}).partitions(CHUNK)

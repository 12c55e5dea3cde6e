"""Writes a stored run as a file: JSON lines, compressed. docs/database.md describes it."""

import gzip
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, exists, func, select

from farm.model.run import Run
from farm.store import retries, schema
from farm.store.database import Database
from farm.store.filters import JOINED, same_result
from farm.store.results import read_aten_sets
from farm.store.schema import CASE_COLUMNS, backends, cases, excuses, expectations, results, texts, workers
from farm.system.files import atomic_write

from . import export_format

_ROWS_PER_FETCH = 5000
_PLAIN = ("status", "duration", "reason", "rule", "error", "ulp", "digest", "log")


def export(database: Database, run: Run, path: Path) -> int:
    """Writes the run, and returns the number of results."""
    run.require_whole(f"run {run.id}", "Only a whole run can be exported.")
    with atomic_write(path) as file, gzip.open(file, "wt", 3, "ascii") as out, database.reading() as connection:
        exporter = _Exporter(connection, run, retries.of_run(database, run))
        header = exporter.header()
        print(json.dumps(header), file=out)
        out.writelines(json.dumps(line, separators=(",", ":")) + "\n" for line in exporter.results())
    return int(header["results"])


class _Exporter:
    def __init__(self, connection: Connection, run: Run, retried: list[retries.Retry]) -> None:
        self._connection = connection
        self._run = run
        self._aten = read_aten_sets(connection)
        self._columns = self._rows(backends, backends.c.run_id == run.id)
        self._workers = {x: self._rows(workers, workers.c.backend_id == x) for x in self._columns}
        self._expectations = self._rows(expectations, expectations.c.run_id == run.id)
        self._retried: defaultdict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
        for each in retried:
            tries = [(summary.status, summary.reason, summary.digest) for summary in each.tries]
            self._retried[each.column, each.case]["base_tries" if each.on_base else "tries"] = tries
            if any(errors := [summary.error for summary in each.tries]):
                self._retried[each.column, each.case]["base_try_errors" if each.on_base else "try_errors"] = errors

    def _rows(self, table: Any, condition: Any) -> dict[int, Any]:
        found = self._connection.execute(select(table).where(condition).order_by(table.c.id))
        return {row["id"]: row for row in found.mappings()}

    def header(self) -> dict[str, Any]:
        def entry(model: Any, row: Any, **more: object) -> dict[str, Any]:
            return {name: row[name] for name in model.model_fields if name in row} | more

        def column(row: Any) -> dict[str, Any]:
            column_workers = self._workers[row["id"]].values()
            listed = [
                entry(export_format.WorkerEntry, x, registered=self._aten.get(x["aten_id"], ())) for x in column_workers
            ]
            return entry(export_format.ColumnEntry, row, workers=listed)

        run = self._run
        count = select(func.count()).select_from(results).where(results.c.backend_id.in_(self._columns))
        return {"format": export_format.NAME, "version": export_format.VERSION} | entry(
            export_format.HeaderLine,
            vars(run),
            selection=run.selection.to_json(),
            started=run.started.isoformat(),
            finished=run.finished and run.finished.isoformat(),
            left_out=[vars(each) for each in run.left_out],
            columns=list(map(column, self._columns.values())),
            expectations=[entry(export_format.ExpectationEntry, row) for row in self._expectations.values()],
            absent=list(self._absent()),
            results=self._connection.scalar(count),
        )

    def _absent(self) -> Iterator[dict[str, Any]]:
        tried = schema.retry_results
        facts = [cases.c.name.label("case"), *CASE_COLUMNS[1:]]
        found = select(*facts).join_from(tried, cases, cases.c.id == tried.c.case_id)
        found = found.where(~exists().where(same_result(tried)).correlate(tried))
        for position, (key, column) in enumerate(self._columns.items()):
            for row in self._connection.execute(found.where(tried.c.backend_id == key)).mappings():
                yield {**row, "column": position, **self._retried[column["name"], row["case"]]}

    def results(self) -> Iterator[dict[str, Any]]:
        message, promise, excuse = texts.alias(), texts.alias(), excuses.alias()
        source = JOINED.outerjoin(message, message.c.id == results.c.message_id)
        source = source.outerjoin(promise, promise.c.id == results.c.promise_id).outerjoin(excuse, same_result(excuse))
        plain = [cases.c.name.label("case"), *CASE_COLUMNS[1:]]
        plain += [*(results.c[x] for x in _PLAIN), message.c.text.label("message"), promise.c.text.label("promise")]
        coded = (*(results.c[name] for name in ("worst", "detail", "aten_id", "worker_id")), excuse.c.expectation_id)
        names = [each.name for each in plain]
        expectation_at = {key: n for n, key in enumerate(self._expectations)}
        for position, (key, column) in enumerate(self._columns.items()):
            worker_at = {worker: n for n, worker in enumerate(self._workers[key])}
            found = select(*plain, *coded).select_from(source).where(results.c.backend_id == key)
            rows = self._connection.execute(found, execution_options={"yield_per": _ROWS_PER_FETCH})
            for *facts, worst, detail, aten, worker, expectation in rows:
                line = dict(zip(names, facts, strict=True), column=position, aten=self._aten.get(aten))
                line |= {"worst": worst and json.loads(worst), "detail": detail and json.loads(detail)}
                line |= {"worker": worker_at.get(worker), "expectation": expectation_at.get(expectation)}
                line |= self._retried.get((column["name"], facts[0]), {})
                yield {name: value for name, value in line.items() if value is not None}

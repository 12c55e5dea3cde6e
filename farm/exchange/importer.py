"""Stores an exported run, or a JUnit report, as a run."""

from __future__ import annotations

import re
import socket
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, islice, repeat
from operator import attrgetter
from pathlib import Path
from typing import cast

from farm.analysis.diff import ResultSummary
from farm.analysis.diff.classify import is_flaky
from farm.model import AXES, Case, Detail, Result, Verdict, Worker, WorstElement
from farm.model.errors import UsageError
from farm.model.query import KEYS
from farm.run.summary import summarize_run
from farm.store import excuses, lifecycle, retries, runs, schema
from farm.store.database import Database
from farm.store.lifecycle import RunHeader
from farm.store.retries import Retry
from farm.store.runs import Omission, Run
from farm.store.writer import ColumnAdded, ListingDone, ResultsReceived, RunWriter, WorkerJoined, add_cases
from farm.system import git

from . import export_reader, junit
from .export_format import CaseEntry, ColumnEntry, HeaderLine, ResultLine

_RESULTS_PER_WRITE = 10_000
_CASE_FIELDS = attrgetter("case", "suite", "op", *AXES)


def import_export(database: Database, path: Path, name: str | None = None) -> tuple[Run, list[str]]:
    """Gives the run, and the columns that were news. A run that is here already gains those that it lacks."""
    opening = export_reader.read_header(path)
    here = next(iter(runs.where(database, schema.runs.c.key == opening.key, 1)), None)
    unfinished = lifecycle.unfinished_columns(database, here) if here else []
    whole = set(here.backends) - set(unfinished) if here and here.finished else set()
    news = [x.name for x in opening.columns if x.name not in whole]
    if here and here.pruned:
        raise UsageError(f"{path} holds run {here.id}, which was pruned here. Use it with another --db.")
    if here and not news:
        return here, []
    # Nothing is stored of a file that is damaged anywhere.
    for _ in export_reader.read_results(path):
        pass
    if here and here.state == "running":
        raise UsageError(f"{path} holds run {here.id}, which is running here. Try again when it has ended.")
    hold = lifecycle.take_over(database, here) if here else lifecycle.begin(database, _header(opening, name))
    if hold is None:
        raise UsageError(f"{path} holds a run that another process is writing. Try again.")
    lifecycle.replan(database, [here.backends[x] for x in unfinished if x in news] if here else [])
    writer = RunWriter(database, hold.run_id)
    columns = {n: column for n, column in enumerate(opening.columns) if column.name in news}
    staff = {n: list(_workers(column)) for n, column in columns.items()}
    writer.write(
        [*(ColumnAdded(x.name, x.kind) for x in columns.values()), *(x for each in staff.values() for x in each)]
    )
    run = runs.find(database, str(hold.run_id))
    expectations = excuses.restore_expectations(database, run, [vars(each) for each in opening.expectations])
    lines = (line for line in export_reader.read_results(path) if line.column in columns)
    while batch := list(islice(lines, _RESULTS_PER_WRITE)):
        writer.write(
            [
                _heard(columns[column].name, None if worker is None else staff[column][worker], list(some))
                for (column, worker), some in groupby(batch, attrgetter("column", "worker"))
            ]
        )
        excused = [
            (columns[x.column].name, x.case, expectations[x.expectation]) for x in batch if x.expectation is not None
        ]
        excuses.restore(database, run, excused)
        retries.record(database, run, [x for line in batch for x in _retrials(columns[line.column].name, line)])
        lifecycle.heartbeat(database, hold)
    absent = [entry for entry in opening.absent if entry.column in columns]
    add_cases(database, map(_case, absent))
    retries.record(database, run, [x for entry in absent for x in _retrials(columns[entry.column].name, entry)])
    writer.write([ListingDone(column.name) for column in columns.values() if column.listed])
    summarize_run(database, hold.run_id, own=())
    notes = dict.fromkeys([*(here.notes if here else ()), *opening.notes])
    left_out = [Omission(each.why, each.ops) for each in opening.left_out]
    lifecycle.end(database, hold, list(notes), left_out, opening.state == "interrupted", opening.finished)
    return runs.find(database, str(hold.run_id)), news


def _header(opening: HeaderLine, name: str | None) -> RunHeader:
    # A file must not choose the cluster to which `--resume` would send this host's token.
    selection = opening.selection.model_dump(exclude={"address"}, exclude_unset=True)
    checkout = git.GitState(opening.commit, opening.branch, opening.dirty)
    return RunHeader(
        selection, name or opening.name, opening.seed, checkout, opening.started, opening.key, opening.farm_version
    )


def _workers(column: ColumnEntry) -> Iterator[WorkerJoined]:
    for each in column.workers:
        facts = each.model_dump(exclude={"number", "registered"})
        yield WorkerJoined(column.name, Worker(column.name, **facts, registered=tuple(each.registered)), each.number)


def _heard(column: str, worker: WorkerJoined | None, lines: Sequence[ResultLine]) -> ResultsReceived:
    def result(x: ResultLine) -> Result:
        worst = WorstElement(*x.worst) if x.worst else None
        verdict = Verdict(x.status, x.message, x.reason, x.rule, x.error, x.ulp, worst, cast("Detail | None", x.detail))
        return Result(x.case, verdict, x.duration, x.digest, x.aten, x.promise, x.log)

    return ResultsReceived(column, worker, list(map(_case, lines)), list(map(result, lines)))


def _case(entry: CaseEntry) -> Case:
    return Case(*_CASE_FIELDS(entry))


def _retrials(column: str, line: CaseEntry) -> Iterator[Retry]:
    for on_base, tries, errors in ((False, line.tries, line.try_errors), (True, line.base_tries, line.base_try_errors)):
        if tries is not None:
            sides = [
                ResultSummary(*each, error) for each, error in zip(tries, chain(errors, repeat(None)), strict=False)
            ]
            first = (
                [ResultSummary(line.status, line.reason, line.digest)]
                if isinstance(line, ResultLine) and not on_base
                else []
            )
            yield Retry(column, line.case, on_base, sides, is_flaky([*first, *sides]))


def import_junit(database: Database, path: Path, backend: str, name: str | None, suite: str | None) -> Run:
    """As a run of this folder's commit."""
    column = backend.strip().lower()
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}(\.[a-z0-9_-]{1,60})?", column) or column.partition(".")[0] in KEYS:
        raise UsageError("--backend takes a letter and then up to 39 letters, digits, - or _, and not a query key.")
    cases, results = zip(*junit.read(path, suite), strict=True)
    selection = {"suites": [cases[0].suite], "backends": [column], "query": "", "depth": "standard", "timeout": 60.0}
    hold = lifecycle.begin(database, RunHeader(selection | {"imported": path.name}, name, 0, git.current_state()))
    worker = WorkerJoined(column, Worker(column, socket.gethostname(), device="imported"))
    entries = [ColumnAdded(column, "imported"), ResultsReceived(column, worker, cases, results), ListingDone(column)]
    RunWriter(database, hold.run_id).write(entries)  # type: ignore[arg-type]
    summarize_run(database, hold.run_id, [column])
    lifecycle.end(database, hold)
    return runs.find(database, str(hold.run_id))

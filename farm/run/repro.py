"""Finds a stored case again, and has a worker reproduce it."""

from __future__ import annotations

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass

from farm.model import FAILURES, Case, Worker, registry
from farm.model.config import Config
from farm.model.errors import UsageError
from farm.model.protocol import Repro
from farm.model.pytests import teardown_case
from farm.model.query import Query, Term
from farm.store import history, runs
from farm.store.database import Database

from .fleet import Fleet, WorkerHandle, assign_columns, usable_workers
from .interrupt import Interrupted, stop_requests
from .listings import Lister
from .request import Priority, local_path


@dataclass(frozen=True)
class ReproTarget:
    """A case, the column to try it on, and the run that says how to make it."""

    case: str
    column: str
    run: runs.Run


def find_target(database: Database, typed: str, backend: str | None, run: str | None) -> ReproTarget:
    name = history.case_named(database, typed)
    past = history.case_history(database, name)
    stored = history.run_with(database, name, past, run)
    if report := stored.selection.get("imported"):
        raise UsageError(
            f"run {stored.id} was imported from {report}, so only the tool that wrote that can run {name}."
        )
    if name == teardown_case(name.partition("/")[0]).id:
        raise UsageError(f"{name} is the teardown of shared fixtures. Run their tests under pytest to see it fail.")
    failed_on = [x.backend for x in past if x.run_id == stored.id and x.status in FAILURES]
    if backend is None and not failed_on:
        raise UsageError(f"{name} failed on no backend in run {stored.id}. Name one to try with -b.")
    asked = (backend or failed_on[0]).strip().lower()
    return ReproTarget(name, next((x for x in failed_on if x.partition(".")[0] == asked), asked), stored)


def reproduce(seen: ReproTarget, config: Config, budget: float, address: str | None = None) -> tuple[Repro, Worker]:
    suite = seen.case.partition("/")[0]
    specs = [
        registry.find_suites([registry.typed_suite(name, local_path(given, seen.run))])[0]
        for name, given in registry.stored_suites(seen.run.selection).items()
        if name == suite
    ]
    backends = config.select([seen.column.partition(".")[0]])
    with stop_requests() as stop, _fleet(address, stop) as fleet:
        found = assign_columns(
            usable_workers(fleet.gather(backends, tuple(specs), seen.run.seed, seen.run.selection["timeout"]))
        )
        if not found:
            raise UsageError(f"no host of the cluster offers {seen.column}. See `farm cluster status`.")
        member = found.get(seen.column, next(iter(found.values())))[0]
        if member.problem:
            raise UsageError(f"{seen.column} cannot run here: {member.problem}. {member.advice}".strip())
        return _until_stopped(member, _listed(member, seen), budget, stop, fleet), member.survey.worker


def _fleet(address: str | None, stop: threading.Event) -> AbstractContextManager[Fleet]:
    if address is None:
        return Fleet(registry.start_supervisor, stop)
    from farm.cluster.fleet import ray_fleet

    # Someone is waiting for it.
    return ray_fleet(address, "a repro", Priority.CHECK, stop)


def _listed(member: WorkerHandle, seen: ReproTarget) -> Case:
    lister = Lister(Query(seen.case, (Term("case", ":", (seen.case.lower(),)),)), seen.run.selection["depth"])
    for catalogue in member.survey.catalogues:
        groups = list(filter(lister.query.may_select, catalogue.groups))
        for case in lister.cases(member.supervisor, catalogue, groups):
            if case.id == seen.case:
                return case
    raise UsageError(f"the suite no longer has the case {seen.case}. It or torch has changed since run {seen.run.id}.")


def _until_stopped(member: WorkerHandle, case: Case, budget: float, stop: threading.Event, fleet: Fleet) -> Repro:
    with ThreadPoolExecutor(1) as thread:
        work = thread.submit(member.supervisor.reproduce, case, budget)
        while not wait([work], timeout=0.1).done:
            if stop.is_set():
                fleet.close()
                raise Interrupted
        return work.result()

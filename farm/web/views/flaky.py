"""The cases that have both passed and failed on the same code and inputs."""

from __future__ import annotations

from dataclasses import dataclass

from farm.model import Status
from farm.model.errors import UsageError
from farm.model.query import CASE_KEYS, Query
from farm.store.flaky import Flake, flakes

from .parameters import Db, Page, Paged, Search


@dataclass(frozen=True)
class FlakyCase:
    """`runs` are those in which it flaked, newest first. `tries` are its retrials in the newest."""

    case: str
    backend: str
    runs: list[int]
    tries: list[Status]


@dataclass(frozen=True)
class Flaky(Paged):
    cases: list[FlakyCase]


def flaky(database: Db, query: Search, window: Page) -> Flaky:
    """The cases that both passed and failed when they were tried again, over all runs. The most frequent are first."""
    for term in query.terms:
        if term.key not in (*CASE_KEYS, "backend") or term.key == "aten":
            raise UsageError(f"{term.key}: is about one run, and flaky cases are of all. Search by case or backend.")
    found = [flake for flake in flakes(database) if _matches(query, flake)]
    shown = [FlakyCase(x.case.id, x.backend, x.runs, x.tries) for x in window.of(found)]
    return Flaky(*window.paged(len(found)), shown)


def _matches(query: Query, flake: Flake) -> bool:
    names = (flake.backend, flake.backend.partition(".")[0])
    on_backend = all(any(map(term.names, names)) != term.negated for term in query.only("backend").terms)
    return on_backend and query.about_cases().selects(flake.case)

"""Gives a shard's ordinary tests what pytest's own loop would: their order, and which test comes next.

pytest keeps a fixture only while the next test needs it. An executor sees one case at a time, and is killed
without notice, so it could not tell by itself when to tear anything down.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from farm.ordinary_tests import TEST
from farm.protocol import GaveUp, Supervisor
from farm.words import Case, Result


class Lookahead:
    """A supervisor that differs from the one given only in how it runs tests."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    def __getattr__(self, name: str) -> Any:
        return getattr(self._supervisor, name)

    def run(self, cases: Sequence[Case]) -> Iterator[list[Result] | GaveUp]:
        order = sorted(range(len(cases)), key=lambda n: _position(cases[n]))
        ordered = [cases[n] for n in order]
        places, finished, given = iter(order), dict[int, Result](), 0
        for batch in self._supervisor.run([_before(*pair) for pair in zip_longest(ordered, ordered[1:])]):
            if isinstance(batch, GaveUp):
                yield batch
                continue
            # The caller gets results in the order in which it gave the cases.
            finished.update((next(places), result) for result in batch)
            ready = []
            while given in finished:
                ready.append(finished.pop(given))
                given += 1
            if ready:
                yield ready


def next_test(case: Case) -> str | None:
    """The id of the test that the same executor will be given next, if there is one."""
    return str(case.recipe[1]) if case.recipe and len(case.recipe) > 1 else None


def _position(case: Case) -> tuple[str, int]:
    return (case.suite, int(case.recipe[0])) if case.variant == TEST and case.recipe else ("", 0)


def _before(case: Case, following: Case | None) -> Case:
    if case.variant != TEST or following is None or following.suite != case.suite:
        return case
    return replace(case, recipe=(_position(case)[1], following.id))

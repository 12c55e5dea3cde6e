"""Compares the backends of one run, operator by operator."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter

from farm.model import FAILURES, JUDGED, Status
from farm.store.results import ResultStatus

#: What one backend made of a case, and the digest of its inputs.
StatusAndDigest = tuple[Status, int | None]


@dataclass
class Row:
    suite: str
    op: str
    statuses: defaultdict[str, Counter[Status]] = field(default_factory=lambda: defaultdict(Counter))
    #: Cases that one backend passes and another fails, on the same input bits.
    disagreements: int = 0
    #: Cases whose input bits differ between backends, which makes them separate experiments.
    unlike_inputs: int = 0

    @property
    def failures(self) -> int:
        return sum(counts[status] for counts in self.statuses.values() for status in FAILURES)

    @property
    def backends_judged(self) -> int:
        return sum(any(counts[status] for status in JUDGED) for counts in self.statuses.values())


def matrix(sightings: Iterable[ResultStatus]) -> list[Row]:
    """A row for each operator, from sightings that come case by case.

    Disagreements come first. Then come other failures, and then the operators that most backends ran.
    """
    rows: dict[tuple[str, str], Row] = {}
    for _, group in groupby(sightings, attrgetter("case_id")):
        case = list(group)
        key = (case[0].suite, case[0].op)
        row = rows.get(key) or rows.setdefault(key, Row(*key))
        for sighting in case:
            row.statuses[sighting.backend][sighting.status] += 1
        outcomes = [(sighting.status, sighting.digest) for sighting in case]
        row.disagreements += disagree(outcomes)
        row.unlike_inputs += inputs_differ(outcomes)
    return sorted(rows.values(), key=sort_key)


def sort_key(row: Row) -> tuple[int, int, int, str, str]:
    return -row.disagreements, -row.failures, -row.backends_judged, row.suite, row.op


def disagree(outcomes: Sequence[StatusAndDigest]) -> bool:
    """Whether one backend passes a case and another fails it, on the same input bits."""
    passed = {digest for status, digest in outcomes if status == "pass"}
    # A crash leaves no digest.
    return any(passed and digest in (None, *passed) for status, digest in outcomes if status in FAILURES)


def inputs_differ(outcomes: Sequence[StatusAndDigest]) -> bool:
    """Whether the backends had different input bits."""
    return len({digest for _, digest in outcomes} - {None}) > 1

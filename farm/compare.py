"""Compares the backends of one run, operator by operator."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter

from farm.store.results import Sighting
from farm.words import FAILURES, JUDGED, Status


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


def matrix(sightings: Iterable[Sighting]) -> list[Row]:
    """A row for each operator, from sightings that come case by case.

    Disagreements come first. Then come the operators that several backends ran, and then other failures.
    """
    rows: dict[tuple[str, str], Row] = {}
    for _, group in groupby(sightings, attrgetter("case_id")):
        case = list(group)
        key = (case[0].suite, case[0].op)
        row = rows.get(key) or rows.setdefault(key, Row(*key))
        for sighting in case:
            row.statuses[sighting.backend][sighting.status] += 1
        passed = {s.digest for s in case if s.status == "pass"}
        # A crash leaves no digest.
        row.disagreements += any(passed and s.digest in (None, *passed) for s in case if s.status in FAILURES)
        row.unlike_inputs += len({s.digest for s in case} - {None}) > 1
    return sorted(rows.values(), key=lambda r: (-r.disagreements, -r.backends_judged, -r.failures, r.suite, r.op))

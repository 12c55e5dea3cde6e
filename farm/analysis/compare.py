"""Compares the backends of one run, operator by operator."""

from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter

from farm.model.matrix import ResultStatus, Row, disagree, inputs_differ


def matrix(statuses: Iterable[ResultStatus]) -> list[Row]:
    """One row for each operator. `statuses` must be ordered by case.

    Rows with disagreements come first, then those with other failures, then those that most backends ran.
    """
    rows: dict[tuple[str, str], Row] = {}
    for _, group in groupby(statuses, attrgetter("case_id")):
        case = list(group)
        key = (case[0].suite, case[0].op)
        row = rows.get(key) or rows.setdefault(key, Row(*key))
        for result in case:
            row.statuses[result.backend][result.status] += 1
        outcomes = [(result.status, result.digest) for result in case]
        row.disagreements += disagree(outcomes)
        row.unlike_inputs += inputs_differ(outcomes)
    return sorted(rows.values(), key=sort_key)


def sort_key(row: Row) -> tuple[int, int, int, str, str]:
    return -row.disagreements, -row.failures, -row.backends_judged, row.suite, row.op

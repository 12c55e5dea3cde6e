"""Groups failures by cause, in three steps.

First, the failures of one operator are split by symptom and by trigger. Second, backends that fail the same cases are
joined. Third, an operator joins a simpler one whose ATen ops it also dispatches. For example, failures of `softmin`
join those of `softmax`.
"""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from farm.model.pytests import TEST

from .programs import UNINFORMATIVE_OPS, Signature, by_signature, families
from .table import Failure, ResultTable, Rows
from .triggers import Trigger, infer_trigger

# One fault in a kernel can show as any of these, depending on what the stray memory held.
WRONG_ANSWERS = ("values", "accuracy", "gradient", "unwritten", "out-of-bounds", "race", "input-changed")
# These come from something that several operators or tests use: a source, a fixture, an import.
_SHARED = ("build", "setup", "teardown", "collection")
# An ATen op belongs to a cause if this share of its failures dispatch it. A few cases take another path.
_COMMON_SHARE = 0.8
# Two sets of failing cases, or of ATen ops, are the same for grouping if they overlap by this share.
_OVERLAP = 0.5
# A cause whose trigger is right less often than this may hide two bugs, so a split is tried.
_VAGUE_PRECISION = 0.5
# The trigger for a split may leave this share of the failures to the other part.
_SPLIT_SLACK = 0.85
# Each part needs this many failures, and one in so many of all. Fewer would fit some trigger by chance.
_SMALLEST_PART, _SMALLEST_PART_ONE_IN = 3, 20
# A split is kept if both triggers reach this precision, and this many times that of the whole.
_SHARP_PRECISION, _SHARP_GAIN = 0.3, 2
# It may also be kept if neither trigger covers this share of the other part's failures.
_SEPARATE_SHARE = 0.3
# A cause follows from another only if this share of its failures meet each of the other's conditions.
_INHERITED_SHARE = 1 / 3
# A cause that fails at this rate, and this many times as often as another, has a bug of its own.
_OWN_BUG_RATE, _OWN_BUG_FACTOR = 0.5, 4
#: The `op` of programs whose failures need no particular op.
ANY_OP = "program"
_NONE: Rows = np.zeros(0, np.int64)


def symptom_of(failure: Failure) -> str:
    """Failures with different symptoms never share a finding. Nor do those that begin at different stages."""
    return f"{_symptom(failure)} in {failure.stage}" if failure.stage else _symptom(failure)


def _symptom(failure: Failure) -> str:
    if failure.reason in WRONG_ANSWERS:
        return "wrong answer"
    if failure.status == "crash":
        return "crash" + "".join(f" by {name}" for name in re.findall(r"SIG[A-Z]+", failure.message)[:1])
    if failure.reason in ("raised", *_SHARED):
        return f"{failure.reason}: {re.sub(r'[-0-9][-0-9., ]*', 'N ', failure.message)[:80]}"
    return failure.reason or failure.status


@dataclass(eq=False)
class Cause:
    """Failures of one operator with one cause, and that operator's passes on the same backends."""

    outcomes: ResultTable
    suite: str
    #: For programs of several ops: the ATen op that the failures point to.
    op: str
    symptom: str
    failures: list[Failure]
    passing: dict[str, Rows]
    #: For programs that were shrunk: what they all need.
    signature: Signature | None = None
    #: The causes in other operators that follow from this one.
    dependents: list[Cause] = field(default_factory=list)

    @property
    def in_torch(self) -> bool:
        """One failure is enough: a backend's own failures never join torch's, but those of plain `cpu` do."""
        return any(failure.in_torch for failure in self.failures)

    @cached_property
    def failing_rows(self) -> Rows:
        return np.array([failure.row for failure in self.failures], np.int64)

    @property
    def passing_rows(self) -> Rows:
        return np.concatenate(list(self.passing.values()))

    @cached_property
    def trigger(self) -> Trigger:
        return infer_trigger(self.outcomes.cases, self.failing_rows, self.passing_rows)

    @cached_property
    def common_ops(self) -> frozenset[str]:
        """The ATen ops that nearly all of its failures dispatch."""
        if self.signature:
            return self.signature.ops
        counts: Counter[str] = Counter()
        for aten, times in Counter(failure.aten for failure in self.failures).items():
            counts.update(dict.fromkeys(families(aten), times))
        common = frozenset(name for name, count in counts.items() if count >= _COMMON_SHARE * len(self.failures))
        return common - UNINFORMATIVE_OPS or common


def group_by_cause(outcomes: ResultTable) -> list[Cause]:
    by_op: defaultdict[tuple[str, str, str, str | None], list[Cause]] = defaultdict(list)
    for whole in _by_operator(outcomes):
        for part in [whole] if whole.signature else _split(whole):
            _join_backends(by_op[part.suite, part.op, part.symptom, part.failures[0].known], part)
    alike: defaultdict[tuple[str, str | None, bool], list[Cause]] = defaultdict(list)
    for (_, _, symptom, known), found in by_op.items():
        for cause in found:
            alike["" if known else symptom, known, cause.in_torch and not known].append(cause)
    return [cause for found in alike.values() for cause in _join_operators(found)]


def _by_operator(outcomes: ResultTable) -> Iterator[Cause]:
    table = outcomes.cases
    units = table.values["suite"] * len(table.levels["op"]) + table.values["op"]
    passing: dict[tuple[str, int], Rows] = {}
    for backend, passes in outcomes.passes.items():
        rows = passes.rows[np.argsort(units[passes.rows], kind="stable")]
        found, starts = np.unique(units[rows], return_index=True)
        passing |= {(backend, int(unit)): part for unit, part in zip(found, np.split(rows, starts[1:]), strict=False)}
    grouped: defaultdict[tuple[str, int, str, str | None, bool], list[Failure]] = defaultdict(list)
    for failure in outcomes.failures:
        # The programs of a suite form one unit, with a negative number, until `_of_programs` splits them.
        is_program = table.is_program(failure.row) and failure.aten
        unit = -1 - int(table.values["suite"][failure.row]) if is_program else int(units[failure.row])
        grouped[failure.backend, unit, symptom_of(failure), failure.known, failure.in_torch].append(failure)
    for (backend, unit, symptom, *_), failures in grouped.items():
        if unit < 0:
            yield from _of_programs(outcomes, backend, symptom, failures)
        else:
            suite, op = (table.word(axis, failures[0].row) for axis in ("suite", "op"))
            yield Cause(outcomes, suite, op, symptom, failures, {backend: passing.get((backend, unit), _NONE)})


def _of_programs(outcomes: ResultTable, backend: str, symptom: str, failures: list[Failure]) -> Iterator[Cause]:
    """Groups shrunk programs by their signatures, and blames the others on ATen ops.

    The op whose presence best predicts failure takes all of those that dispatch it. This repeats for the rest.
    """
    table, passes = outcomes.cases, outcomes.passes[backend]
    suite = table.word("suite", failures[0].row)
    programs = table.values["suite"][passes.rows] == table.values["suite"][failures[0].row]
    passing: defaultdict[str, list[int]] = defaultdict(list, {ANY_OP: passes.rows[programs].tolist()})
    for row, key in zip(passes.rows[programs].tolist(), passes.aten[programs].tolist(), strict=True):
        for name in _names(outcomes.aten_sets.get(key, ())):
            passing[name].append(row)

    def cause(op: str, members: list[Failure], signature: Signature | None = None) -> Cause:
        return Cause(outcomes, suite, op, symptom, members, {backend: np.array(passing[op], np.int64)}, signature)

    for signature, members in by_signature([x for x in failures if x.shrunk]).items():
        shared = (x for x in set.intersection(*(_names(x.aten) for x in members)) if families([x]) <= signature.ops)
        yield cause(min(shared, key=lambda name: (len(passing[name]), name), default=ANY_OP), members, signature)
    left = {failure: _names(failure.aten) for failure in failures if not failure.shrunk}
    while left:
        counts = Counter(name for names in left.values() for name in sorted(names))
        suspect = max(counts, key=lambda name: counts[name] / math.sqrt(counts[name] + len(passing[name])))
        yield cause(suspect, [failure for failure, names in left.items() if suspect in names])
        left = {failure: names for failure, names in left.items() if suspect not in names}


def _names(aten: Iterable[str]) -> set[str]:
    return {name.partition(".")[0] for name in aten}


def _split(whole: Cause) -> Iterator[Cause]:
    """Splits a cause if two triggers explain its failures far better than one does."""

    def part(keep: np.ndarray) -> Cause:
        failures = [failure for failure, kept in zip(whole.failures, keep, strict=True) if kept]
        return Cause(whole.outcomes, whole.suite, whole.op, whole.symptom, failures, whole.passing)

    table, count = whole.outcomes.cases, len(whole.failures)
    if count >= 2 * _SMALLEST_PART and whole.trigger.precision < _VAGUE_PRECISION and not whole.failures[0].known:
        by_reason = np.array([failure.reason == "accuracy" for failure in whole.failures])
        sharpest = infer_trigger(table, whole.failing_rows, whole.passing_rows, slack=_SPLIT_SLACK)
        for first in (sharpest.holds(table, whole.failing_rows), by_reason):
            if min(first.sum(), count - first.sum()) < max(_SMALLEST_PART, count / _SMALLEST_PART_ONE_IN):
                continue
            one, rest = part(first), part(~first)
            # If one part's trigger also covers the other part, they are degrees of one bug.
            shared = max(a.trigger.holds(table, b.failing_rows).mean() for a, b in ((one, rest), (rest, one)))
            axes = [{condition.axis for condition in x.trigger.conditions} for x in (one, rest)]
            needed = max(_SHARP_PRECISION, _SHARP_GAIN * whole.trigger.precision)
            sharp = min(one.trigger.precision, rest.trigger.precision) > needed
            separate = shared < _SEPARATE_SHARE and (first is by_reason or not whole.trigger.conditions)
            if axes[0] != axes[1] and all(axes) and (sharp or separate):
                yield one
                yield from _split(rest)
                return
    yield whole


def _join_backends(found: list[Cause], new: Cause) -> None:
    """Two backends that fail mostly the same cases of one operator share a finding."""
    rows = set(new.failing_rows.tolist())
    for position, old in enumerate(found):
        theirs = set(old.failing_rows.tolist())
        if new.passing.keys() - old.passing.keys() and len(rows & theirs) >= _OVERLAP * max(len(rows), len(theirs)):
            passing = old.passing | new.passing
            found[position] = replace(old, failures=old.failures + new.failures, passing=passing)
            return
    found.append(new)


def _join_operators(found: list[Cause]) -> list[Cause]:
    """Joins each cause to the simpler one whose trigger fits it best. Causes with one expectation are joined."""
    leads: list[Cause] = []
    for cause in sorted(found, key=lambda x: (len(x.common_ops), -x.trigger.precision, len(x.op), x.op)):
        if able := [lead for lead in leads if _explains(lead, cause)]:
            fits = [lead.trigger.holds(cause.outcomes.cases, cause.failing_rows).mean() for lead in able]
            able[int(np.argmax(fits))].dependents.append(cause)
        else:
            leads.append(cause)
    return leads


def _explains(lead: Cause, other: Cause) -> bool:
    if lead.failures[0].known:
        return True
    backends = lead.passing.keys() & other.passing.keys()
    first = lead.failures[0]
    is_test = lead.outcomes.cases.word("variant", first.row) == TEST
    shared = first.reason in _SHARED or (is_test and first.reason == "raised")
    if shared and backends and first.message == other.failures[0].message:
        return True
    # A shrunk program needs all that is left of it, so it is a cause of its own unless it is just one op.
    if lead.signature or (other.signature and (other.signature.features or other.common_ops != lead.common_ops)):
        return False
    is_same_op = (lead.suite, lead.op) == (other.suite, other.op)
    is_raw = first.raw_kernel or other.failures[0].raw_kernel
    if is_same_op or is_raw or not (backends and lead.common_ops & other.common_ops):
        return False
    ours, theirs = lead.common_ops, other.common_ops
    if not ours <= theirs and len(ours & theirs) < _OVERLAP * len(ours | theirs):
        return False
    table, rows = lead.outcomes.cases, other.failing_rows
    if not np.isin(table.values["dtype"][rows], table.values["dtype"][lead.failing_rows]).any():
        return False
    # Inside a composite operator the faulty op sees other sizes and layouts, so those need not match.
    direct = ours == theirs
    axes = ("dtype", "variant", "values", "layout") if direct else ("dtype", "variant", "values")
    carried = (condition for condition in lead.trigger.conditions if condition.axis in axes)
    if any(condition.holds(table, rows).mean() < _INHERITED_SHARE for condition in carried):
        return False
    # If the other fails nearly always, and the lead only sometimes, then the other has a bug of its own.
    rates = [len(x.failures) / (len(x.failures) + len(x.passing_rows)) for x in (lead, other)]
    return not (direct or lead.trigger.conditions) or rates[1] < max(_OWN_BUG_RATE, _OWN_BUG_FACTOR * rates[0])

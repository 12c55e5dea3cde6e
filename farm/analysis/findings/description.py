"""Describes a cause as a finding."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import get_args

import numpy as np

from farm.model import Reason, registry
from farm.model.finding import Finding, Severity
from farm.model.pytests import TEST

from .causes import ANY_OP, Cause
from .table import Failure
from .triggers import infer_trigger

# A finding's query must stay below the limit on a query's values, and it names cases only if they are very few.
_MOST_OPS_NAMED, _MOST_CASES_NAMED = 150, 2
_MEMORY = ("out-of-bounds", "unwritten", "race", "input-changed", "aliased")
_SYMPTOMS = {
    "values": "wrong values",
    "accuracy": "inaccurate values",
    "gradient": "wrong gradients",
    "out-of-bounds": "touches memory out of bounds",
    "unwritten": "leaves output unwritten",
    "race": "a race",
    "input-changed": "changes its input",
    "aliased": "returns memory that is not its own",
    "not-raised": "accepts an invalid call",
    "raised": "raises",
    "build": "does not build",
    "assertion": "fails an assertion",
    "setup": "fails in setup",
    "teardown": "fails in teardown",
    "collection": "cannot be collected",
    "unexpected-pass": "passes against a strict xfail",
    "timeout": "hangs",
}


def all_failures(cause: Cause) -> list[Failure]:
    return [failure for part in (cause, *cause.dependents) for failure in part.failures]


def candidate_ids(cause: Cause) -> Iterator[str]:
    """Ids for a new finding. The first depends on the fewest facts, so that other databases give the same id."""
    # A test's name ends with the part that tells it from its neighbours.
    is_test = cause.outcomes.cases.word("variant", cause.failures[0].row) == TEST
    name = cause.op.rpartition(".")[2] if is_test else cause.op.removeprefix("nn.functional.")
    slug = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-_")[:32]
    axes = " ".join(condition.axis for condition in cause.trigger.conditions)
    for more in ("", axes, *(f"{axes} {n}" for n in range(1000))):
        identity = f"{cause.suite} {cause.op} {cause.symptom} {more}".encode(errors="replace")
        yield f"{slug}-{hashlib.sha256(identity).hexdigest()[:6]}"


def describe_cause(cause: Cause, id: str, first_run: int) -> Finding:
    table, parts, failures = cause.outcomes.cases, (cause, *cause.dependents), all_failures(cause)
    backends = sorted({failure.backend for failure in failures})
    reasons = Counter(failure.reason for failure in failures if failure.reason)
    statuses = sorted({failure.status for failure in failures})
    severity, what = _severity(cause, statuses, reasons)
    example = _example(cause, what)
    cases = _cases_query(parts)
    outcome = f"reason:{','.join(sorted(reasons))}" if statuses == ["fail"] else f"status:{','.join(statuses)}"
    name = _program_name(cause) if table.is_program(example.row) else cause.op.removeprefix("nn.functional.")
    return Finding(
        id,
        severity,
        _SYMPTOMS.get(what, what if severity == "crash" else f"wrong {what}"),
        cause.trigger.sentence(f"{name} on {' and '.join(sorted(cause.passing))}"),
        cause.suite,
        list(dict.fromkeys(part.op for part in parts)),
        backends,
        _right_on(cause, backends),
        len(failures),
        list(statuses),
        [reason for reason, _ in reasons.most_common()],
        f"backend:{','.join(backends)} {cases} {outcome}",
        cases,
        table.names[example.row],
        example.backend,
        example.message,
        example.known,
        first_run,
        in_torch=any(part.in_torch for part in parts),
        stage=example.stage,
        program=example.shrunk["source"] if example.shrunk else "",
    )


def _program_name(cause: Cause) -> str:
    needs = [*sorted(cause.signature.ops), *cause.signature.features] if cause.signature else [cause.op]
    *first, last = needs or ["no ATen op"]
    return f"a program with {', '.join(first)} and {last}" if first else f"a program with {last}"


def sort_key(finding: Finding, run_id: int) -> tuple[object, ...]:
    """Sorts the most urgent first."""
    severity = get_args(Severity).index(finding.severity)
    return finding.known is not None, severity, finding.first_run != run_id, -finding.count, finding.id


def _severity(cause: Cause, statuses: Collection[str], reasons: Counter[Reason]) -> tuple[Severity, str]:
    """The severity, and the reason or symptom that gives it."""
    if "crash" in statuses or "timeout" in statuses:
        return "crash", cause.symptom if cause.symptom.startswith(("crash", "timeout")) else "crash"
    if memory := [reason for reason, _ in reasons.most_common() if reason in _MEMORY]:
        return "memory", memory[0]
    worse = [reason for reason, _ in reasons.most_common() if reason != "accuracy"]
    return ("wrong", worse[0]) if worse else ("accuracy", "accuracy")


def _example(cause: Cause, reason: str) -> Failure:
    """The best example has the finding's own reason and trigger, few hard axes, a common dtype and few elements."""
    table, rows = cause.outcomes.cases, cause.failing_rows
    outliers = set(rows[~cause.trigger.holds(table, rows)].tolist())

    def key(failure: Failure) -> tuple[object, ...]:
        row = failure.row
        words = [table.word(axis, row) for axis in ("variant", "layout", "values", "args", "dtype")]
        hard = sum(word not in ("plain", "forward", "contiguous", "sample", "uniform", "float32") for word in words)
        lines = failure.shrunk["source"].count("\n") if failure.shrunk else 0
        return failure.reason != reason, lines, row in outliers, hard, int(table.values["size"][row]), table.names[row]

    return min(cause.failures, key=key)


def _cases_query(parts: tuple[Cause, ...]) -> str:
    """A query that matches every failure, and as few passes as conditions on the axes allow."""
    table = parts[0].outcomes.cases
    failing = np.concatenate([part.failing_rows for part in parts])
    passing = np.concatenate([part.passing_rows for part in parts])
    suites = sorted({part.suite for part in parts})
    default_suites = [suite.name for suite in registry.find_suites([])]
    terms = [] if suites == default_suites else [f"suite:{','.join(suites)}"]
    if all(x.aten and table.is_program(x.row) and part.op != ANY_OP for part in parts for x in part.failures):
        terms.append(f"aten:{','.join(sorted({part.op for part in parts}))}")
    elif len(ops := sorted({table.word("op", row) for row in failing})) <= _MOST_OPS_NAMED:
        terms.append(f"op:{','.join(ops)}")
    conditions = infer_trigger(table, failing, passing, slack=0).conditions
    if len(set(failing.tolist())) <= _MOST_CASES_NAMED and not conditions and len(passing):
        return f"case:{','.join(sorted({table.names[row] for row in failing}))}"
    return " ".join([*terms, *(condition.term() for condition in conditions)])


def _right_on(cause: Cause, wrong_on: Collection[str]) -> list[str]:
    rows = np.unique(cause.failing_rows)
    table = cause.outcomes
    passing = (name for name, passes in table.passes.items() if name not in wrong_on and _overlap(rows, passes.rows))
    return [name for name in passing if not _overlap(rows, table.failing[name])]


def _overlap(rows: np.ndarray, ordered: np.ndarray) -> bool:
    places = np.searchsorted(ordered, rows)
    return bool((ordered[places[places < len(ordered)]] == rows[places < len(ordered)]).any())

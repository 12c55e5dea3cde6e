"""Turns pytest's reports of one test into a verdict."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pytest

from farm.model import Verdict
from farm.model.pytests import failure_verdict, last_error, one_line, skip_verdict


@dataclass(frozen=True)
class Phase:
    """A report as it was first logged. Other plugins change it afterwards."""

    when: str
    outcome: str
    message: str
    log: str
    #: The reason of its xfail, if it has one.
    xfail: str | None
    is_subtest: bool

    @classmethod
    def of(cls, report: pytest.TestReport | pytest.CollectReport) -> Phase:
        crash = getattr(report.longrepr, "reprcrash", None)
        log = "" if report.skipped or report.longrepr is None else report.longreprtext
        if isinstance(report.longrepr, tuple):
            message = report.longrepr[2]
        else:
            message = crash.message if crash else log and last_error(log)
        subtest = getattr(report, "context", None)
        if subtest is not None:
            given = (f"{key}={value}" for key, value in subtest.kwargs.items())
            message += f" ({' '.join(filter(None, ['in subtest', subtest.msg, *given]))})"
        xfail = getattr(report, "wasxfail", None)
        return cls(report.when or "", report.outcome, message, log, xfail, subtest is not None)


def verdict_of(phases: Sequence[Phase]) -> Verdict:
    verdict = _last_try(phases)
    if reruns := sum(phase.outcome == "rerun" for phase in phases):
        return replace(verdict, message="; ".join(filter(None, [verdict.message, f"this is its try {reruns + 1}"])))
    return verdict


def _last_try(phases: Sequence[Phase]) -> Verdict:
    for phase in phases:
        if phase.outcome == "failed":
            if phase.when == "call":
                return failure_verdict(phase.message)
            return failure_verdict(phase.message, "setup" if phase.when == "setup" else "teardown")
    for phase in phases:
        if phase.outcome == "skipped" and phase.xfail is not None:
            return skip_verdict("expected to fail", phase.xfail)
    subtests = [phase for phase in phases if phase.is_subtest]
    for phase in phases:
        if phase.outcome == "skipped" and not (phase.is_subtest and any(x.outcome == "passed" for x in subtests)):
            return skip_verdict("skipped", phase.message)
    for phase in phases:
        if phase.xfail is not None:
            # It is allowed to fail, so a comparison must not take its next failure for a regression.
            return Verdict("unjudged", one_line(f"it passed, but is expected to fail: {phase.xfail}").rstrip(": "))
    if any(phase.when == "call" and phase.outcome == "passed" for phase in phases):
        return Verdict("pass")
    return Verdict("unjudged", "pytest did not call it")

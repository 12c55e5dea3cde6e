"""Tells the failures of a backend's `context` from those that torch has without it."""

from __future__ import annotations

from dataclasses import replace

from farm.model import Case, Detail, Result, Verdict
from farm.model.protocol import WorkerSpec

_STRAY_MEMORY = ("out-of-bounds", "unwritten")


def may_be_torchs(assignment: WorkerSpec, case: Case, result: Result) -> bool:
    """A user's own operator or test fails without the context too, and that says nothing about torch."""
    is_built_in = any(suite.name == case.suite and suite.path is None for suite in assignment.suites)
    return bool(assignment.backend.context) and is_built_in and result.verdict.status in ("fail", "crash")


def attribute(result: Result, without_context: Verdict) -> Result:
    """Marks the failure as torch's if it is the same without the context."""
    verdict = result.verdict
    if (verdict.status, verdict.reason) != (without_context.status, without_context.reason):
        return result
    # A message has the signal, the exception or the worst element. What stray memory holds may differ each time.
    if verdict.reason not in _STRAY_MEMORY and not verdict.message.startswith(without_context.message):
        return result
    return replace(result, verdict=replace(verdict, detail=(verdict.detail or Detail()) | Detail(in_torch=True)))

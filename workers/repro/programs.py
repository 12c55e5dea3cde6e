"""Shrinks a failing program while its run goes on, so that findings can group it by the ops that it needs."""

import math
from dataclasses import replace

from farm.model import FAILURES, PROGRAM_VARIANTS, Case, Detail, Result, Verdict

from ..process.messages import DescribeProgram
from .shrink import Ask, shrink

# Each try is a compilation. This is a count and not a time, so that a slower host makes the same findings.
_MAX_TRIES = 120


def with_shrunk_program(ask: Ask, case: Case, result: Result, timeout: float) -> Result:
    verdict = result.verdict
    # Each try of a hang would take the whole timeout.
    if case.variant not in PROGRAM_VARIANTS or verdict.status not in FAILURES or verdict.status == "timeout":
        return result
    edits, _ = shrink(ask, case, verdict, timeout, math.inf, _MAX_TRIES, only_program=True)[-1]
    described = ask(DescribeProgram(case, edits), timeout)
    if described is None or isinstance(described, Verdict):
        return result
    return replace(result, verdict=replace(verdict, detail=(verdict.detail or Detail()) | Detail(shrunk=described)))

"""Shrinks a failing program while its run goes on, so that findings can group it by the ops that it needs."""

import time
from dataclasses import replace

from farm.model import PROGRAM_VARIANTS, Case, Detail, Result, Verdict

from ..process.messages import DescribeProgram, Edit
from .shrink import Ask, as_at_stage, failing_alike, shrink

# Each try is a compilation. The count normally ends the search, so that a slower host makes the same findings.
_MAX_TRIES, _MAX_TIMEOUTS = 120, 3
# If a backend gets most programs wrong, shrinking gets this many seconds, plus this many times what running them took.
_FREE_SECONDS, _TIME_FACTOR = 300, 1


class ProgramShrinker:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._seconds_left: float = _FREE_SECONDS

    def with_shrunk_program(self, ask: Ask, case: Case, result: Result) -> Result:
        if case.variant not in PROGRAM_VARIANTS:
            return result
        self._seconds_left += _TIME_FACTOR * result.duration
        # Each try of a hang would take the whole timeout.
        if (verdict := result.verdict).status not in ("fail", "crash") or self._seconds_left <= 0:
            return result
        start = time.monotonic()
        described = ask(DescribeProgram(case, self._edits(ask, case, verdict)), self._timeout)
        self._seconds_left -= time.monotonic() - start
        if described is None or isinstance(described, Verdict):
            return result
        return replace(result, verdict=replace(verdict, detail=(verdict.detail or Detail()) | Detail(shrunk=described)))

    def _edits(self, ask: Ask, case: Case, verdict: Verdict) -> tuple[Edit, ...]:
        """Searches with the compiler's draft if that has the fault too. What it finds must also fail for real."""
        timeout = self._timeout
        deadline = time.monotonic() + _MAX_TIMEOUTS * timeout
        if "stage" in (verdict.detail or {}) and failing_alike(ask, case, (), verdict, timeout, draft=True):
            edits, _ = shrink(ask, case, verdict, timeout, deadline, _MAX_TRIES, only_program=True, draft=True)[-1]
            if failing_alike(ask, case, edits, verdict, timeout):
                return edits
        verdict = as_at_stage(ask, case, verdict, timeout)
        return shrink(ask, case, verdict, timeout, deadline, _MAX_TRIES, only_program=True)[-1][0]

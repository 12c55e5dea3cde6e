"""Shrinks a failing program while its run goes on, so that findings can group it by the ops that it needs."""

import time
from dataclasses import replace

from farm.model import PROGRAM_VARIANTS, Case, Detail, Result, Verdict

from ..process.messages import DescribeProgram
from .shrink import Ask, shrink_program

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
        start, timeout = time.monotonic(), self._timeout
        edits, _ = shrink_program(ask, case, verdict, timeout, start + _MAX_TIMEOUTS * timeout, _MAX_TRIES, True)[-1]
        described = ask(DescribeProgram(case, edits), timeout)
        self._seconds_left -= time.monotonic() - start
        if described is None or isinstance(described, Verdict):
            return result
        return replace(result, verdict=replace(verdict, detail=(verdict.detail or Detail()) | Detail(shrunk=described)))

"""Searches for a smaller case that fails for the same reason. Each try runs in an executor, which may crash."""

import contextlib
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Protocol, TypeVar

from farm.model import FAILURES, PROGRAM_VARIANTS, Case, Verdict
from farm.model.protocol import BackendSpec, Repro

from ..evidence import SAME_ANSWER, STALE
from ..process.environment import executor_environment
from ..process.messages import Edit, ProposeEdits, Request, TryEdits, WriteScripts

T = TypeVar("T")
#: Each list of edits that kept the failure, with its verdict. The last is the smallest.
Trail = list[tuple[tuple[Edit, ...], Verdict]]

# The time limit for writing a script, and for running it.
_SCRIPT_SECONDS = 300
# A try counts as a hang after this share of the budget, but never in less than this many seconds.
_HANGS_PER_BUDGET, _MIN_HANG_SECONDS = 20, 2.0
# A script calls it a hang only after this many times as long, because its first call may have to compile.
_SCRIPT_PATIENCE = 10
# This much is kept of each end of a script's output.
_OUTPUT_BYTES = 2000


class Ask(Protocol):
    def __call__(self, request: Request[T], timeout: float) -> T | Verdict:
        """An executor's reply. If the request kills or hangs the executor, a verdict that says so."""


def reproduce(ask: Ask, backend: BackendSpec, case: Case, timeout: float, budget: float) -> Repro:
    original = ask(TryEdits(case, ()), timeout)
    if original.status not in FAILURES:
        return Repro(original)
    # Waiting the full timeout for each hang would leave no time for a second try.
    hang_seconds = max(budget / _HANGS_PER_BUDGET, _MIN_HANG_SECONDS)
    try_timeout = min(timeout, hang_seconds) if original.status == "timeout" else timeout
    search = shrink_program if case.variant in PROGRAM_VARIANTS else shrink
    trail = search(ask, case, original, try_timeout, time.monotonic() + budget)
    # The smallest case may fail only in an executor. Then the script of a larger one is tried.
    for position in dict.fromkeys([len(trail) - 1, len(trail) // 2, 0]):
        edits, verdict = trail[position]
        scripts = ask(WriteScripts(case, edits, verdict, min(timeout, _SCRIPT_PATIENCE * try_timeout)), _SCRIPT_SECONDS)
        for script in scripts if isinstance(scripts, list) else ():
            code, output = _run(script, backend)
            if _shows_failure(verdict, code, output):
                return Repro(verdict, script, output, len(edits))
    why = scripts.message if isinstance(scripts, Verdict) else output[-_OUTPUT_BYTES // 2 :] if scripts else ""
    return Repro(original, output=why)


def shrink_program(
    ask: Ask,
    case: Case,
    verdict: Verdict,
    timeout: float,
    deadline: float,
    tries: float = math.inf,
    only_program: bool = False,
) -> Trail:
    """Searches with the compiler's draft if that has the fault too. What it finds must also fail for real."""
    stage = (verdict.detail or {}).get("stage")
    if stage and _failing_alike(ask, case, (), verdict, timeout, draft=True):
        edits, _ = shrink(ask, case, verdict, timeout, deadline, tries, only_program, draft=True)[-1]
        if confirmed := _failing_alike(ask, case, edits, verdict, timeout):
            return [((), verdict), (edits, confirmed)]
    elif stage and verdict.reason == "raised":
        # Edits are tried only up to the stage at fault, which may raise another error than the whole compiler.
        at_stage = ask(TryEdits(case, (), stage), timeout)
        verdict = at_stage if at_stage.reason == "raised" else verdict
    return shrink(ask, case, verdict, timeout, deadline, tries, only_program)


def shrink(
    ask: Ask,
    case: Case,
    verdict: Verdict,
    timeout: float,
    deadline: float,
    tries: float = math.inf,
    only_program: bool = False,
    draft: bool = False,
) -> Trail:
    trail: Trail = [((), verdict)]
    # An edit that removed the failure is tried again only after a whole pass that made progress.
    rejected: set[str] = set()
    at_last_pass = 1
    while time.monotonic() < deadline and tries > 0:
        edits, latest = trail[-1]
        offered = ask(ProposeEdits(case, edits, latest, only_program), _SCRIPT_SECONDS)
        for edit in (x for x in offered if repr(x) not in rejected) if isinstance(offered, list) else ():
            if time.monotonic() > deadline or (tries := tries - 1) < 0:
                break
            if tried := _failing_alike(ask, case, (*edits, edit), verdict, timeout, draft):
                trail.append(((*edits, edit), tried))
                break
            rejected.add(repr(edit))
        else:
            # A run's time is better spent on new programs than on a second pass.
            if len(trail) == at_last_pass or only_program:
                break
            rejected, at_last_pass = set(), len(trail)
    return trail


def _failing_alike(
    ask: Ask, case: Case, edits: tuple[Edit, ...], verdict: Verdict, timeout: float, draft: bool = False
) -> Verdict | None:
    """The edited case's verdict, if it has the same cause."""
    tried = ask(TryEdits(case, edits, (verdict.detail or {}).get("stage", ""), draft), timeout)
    # A program's values are ordinary, so a NaN is as likely as any number to come from reading the wrong memory.
    by_nan = any(edit[0] != "program" for edit in edits)
    return tried if _cause(tried, by_nan) == _cause(verdict, by_nan) else None


def _cause(verdict: Verdict, by_nan: bool) -> tuple[object, ...]:
    names = re.findall(r"SIG[A-Z]+" if verdict.status == "crash" else r"^\w+Error", verdict.message)
    # A wrong output of a program makes its gradients wrong too.
    reason = "values" if verdict.reason == "gradient" else verdict.reason
    # A small error must not shrink into a wrong sign of zero or into a NaN, because those are other bugs.
    shown = (verdict.worst.expected, verdict.worst.observed) if verdict.worst and reason == "values" else ()
    is_zero = bool(shown) and all(x.lstrip("-") == "0.0" for x in shown)
    special = is_zero, by_nan and ["nan" in x or "inf" in x for x in shown]
    # A script must make the earlier call too, and knows that only from the message.
    remembers = verdict.message.startswith((STALE, SAME_ANSWER))
    return verdict.status, reason, names, special, remembers, (verdict.detail or {}).get("stage")


def _run(script: str, backend: BackendSpec) -> tuple[int, str]:
    with tempfile.TemporaryDirectory(prefix="farm-repro-") as folder, tempfile.TemporaryFile() as output:
        Path(folder, "repro.py").write_text(script, encoding="utf-8")
        # The script gets none of the backend's variables, because it has to set them itself.
        with subprocess.Popen(
            [backend.python or sys.executable, "repro.py"],
            cwd=folder,
            env=executor_environment(os.environ, {}),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process:
            try:
                code = process.wait(_SCRIPT_SECONDS)
            except subprocess.TimeoutExpired:
                code = 0
            finally:
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        head = output.read(_OUTPUT_BYTES)
        output.seek(max(output.seek(0, os.SEEK_END) - _OUTPUT_BYTES, len(head)))
        return code, (head + output.read()).decode(errors="replace").replace(f"{folder}/", "")


def _shows_failure(verdict: Verdict, code: int, output: str) -> bool:
    """Whether a script failed because of the bug, and not because of a mistake in it."""
    if not code or "expected" not in output:
        return False
    if verdict.status == "crash":
        return "Traceback" not in output and "observed" not in output
    if verdict.reason == "raised":
        return all(f"observed {name}" in output for name in re.findall(r"^\w+Error", verdict.message))
    return "Timeout" in output if verdict.status == "timeout" else "observed" in output

"""Prints findings, and the details of one case, on the terminal."""

import shlex
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import attrgetter

from rich.console import Console
from rich.text import Text

from farm.model import AXES, PROGRAM_VARIANTS, STACK_TITLE, Detail
from farm.model.finding import DatedFinding
from farm.model.history import HASH_DIGITS
from farm.model.pytests import TEST
from farm.model.run import StoredResult
from farm.model.wording import counted, listed
from farm.store.history import CaseHistory, PastResult
from farm.store.retries import Flake

from .terminal import plain, print_table, status_text

_OPS_NAMED, _LOG_LINES_SHOWN = 6, 25
_LINES_BEFORE_A_STACK = 8


def print_findings(
    out: Console, findings: Sequence[DatedFinding], run_id: int, where: str = "", brief: bool = False
) -> None:
    """`where` has the options, such as --db, that the suggested commands need."""
    for finding in findings:
        since = f"since run {finding.first_bad.run}" if finding.first_bad else "not new"
        age = "known" if finding.known else "new" if finding.new else since
        style = "dim" if finding.known else "yellow" if finding.severity == "accuracy" else "bold red"
        results = counted(finding.count, "result")
        out.print()
        out.print(Text.assemble(plain(finding.id, "bold"), "  ", plain(finding.symptom, style), f", {results}, {age}"))
        lines = {
            "when": finding.trigger,
            **({} if finding.known else age_lines(finding, run_id)),
            "whose": finding.whose,
            "also in": listed(finding.ops[1:], _OPS_NAMED),
            "right on": ", ".join(finding.right_on),
            "known": finding.known,
            "example": finding.message,
            "query": None if brief else f"farm results {run_id} -q {shlex.quote(finding.query)}{where}",
            "look": f"farm show {finding.case} --run {run_id}{where}",
            "repro": f"farm repro {finding.case} -b {finding.backend} --run {run_id}{where}",
            "bisect": None if finding.known else bisect_command(finding, where),
        }
        print_table(out, (), ([plain(f"  {label}", "dim"), text] for label, text in lines.items() if text))
        _print_program(out, finding.program)


def _print_program(out: Console, source: str) -> None:
    for line in source.splitlines():
        out.print(plain(f"  | {line}"))


def age_lines(finding: DatedFinding, run_id: int) -> dict[str, str]:
    """The commits between which it began, by label. There are none in the first run of a line."""
    lines = {"caused by": str(finding.bisection)} if finding.bisection else {}
    if finding.last_good:
        return {"last good": str(finding.last_good), "first bad": str(finding.first_bad), **lines}
    if finding.first_bad and finding.first_bad.run == run_id and not finding.last_run_without:
        return lines
    return {"last good": f"unknown: {finding.doubt}", "first bad": str(finding.first_bad or ""), **lines}


def bisect_command(finding: DatedFinding, where: str = "") -> str | None:
    """The command that finds its commit, if that is unknown and lies between two that are known."""
    good, bad, found = finding.last_good, finding.first_bad, finding.bisection
    if not (good and bad and finding.is_bisectable) or (found and found.culprit):
        return None
    ends = ["--good", str(good.commit)[:HASH_DIGITS], "--bad", str(bad.commit)[:HASH_DIGITS]]
    return shlex.join(["farm", "bisect", finding.id, "-b", finding.backend, *ends, "--run", str(bad.run)]) + where


def print_case(
    out: Console, results: Sequence[StoredResult], run_id: int, history: CaseHistory, flakes: Sequence[Flake]
) -> None:
    case = results[0].case
    out.print(plain(case.id, "bold"))
    # An ordinary test has no other axis, and no inputs but its parameters.
    axes = ["dtype"] if case.variant == TEST else AXES
    out.print(plain(f"Run {run_id}: " + ", ".join(f"{axis} {getattr(case, axis)}" for axis in axes)))
    details = [stored.result.verdict.detail or Detail() for stored in results]
    # Only a failure keeps a description of its inputs. The id spells out the rest.
    spelled = [] if case.variant == TEST else case.id.split("/")[3].split("+")
    if inputs := next((detail["inputs"] for detail in details if "inputs" in detail), spelled):
        out.print()
        out.print(plain("Inputs", "bold"))
    for line in inputs:
        out.print(plain(f"  {line}"))
    for stored, detail in zip(results, details, strict=True):
        _print_result(out, stored, detail)
    for flake in flakes:
        out.print()
        out.print(plain(f"It is flaky on {flake.backend}. In run {flake.runs[0]}: {', '.join(flake.tries)}", "yellow"))
    for title, past in (("History", history.own), ("Other runs", history.others)):
        if past:
            out.print()
            out.print(plain(title, "bold"))
            _print_past(out, past, history.runs)


def _print_past(out: Console, past: Sequence[PastResult], runs: Mapping[int, str]) -> None:
    backends = list(dict.fromkeys(x.backend for x in past))
    rows = []
    for run, of_run in groupby(past, attrgetter("run")):
        cells = {x.backend: Text.assemble(status_text(x.status), plain(_figures(x.reason, x.error))) for x in of_run}
        rows.append([f"  {run}", *(cells.get(backend, "-") for backend in backends), plain(runs[run], "dim")])
    print_table(out, ["  run", *backends, ""], rows)


def _figures(reason: str | None, error: float | None) -> str:
    return (f" {reason}" if reason else "") + ("" if error is None else f", {error:.3g} times the allowed error")


def _print_result(out: Console, stored: StoredResult, detail: Detail) -> None:
    verdict = stored.result.verdict
    out.print()
    figures = _figures(verdict.reason, verdict.error) + (f", {verdict.ulp:.3g} ULP" if verdict.ulp else "")
    out.print(Text.assemble(plain(f"{stored.backend}: ", "bold"), status_text(verdict.status), plain(figures)))
    lines = {"message": verdict.message, "where": detail.get("where"), "finding": stored.finding, "known": stored.known}
    print_table(out, (), ([plain(f"  {label}", "dim"), text] for label, text in lines.items() if text))
    _print_program(
        out, detail["shrunk"]["source"] if stored.case.variant in PROGRAM_VARIANTS and "shrunk" in detail else ""
    )
    if worst := detail.get("elements") or ([vars(verdict.worst)] if verdict.worst else []):
        header = ["  output", "index", "expected", "observed", "inputs" if any(x["inputs"] for x in worst) else ""]
        rows = (
            [f"  {x['output']}", list(x["index"]), x["expected"], x["observed"], ", ".join(x["inputs"])] for x in worst
        )
        print_table(out, header, rows)
    for line in _excerpt(stored.result.log):
        out.print(plain(f"  | {line}", "dim"))


def _excerpt(log: str) -> list[str]:
    """The lines around the top of the stack, if the process crashed or hung, and otherwise the last ones."""
    lines = log.splitlines()
    start = max((n - _LINES_BEFORE_A_STACK for n, line in enumerate(lines) if STACK_TITLE in line), default=len(lines))
    return lines[max(0, min(start, len(lines) - _LOG_LINES_SHOWN)) :][:_LOG_LINES_SHOWN]

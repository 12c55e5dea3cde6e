"""What `farm.verify` returns: a verdict on the whole, the findings, and what was covered."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import InitVar, asdict, dataclass
from typing import Any

from farm.model import FAILURES, JUDGED, STACK_TITLE, Detail, Result, Status, Verdict
from farm.model.verification import Plan, ScriptWriter
from farm.model.wording import counted

_INPUTS_SHOWN, _CAUSES_SHOWN, _LOG_LINES_SHOWN = 4, 3, 8
# The part of a message that differs between cases with one cause.
_ELEMENTS = re.compile(r": \d+ of \d+ elements .*")


@dataclass(frozen=True)
class CandidateFinding:
    """One of a report's findings: the failing cases that share a cause."""

    #: What happens, and the words that say when.
    symptom: str
    trigger: str
    status: Status
    reason: str | None
    #: The ids of the failing cases.
    cases: tuple[str, ...]
    #: What went wrong in the smallest call that was found, and a line for each of its arguments.
    message: str
    inputs: tuple[str, ...]
    #: How to declare that the candidate need not take such inputs, where that is possible.
    hint: str
    #: A script that makes that call, and exits with 1 while the fault is there.
    script: str | None
    #: The traceback of an error, or what a process printed before it died.
    log: str


# As an assertion's message, pytest shows only a str whole. It cuts any other object to 240 characters.
@dataclass(frozen=True, eq=False, repr=False)
class Report(str):
    """The verdict on a candidate. As a string it is a few lines of text, which pytest shows whole.

    - `ok`: whether it is right. That is never so if nothing was judged.
    - `status`: `pass`, or else the status that explains why not.
    - `findings`: each has `symptom`, `trigger`, `status`, `reason`, `cases`, `message`, `inputs`, `hint`,
      `script` and `log`.
    - `counts`: how many cases have each status.
    - `covered`, `limits`: sentences about what was judged, and about what was not.
    """

    _text: InitVar[str]
    status: Status
    findings: list[CandidateFinding]
    counts: dict[Status, int]
    covered: list[str]
    limits: list[str]
    _results: list[Result]

    def __new__(cls, text: str, *_: object) -> "Report":
        return super().__new__(cls, text)

    @property
    def ok(self) -> bool:
        return self.status == "pass"

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return str(self)

    def to_json(self) -> dict[str, Any]:
        """The same facts as JSON values, with the text and the result of each case."""
        results = [
            {"case": x.case, **{key: vars(x.verdict)[key] for key in ("status", "reason", "error", "message")}}
            for x in self._results
        ]
        findings = [asdict(x) | {"cases": list(x.cases), "inputs": list(x.inputs)} for x in self.findings]
        facts = {"counts": self.counts, "findings": findings, "covered": self.covered, "limits": self.limits}
        return {"ok": self.ok, "status": self.status, **facts, "text": str(self), "results": results}


def failure_lines(verdict: Verdict) -> list[str]:
    """What is wrong, by how much and where, and then the inputs."""
    inputs = (verdict.detail or Detail()).get("inputs", [])
    return [describe_failure(verdict), *(f"argument {line}" for line in inputs[:_INPUTS_SHOWN])]


def describe_failure(verdict: Verdict) -> str:
    detail, text = verdict.detail or Detail(), verdict.message
    if "allowed" in detail:
        text += ", and it must be exact" if verdict.rule == "exact" else f", and ±{detail['allowed']:.2g} was allowed"
    return (
        f"{text} ({detail['where']})"
        if detail.get("where", "everywhere") not in ("everywhere", "one element")
        else text
    )


def report_of(name: str, device: str, plan: Plan, results: Sequence[Result], script: ScriptWriter | None) -> Report:
    counts = Counter(result.verdict.status for result in results)
    findings = []
    if any(counts[status] for status in FAILURES):
        # This needs NumPy and the farm's analysis, which a right candidate should not wait for.
        from .findings import findings_of

        findings = findings_of(plan, results, script)
    status = _status(counts, any(_compared_values(x.verdict) for x in results))
    headline = _headline(name, device, status, counts)
    if status == "pass" and plan.gradient and not _judged_gradients(plan, results):
        status, headline = "unjudged", f"{name} is not verified on {device}: no gradient was judged."
    covered, limits = list(_covered(plan, results)), [*_not_judged(plan, results), *plan.limits]
    lines = [headline]
    for finding in findings[:_CAUSES_SHOWN]:
        lines += ["", f"{finding.symptom} {finding.trigger}".strip() + ":", f"  {finding.message}"]
        lines += [f"  | {line}" for line in _excerpt(finding.log)]
        lines += [f"  argument {line}" for line in finding.inputs[:_INPUTS_SHOWN]]
        lines += [f"  {finding.hint}"] if finding.hint else []
    if (more := len(findings) - _CAUSES_SHOWN) > 0:
        lines += ["", f"The JSON has {counted(more, 'more finding')}."]
    lines += [""] if findings and (covered or limits) else []
    lines += [f"{title}: {'; '.join(each)}." for title, each in (("Covered", covered), ("Limits", limits)) if each]
    return Report("\n".join(lines), status, findings, dict(counts), covered, limits, list(results))


def _excerpt(log: str) -> list[str]:
    """The innermost frame, and for an error the text after it. A compiler's error has many lines."""
    if STACK_TITLE in log:
        return [line.strip() for line in log.partition(STACK_TITLE)[2].splitlines() if line][:1]
    lines = log.splitlines()
    start = max((n for n, line in enumerate(lines) if line.startswith("  File ")), default=0)
    return [line for line in lines[start:] if line.strip(" ^~")][-_LOG_LINES_SHOWN:]


def _compared_values(verdict: Verdict) -> bool:
    return verdict.rule not in (None, "structure")


def _judged_gradients(plan: Plan, results: Sequence[Result]) -> bool:
    verdicts = (y.verdict for x, y in zip(plan.cases, results, strict=False) if x.case.variant == "gradient")
    return any(x.status in FAILURES or _compared_values(x) for x in verdicts)


def _status(counts: Counter[Status], compared_values: bool) -> Status:
    worst: tuple[Status, ...] = ("crash", "timeout", "fail", "missing")
    if found := next((status for status in worst if counts[status]), None):
        return found
    # A candidate may refuse some inputs, or leave them to torch, but not most.
    avoided: tuple[Status, ...] = ("bypassed", "unsupported")
    if counts["pass"] > sum(counts[x] for x in avoided):
        return "pass" if compared_values else "unjudged"
    return max(avoided if counts["pass"] or counts["bypassed"] else counts, key=counts.__getitem__, default="unjudged")


def _headline(name: str, device: str, status: Status, counts: Counter[Status]) -> str:
    judged, failed = (sum(counts[x] for x in statuses) for statuses in (JUDGED, FAILURES))
    if failed:
        return f"{name} is wrong on {device}, in {failed:,} of {counted(judged, 'case')}."
    if status == "pass":
        return f"{name} is right on {device}, in {counted(judged, 'case')}."
    if not counts[status]:
        return f"{name} is not verified on {device}: it returns no values to compare."
    total = counted(counts.total(), "case")
    return f"{name} is not verified on {device}: it is {status} in {counts[status]:,} of {total}."


def _covered(plan: Plan, results: Sequence[Result]) -> Iterator[str]:
    judged = [x for x, result in zip(plan.cases, results, strict=False) if result.verdict.status in JUDGED]
    if not judged:
        return
    yield ", ".join(plan.signature)
    for name in judged[0].sizes:
        least, most = (extreme(x.sizes[name] for x in judged) for extreme in (min, max))
        yield f"{name} from {least:,} to {most:,}" if least < most else f"{name} = {least:,}"
    cases = [x.case for x in judged]
    layouts, values = {x.layout for x in cases}, {x.values for x in cases}
    yield f"{counted(len(layouts), 'layout')} and {counted(len(values), 'kind')} of values"
    if len(configs := {x.args for x in cases}) > 1:
        yield f"{len(configs)} autotune configurations"
    if _judged_gradients(plan, results):
        yield "gradients"


def _not_judged(plan: Plan, results: Sequence[Result]) -> Iterator[str]:
    causes = Counter(
        (x.verdict.status, _ELEMENTS.sub("", x.verdict.message)) for x in results if x.verdict.status not in JUDGED
    )
    for (status, why), count in causes.most_common(_CAUSES_SHOWN):
        yield f"{counted(count, 'case')} {status} ({why})"
    if rest := sum(count for _, count in causes.most_common()[_CAUSES_SHOWN:]):
        yield f"{counted(rest, 'more case')} not judged"
    if (left := len(plan.cases) - len(results)) > 0:
        yield f"{counted(left, 'case')} not run after that"

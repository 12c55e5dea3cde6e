"""Findings: the failing results that share one cause. See docs/findings.md."""

from dataclasses import dataclass, field
from typing import Literal

from .history import Bisection, RunStamp

#: From the most urgent down.
Severity = Literal["crash", "memory", "wrong", "accuracy"]


@dataclass(frozen=True)
class Finding:
    id: str
    severity: Severity
    #: What happens, and the sentence that says when.
    symptom: str
    trigger: str
    suite: str
    #: The operators that fail. The first is the simplest one.
    ops: list[str]
    backends: list[str]
    #: The backends that pass the same cases.
    right_on: list[str]
    count: int
    statuses: list[str]
    reasons: list[str]
    #: Selects its results. `cases` is the part of it that `farm run` takes.
    query: str
    cases: str
    #: A failure to look at first.
    case: str
    backend: str
    message: str
    #: The reason of the expectation that excuses it.
    known: str | None
    first_run: int
    #: Whether torch fails in the same way without the `context` of its backends, so that the bug is not theirs.
    in_torch: bool = field(default=False, kw_only=True)
    #: For a compiler or an exporter: the stage of its pipeline at which the failure first shows.
    stage: str = field(default="", kw_only=True)
    #: For a generated program: what is left of the example after shrinking.
    program: str = field(default="", kw_only=True)

    @property
    def whose(self) -> str:
        if self.stage and not self.in_torch:
            return f"It first goes wrong in {self.stage}."
        return "The bug is torch's: it fails in the same way without the backend's context." if self.in_torch else ""


@dataclass(frozen=True)
class DatedFinding(Finding):
    """A finding in the history of its run. `first_run` is the first run of that history that had it."""

    #: Whether it is unexpected, and the run that this one is compared with did not have it.
    new: bool
    #: The commit of `first_run`.
    first_commit: str | None
    #: The recent runs that had it.
    seen_in: list[int]
    #: The last run that did not have it, and the run after that.
    last_run_without: int | None
    first_run_since: int | None
    #: Every run has had it since `first_bad`. `last_good` is the run before, if that passed its example on the same
    #: inputs. Only then do the two bound the commit that caused it.
    last_good: RunStamp | None
    first_bad: RunStamp | None
    bisection: Bisection | None
    #: Why there is no `last_good`.
    doubt: str

    @property
    def is_bisectable(self) -> bool:
        """Not if only the bad run had uncommitted changes, because those are the likely cause."""
        good, bad = self.last_good, self.first_bad
        return bool(
            good and bad and good.commit and bad.commit and good.commit != bad.commit and good.dirty >= bad.dirty
        )

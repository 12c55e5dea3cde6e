"""What a run's results mean beside those of a base. See docs/checks.md."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from farm.words import FAILURES, Case, Reason, Rule, Status

if TYPE_CHECKING:
    from farm.store.runs import Run

Kind = Literal[
    "new", "new-flake", "stopped", "unclassified", "infrastructure", "flaky", "broken", "expected", "fixed", "grew"
]
KINDS: tuple[Kind, ...] = get_args(Kind)
#: Those that fail a check.
BLAMED: tuple[Kind, ...] = ("new", "new-flake", "stopped", "unclassified")
TITLES: dict[Kind, str] = {
    "new": "new failures",
    "new-flake": "newly flaky",
    "stopped": "stopped running",
    "unclassified": "unclassified failures",
    "infrastructure": "did not run",
    "flaky": "flaky on the base too",
    "broken": "already broken on the base",
    "expected": "expected",
    "fixed": "fixed",
    "grew": "passing with a much larger error",
}


# These are made by the thousand for one page, which tuples do several times as fast as frozen dataclasses.
class Side(NamedTuple):
    """As much of a result as a comparison needs."""

    status: Status
    reason: Reason | None = None
    digest: int | None = None
    error: float | None = None
    ulp: float | None = None
    rule: Rule | None = None
    message: str = ""
    known: str | None = None
    finding: str | None = None

    @property
    def failed(self) -> bool:
        return self.status in FAILURES


class Pair(NamedTuple):
    """All that is known of one case on one column. A side is None where its run lacks the case."""

    column: str
    case: Case
    base: Side | None
    head: Side | None
    #: What it did when it was tried again alone. For the base, none at all means that it has no such case.
    tries: Sequence[Side] = ()
    base_tries: Sequence[Side] | None = None
    #: Whether it has both passed and failed on the same code, at the base or before it.
    flaked_before: bool = False


class Change(NamedTuple):
    kind: Kind
    why: str
    pair: Pair


@dataclass(frozen=True)
class Diff:
    base: Run | None
    head: Run
    #: In the order of KINDS.
    changes: Sequence[Change]
    warnings: Sequence[str] = field(default_factory=list)
    #: Whether the check was stopped before it had tried its failures again.
    interrupted: bool = False

    @property
    def counts(self) -> Counter[Kind]:
        return Counter(change.kind for change in self.changes)

    @property
    def blamed(self) -> list[Change]:
        return [change for change in self.changes if change.kind in BLAMED]

    @property
    def complete(self) -> bool:
        return self.head.state == "complete" and not (self.counts["infrastructure"] or self.interrupted)

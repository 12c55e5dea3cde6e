"""An expectation, and the criteria by which a run's results are judged."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from packaging.specifiers import SpecifierSet

from . import Case, Status, Verdict, Worker
from .query import Query, parse

if TYPE_CHECKING:
    from .config import BackendConfig

EXCUSABLE: tuple[Status, ...] = ("fail", "crash", "timeout", "unsupported", "bypassed", "unjudged")
#: In place of a status: the case is gone, or has another name, on purpose.
REMOVED = "removed"
#: The `place` of an expectation that comes with the farm.
SHIPPED = "shipped"


@dataclass(frozen=True)
class Expectation:
    query: Query
    statuses: tuple[Status, ...]
    reason: str
    #: Its file and line.
    place: str
    versions: Mapping[str, SpecifierSet] = field(default_factory=dict)
    #: For one that comes with the farm: the kind of backend that it is about.
    kind: str | None = None
    #: Whether it accepts that its cases are no longer listed.
    removal: bool = False
    #: Whether it is limited to the failures that torch also gives without the backend's context.
    only_in_torch: bool = False

    def holds_on(self, backend: BackendConfig, worker: Worker) -> bool:
        # A context may replace any kernel. With one, a known bug of torch excuses only failures that also occur without
        # it.
        if self.kind and (backend.kind != self.kind or bool(backend.spec.context) != self.only_in_torch):
            return False
        return self.fits_versions(worker)

    def fits_versions(self, worker: Worker) -> bool:
        reported = {name.lower(): x for name, x in worker.versions.items()} | {"driver": worker.driver}
        numbers = {name: re.search(r"\d+(\.\d+)*", reported.get(name, "")) for name in self.versions}
        return all(found and found[0] in self.versions[name] for name, found in numbers.items())

    def excuses(self, column: str, case: Case, verdict: Verdict | None) -> bool:
        """Whether it excuses this result. `verdict` is None for a case that is no longer listed.

        farm/store/excuses.py asks the same in SQL, for a whole run at once. A property test holds the two together.
        """
        if self.only_in_torch and not (verdict and verdict.in_torch):
            return False
        return (verdict.status in self.statuses if verdict else self.removal) and self.query.selects(
            case, column, verdict
        )

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Expectation:
        statuses = tuple(status for status in stored["statuses"] if status != REMOVED)
        versions = {name: SpecifierSet(wanted) for name, wanted in stored["versions"].items()}
        removal = REMOVED in stored["statuses"]
        return cls(parse(stored["query"]), statuses, stored["reason"], "", versions, removal=removal)

    def to_json(self) -> dict[str, Any]:
        statuses = [*self.statuses, REMOVED] if self.removal else list(self.statuses)
        versions = {name: str(wanted) for name, wanted in self.versions.items()}
        return {"query": self.query.text, "statuses": statuses, "reason": self.reason, "versions": versions}


@dataclass(frozen=True)
class Criteria:
    #: Promises, references and settings by title, such as `promise of mine/softmax`.
    texts: Mapping[str, str] = field(default_factory=dict)
    #: The user's own expectations.
    expectations: Sequence[Expectation] = ()
    #: For those of a check's base: the commit at which they were read.
    commit: str | None = None
    #: Whether it has only some of the expectations, and not their statuses.
    partial: bool = False

    @classmethod
    def from_json(cls, record: Mapping[str, Any] | None) -> Criteria | None:
        if record is None:
            return None
        return cls(record["texts"], list(map(Expectation.from_json, record["expectations"])), record["commit"])

    def to_json(self) -> dict[str, Any]:
        return {
            "texts": dict(self.texts),
            "expectations": [x.to_json() for x in self.expectations],
            "commit": self.commit,
        }

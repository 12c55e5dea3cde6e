"""What a run's results are judged by: promises, references and expectations. Each run stores its own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from packaging.specifiers import SpecifierSet

from farm.analysis.expectations import REMOVED, Expectation
from farm.model import Verdict, Worker
from farm.model.config import Config
from farm.model.query import parse

from . import Alteration, ResultPair

_ACCEPT_ACCURACY = "accept_accuracy in farm.toml"


@dataclass(frozen=True)
class Criteria:
    #: By title, such as `promise of mine/softmax`.
    texts: Mapping[str, str] = field(default_factory=dict)
    #: The user's own.
    expectations: Sequence[Expectation] = ()
    #: For those of a check's base: the commit at which they were read.
    commit: str | None = None
    #: Whether it has only some of the expectations, and not their statuses.
    partial: bool = False

    @classmethod
    def of(cls, record: Mapping[str, Any] | None) -> Criteria | None:
        if record is None:
            return None
        return cls(record["texts"], list(map(_expectation, record["expectations"])), record["commit"])

    def record(self) -> dict[str, Any]:
        return {"texts": dict(self.texts), "expectations": list(map(_record, self.expectations)), "commit": self.commit}


def _record(entry: Expectation) -> dict[str, Any]:
    statuses = [*entry.statuses, *([REMOVED] if entry.removal else [])]
    versions = {name: str(wanted) for name, wanted in entry.versions.items()}
    return {"query": entry.query.text, "statuses": statuses, "reason": entry.reason, "versions": versions}


def _expectation(record: Mapping[str, Any]) -> Expectation:
    statuses = tuple(status for status in record["statuses"] if status != REMOVED)
    versions = {name: SpecifierSet(wanted) for name, wanted in record["versions"].items()}
    removal = REMOVED in record["statuses"]
    return Expectation(parse(record["query"]), statuses, record["reason"], "", versions, removal=removal)


def user_expectations(expectations: Iterable[Expectation]) -> list[Expectation]:
    """Without those that come with the farm."""
    return [entry for entry in expectations if not entry.kind]


def settings_texts(settings: Config) -> dict[str, str]:
    promises = {f"promise of backend {name}": str(x.spec.promise) or "none" for name, x in settings.backends().items()}
    return promises | {
        _ACCEPT_ACCURACY: str(settings.accept_accuracy).lower(),
        "shipped_expectations in farm.toml": str(settings.shipped_expectations).lower(),
    }


def alterations(base: Criteria, head: Criteria) -> list[Alteration]:
    """A new operator or backend alters nothing, and neither does a reworded reason."""
    found = [Alteration(x, base.texts[x], text) for x, text in head.texts.items() if base.texts.get(x, text) != text]
    before, now = ({_rule(entry, base.partial): entry for entry in each.expectations} for each in (base, head))
    found += [Alteration("expectation", None, f"{x} ({now[x].reason})") for x in now if x not in before]
    gone = [] if base.partial else [rule for rule in before if rule not in now]
    return found + [Alteration("expectation", f"{x} ({before[x].reason})", None) for x in gone]


def _rule(entry: Expectation, partial: bool) -> str:
    record = _record(entry)
    versions = "".join(f", with {name} {wanted}" for name, wanted in sorted(record["versions"].items()))
    query = " ".join(record["query"].split())
    return query if partial else f"{' or '.join(sorted(record['statuses']))} for {query}{versions}"


def apply_excuses(pair: ResultPair, now: Criteria, then: Criteria, workers: Sequence[Worker]) -> ResultPair:
    """Says what excuses the head's outcome, and whether the base's criteria, `then`, would have excused it too.

    The head is gone, is known, or has a failure of accuracy that farm.toml accepts.
    """
    head = pair.head
    verdict = head and Verdict(head.status, head.message, head.reason, head.rule, head.error, head.ulp)

    def fitting(criteria: Criteria) -> list[Expectation]:
        # A query about other backends or ATen ops can be asked only of the database, and it has been.
        return [
            entry
            for entry in criteria.expectations
            if entry.excuses(pair.column, pair.case, verdict)
            or (head and entry.query.text == head.known_query and head.status in entry.statuses)
            if all(entry.fits_versions(worker) for worker in workers if not worker.problem)
        ]

    if head is None:
        entries = fitting(now)
        return pair._replace(excuse=entries[0].reason if entries else "", excuse_is_old=bool(entries and fitting(then)))
    if head.known:
        return pair._replace(excuse=head.known, excuse_is_old=head.known_place == "shipped" or bool(fitting(then)))
    is_old = then.texts.get(_ACCEPT_ACCURACY) != "false"
    return pair._replace(excuse="farm.toml accepts failures of accuracy", excuse_is_old=is_old)

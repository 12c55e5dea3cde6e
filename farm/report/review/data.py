"""A review for programs: as JSON, and as JUnit XML. docs/checks.md lists the fields."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any
from xml.sax.saxutils import escape, quoteattr

from farm.model.diff import BLAMED, KINDS, TITLES, Change
from farm.model.run import StoredResult
from farm.report.records import case_record

from . import ALTERED, Review

_NOT_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_OF_RUN = ("id", "name", "state", "commit", "dirty", "seed")
_OF_SIDE = ("status", "reason", "error", "ulp", "message")
_COUNTED = {"failure": "failures", "error": "errors", "skipped": "skipped"}


def as_json(review: Review) -> str:
    def facts_of(found: object, *names: str) -> dict[str, Any] | None:
        return {name: getattr(found, name) for name in names} if found else None

    def change(each: Change) -> dict[str, Any]:
        pair = each.pair
        tries = {"tries": [x.status for x in pair.tries], "base_tries": [x.status for x in pair.base_tries or ()]}
        facts = {"backend": pair.column, "class": each.kind, "why": each.why}
        sides = {"base": facts_of(pair.base, *_OF_SIDE), "head": facts_of(pair.head, *_OF_SIDE)}
        return case_record(pair.case) | facts | {"finding": pair.head and pair.head.finding} | sides | tries

    diff = review.diff
    counts = diff.counts
    document = {
        "verdict": review.verdict,
        "exit_code": review.exit_code(),
        "altered": [vars(each) for each in diff.altered],
        "base": facts_of(diff.base, *_OF_RUN),
        "other_bases": [facts_of(run, *_OF_RUN) for run in diff.other_bases],
        "head": facts_of(diff.head, *_OF_RUN),
        "counts": {kind: counts[kind] for kind in KINDS},
        "totals": review.totals,
        "error": review.problem or None,
        "warnings": [*diff.doubts, *diff.warnings, *diff.head.notes],
        "left_out": [vars(each) for each in diff.head.left_out],
        "findings": [
            vars(x.finding) | {"class": x.kind, "count": len(x.changes), **x.commands}
            for x in review.items
            if x.finding
        ],
        "changes": list(map(change, diff.changes)),
    }
    return json.dumps(document, indent=1) + "\n"


class _Suite:
    def __init__(self, name: str) -> None:
        self._name = name
        self._entries: list[str] = []
        self.counts = Counter(dict.fromkeys(["tests", *_COUNTED.values()], 0))

    def add(self, owner: str, name: str, seconds: float, tag: str = "", message: str = "", text: str = "") -> None:
        self.counts.update(["tests", _COUNTED[tag]] if tag else ["tests"])
        inner = f"<{tag} message={quoteattr(message)}>{escape(text)}</{tag}>" if tag else ""
        facts = f'classname={quoteattr(f"{self._name}.{owner}")} name={quoteattr(name)} time="{seconds:.4f}"'
        self._entries.append(f"<testcase {facts}>{inner}</testcase>\n")

    def __str__(self) -> str:
        opening = f"<testsuite name={quoteattr(self._name)}{_attributes(self.counts)}>\n"
        return "".join([opening, *self._entries, "</testsuite>\n"])


def _attributes(counts: Counter[str]) -> str:
    return "".join(f' {name}="{counts[name]}"' for name in ("tests", *_COUNTED.values()))


def as_junit(review: Review, results: Iterable[StoredResult]) -> str:
    """Only what fails the check is a failure, and only what ran and was right is a pass."""
    changes = {(x.pair.column, x.pair.case.id): x for x in review.diff.changes if x.kind not in ("fixed", "grew")}
    suites = {"": _Suite("farm")} if review.diff.altered else {}
    for each in review.diff.altered:
        suites[""].add("altered", each.what, 0, "skipped", f"{ALTERED}: {each}")
    suites |= {name: _Suite(name) for name in review.totals}
    for stored in results:
        case, result = stored.case, stored.result
        status, message = result.verdict.status, result.verdict.message
        tag, said = "" if status == "pass" else "skipped", f"{status}: {message}"
        if change := changes.pop((stored.backend, case.id), None):
            tag = "failure" if change.kind in BLAMED else "error" if change.kind == "infrastructure" else "skipped"
            said = f"{TITLES[change.kind]}: {said} ({change.why})"
        suites[stored.backend].add(case.op, case.id, result.duration, tag, said, result.log if tag == "failure" else "")
    for (column, name), change in changes.items():
        tag = "failure" if change.kind in BLAMED else "skipped"
        suites[column].add(change.pair.case.op, name, 0, tag, f"{TITLES[change.kind]}: {change.why}")
    if review.exit_code() > 1:
        # A viewer sees no exit code.
        remarks = "\n".join(f"{label}: {text}" for label, text in review.remarks())
        suites.setdefault("", _Suite("farm")).add("check", "complete", 0, "error", review.verdict, remarks)
    total = _attributes(sum((suite.counts for suite in suites.values()), Counter()))
    body = f"<testsuites{total}>\n{''.join(map(str, suites.values()))}</testsuites>\n"
    return _NOT_XML.sub("\ufffd", f'<?xml version="1.0" encoding="UTF-8"?>\n{body}')

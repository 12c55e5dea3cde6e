"""Drafts an expectation for each finding that has none."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping

from farm.findings import Finding
from farm.query import parse


def drafted(findings: Iterable[Finding], torch_versions: Mapping[str, str]) -> str:
    """TOML, bound to the release of torch where all of a finding's backends have the same."""
    entries = []
    for finding, query in ((each, query) for each in findings for query in _queries(each)):
        releases = {".".join(torch_versions.get(name, "").split(".")[:2]) for name in finding.backends}
        lines = [
            "[[expect]]",
            f"query = {_string(query)}",
            f"status = {json.dumps(finding.statuses[0] if len(finding.statuses) == 1 else finding.statuses)}",
            f"reason = {_string(f'{finding.symptom.capitalize()}: {finding.trigger}.')}",
        ]
        if len(releases) == 1 and all(releases):
            lines.append(f"versions = {{ torch = {_string(releases.pop())} }}")
        entries.append("".join(f"{line}\n" for line in lines))
    return "\n".join(entries)


def _queries(finding: Finding) -> list[str]:
    """A query that names no operator, for having too many, would excuse all that fail later."""
    if any(map(parse(finding.query).uses, ("op", "aten", "case"))):
        return [finding.query]
    return [f"op:{','.join(finding.ops[n : n + 100])} {finding.query}" for n in range(0, len(finding.ops), 100)]


def _string(text: str) -> str:
    # TOML's strings are JSON's, except that they have no DEL and no pairs of surrogates.
    return json.dumps("".join(x if x.isprintable() else " " for x in text), ensure_ascii=False)

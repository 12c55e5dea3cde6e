"""Drafts an expectation for each finding that has none."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import ROUND_CEILING, Context

from farm.model import ERROR_CAP, Status, Verdict
from farm.model.finding import Finding
from farm.model.query import parse
from farm.model.run import StoredResult

#: An entry allows this many times the worst error seen, since another seed gives other errors.
_HEADROOM = 4
_OPS_PER_ENTRY = 100


def draft_expectations(
    findings: Iterable[Finding], failures: Iterable[StoredResult], torch_versions: Mapping[str, str]
) -> str:
    """Returns TOML. An entry is limited to one release of torch if all of the finding's backends have it."""
    verdicts: defaultdict[str | None, list[Verdict]] = defaultdict(list)
    for failure in failures:
        verdicts[failure.finding].append(failure.result.verdict)
    entries = []
    for finding in findings:
        releases = {".".join(torch_versions.get(name, "").split(".")[:2]) for name in finding.backends}
        versions = [f"versions = {{ torch = {_string(x)} }}" for x in releases if x and len(releases) == 1]
        reason = _string(f"{finding.symptom.capitalize()}: {finding.trigger}.")
        for status, bounds in _bounds(verdicts[finding.id]):
            for cases in _cases(finding):
                query = _string(" ".join(filter(None, [f"backend:{','.join(finding.backends)}", cases, bounds])))
                lines = ["[[expect]]", f"query = {query}", f'status = "{status}"', f"reason = {reason}", *versions]
                entries.append("".join(f"{line}\n" for line in lines))
    return "\n".join(entries)


def _bounds(verdicts: Sequence[Verdict]) -> Iterator[tuple[Status, str]]:
    """Yields each status, with the query terms that keep a worse failure from being excused."""
    errors: defaultdict[tuple[Status, str, bool], list[float]] = defaultdict(list)
    for verdict in verdicts:
        # An error at the cap, such as that of a NaN, must not raise the bound for the other errors.
        is_capped = (verdict.error or 0) * _HEADROOM >= ERROR_CAP
        errors[verdict.status, verdict.reason or "", is_capped].append(verdict.error or 0)
    for (status, reason, is_capped), found in sorted(errors.items()):
        terms = [f"reason:{reason}"] if reason else []
        if is_capped:
            terms.append(f"error>{ERROR_CAP / _HEADROOM / 2:g}")
        elif max(found):
            # Negated, so that it also holds for a failure whose error was not measured.
            terms.append(f"-error>{float(Context(1, ROUND_CEILING).create_decimal(max(found) * _HEADROOM)):g}")
        yield status, " ".join(terms)


def _cases(finding: Finding) -> list[str]:
    """The finding's query, with its operators added if it names none. Otherwise it would excuse too much."""
    if any(map(parse(finding.cases).uses, ("op", "aten", "case"))):
        return [finding.cases]
    starts = range(0, len(finding.ops), _OPS_PER_ENTRY)
    return [f"op:{','.join(finding.ops[n : n + _OPS_PER_ENTRY])} {finding.cases}".strip() for n in starts]


def _string(text: str) -> str:
    # TOML's strings are JSON's, except that they have no DEL and no pairs of surrogates.
    return json.dumps("".join(x if x.isprintable() else " " for x in text), ensure_ascii=False)

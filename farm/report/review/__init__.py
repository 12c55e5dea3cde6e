"""A comparison of two runs, arranged for people: the verdict, then each cause that the change brought in."""

from __future__ import annotations

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from farm.analysis.diff import BLAMED, KINDS, TITLES, Change, ChangeKind, Diff
from farm.analysis.findings import Finding
from farm.model import JUDGED, Status, exit_code, registry
from farm.model.exit_code import ExitCode
from farm.model.pytests import is_teardown
from farm.store import runs
from farm.store.database import Database
from farm.store.findings import findings_of

_OPS_NAMED = 8
_PASSED = "Passed: this change broke nothing"
ALTERED = "This change alters how results are judged"


@dataclass(frozen=True)
class Item:
    """Changes of one kind with one cause. Where there is no finding, they share their column and operator."""

    kind: ChangeKind
    finding: Finding | None
    #: The first is the example.
    changes: Sequence[Change]
    commands: Mapping[str, str]

    @property
    def title(self) -> str:
        first = self.changes[0].pair
        what = f"{self.finding.id}: {self.finding.symptom}" if self.finding else f"{first.case.op} on {first.column}"
        return f"{what}, {counted(len(self.changes), 'case')}"

    @property
    def facts(self) -> dict[str, str]:
        first = self.changes[0]
        message = first.pair.head.message if first.pair.head and first.pair.head.failed else ""
        when = self.finding.trigger if self.finding else ""
        found = {"when": when, "case": first.pair.case.id, "result": message, "why": first.why}
        return {label: text for label, text in found.items() if text}


@dataclass(frozen=True)
class Review:
    diff: Diff
    totals: Mapping[str, Counter[Status]]
    #: In the order of KINDS, and then the most urgent first.
    items: Sequence[Item]
    #: What was wrong with the input.
    problem: str = ""

    @property
    def judged(self) -> int:
        return sum(counts[status] for counts in self.totals.values() for status in JUDGED)

    @property
    def gap(self) -> str:
        """Why it is incomplete, if it is."""
        if not self.diff.complete:
            return "not all cases ran"
        idle = [column for column, counts in self.totals.items() if not counts.total()]
        if idle and self.diff.head.left_out:
            return f"nothing ran on {', '.join(idle)}"
        if not self.judged:
            return "nothing was judged"
        return "the base could not be compared in full" if self.diff.doubts and not self.diff.blamed else ""

    def exit_code(self, exit_zero: bool = False) -> ExitCode:
        if self.problem:
            return ExitCode.BAD_INPUT
        return exit_code.of_run(not self.gap, self.judged, len(self.diff.blamed), exit_zero)

    @property
    def verdict(self) -> str:
        counts = self.diff.counts
        broke, open_cases = sum(counts[kind] for kind in BLAMED) - counts["unclassified"], counts["unclassified"]
        found = [f"this change broke {counted(broke, 'case')}"] * bool(broke)
        found += [f"{counted(open_cases, 'failure')} could not be compared with the base"] * bool(open_cases)
        if self.problem:
            return "No verdict: the base could not be used"
        if self.gap:
            return ", and ".join([f"Incomplete: {self.gap}", *found])
        if found:
            return f"Failed: {', and '.join(found)}"
        return "Passed, but this change alters how results are judged" if self.diff.altered else _PASSED

    @property
    def subject(self) -> str:
        bases = filter(None, [self.diff.base, *self.diff.other_bases])
        named = (f"run {base.id} at {base.commit[:10]}" if base.commit else f"run {base.id}" for base in bases)
        against = " and ".join(named) or "no stored run"
        passed = sum(counts["pass"] for counts in self.totals.values())
        results = sum(counts.total() for counts in self.totals.values())
        return f"Run {self.diff.head.id} against {against}: {passed:,} of {counted(results, 'result')} pass."

    @property
    def tally(self) -> list[tuple[str, int]]:
        counts = self.diff.counts
        return [(TITLES[kind], counts[kind]) for kind in KINDS if counts[kind]]

    def remarks(self) -> Iterator[tuple[str, str]]:
        """Each with its label."""
        yield from (("error", self.problem),) * bool(self.problem)
        selection = self.diff.head.selection
        suites = ", ".join(registry.stored_suites(selection))
        query = f", where {selection['query']}" * bool(selection["query"])
        yield "selection", f"{suites} on {', '.join(self.totals)} at depth {selection['depth']}{query}"
        yield from (("warning", text) for text in (*self.diff.doubts, *self.diff.warnings))
        yield from (("note", text) for text in self.diff.head.notes)
        for omission in self.diff.head.left_out:
            ops = omission.ops
            more = f" and {len(ops) - _OPS_NAMED:,} more" * (len(ops) > _OPS_NAMED)
            named = f"{', '.join(ops[:_OPS_NAMED])}{more}"
            yield "left out", f"cases of {counted(len(ops), 'operator')}, since {omission.why}: {named}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def build_review(database: Database, diff: Diff, where: str = "", problem: str = "") -> Review:
    """`where` is what a command needs to find the same database."""
    findings = {finding.id: finding for finding in findings_of(database, diff.head)}
    rank = {name: n for n, name in enumerate(findings)}
    grouped: defaultdict[tuple[ChangeKind, str | tuple[str, str]], list[Change]] = defaultdict(list)
    for change in diff.changes:
        pair = change.pair
        grouped[change.kind, (pair.head and pair.head.finding) or (pair.column, pair.case.op)].append(change)
    items = []
    for (kind, cause), changes in grouped.items():
        finding = findings.get(cause) if isinstance(cause, str) else None
        example = finding.case if finding else None
        changes.sort(key=lambda x: (not x.pair.tries, x.pair.case.id != example, x.pair.case.size))
        items.append(Item(kind, finding, changes, _commands(changes[0], diff, where)))
    items.sort(key=lambda x: (KINDS.index(x.kind), rank[x.finding.id] if x.finding else len(rank), -len(x.changes)))
    return Review(diff, runs.totals(database, diff.head), items, problem)


def _commands(change: Change, diff: Diff, where: str) -> dict[str, str]:
    """`rerun` is for a reader who does not have the database, such as a pull request's author."""
    pair, run = change.pair, diff.head
    case, backend = shlex.quote(pair.case.id), shlex.quote(pair.column)
    if not (pair.head and pair.head.failed) or run.selection.get("imported") or is_teardown(pair.case):
        return {"look": f"farm show {case}{where}"}
    rerun = ["farm", "run", *_suite_of(run, pair.case.suite), "-b", pair.column.partition(".")[0], "-q", pair.case.id]
    rerun += ["--depth", run.selection["depth"], "--seed", str(run.seed)]
    return {"repro": f"farm repro {case} -b {backend} --run {run.id}{where}", "rerun": shlex.join(rerun)}


def _suite_of(run: runs.Run, name: str) -> list[str]:
    """As it would be typed at the root of a checkout."""
    root = run.selection.get("root") or "/"
    given = (Path(path) for each, path in registry.stored_suites(run.selection).items() if each == name)
    return [registry.typed_suite(name, f"./{x.relative_to(root)}" if x.is_relative_to(root) else str(x)) for x in given]

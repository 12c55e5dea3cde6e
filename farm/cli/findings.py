"""The commands that explain a run's failures. They only read the database."""

import sys
from dataclasses import asdict
from typing import Annotated

from farm.model.errors import UsageError
from farm.model.query import Query, Term, parse
from farm.model.wording import counted

from .database import location_options, note_if_finding, open_database, warn_if_pruned
from .options import CaseName, ConfigFile, Db, Queries, RunName, RunOfCase, TableOrJsonl, option

_RUNS_SHOWN = 10


def findings(
    run: RunName = "latest",
    query: Queries = None,
    format: TableOrJsonl = "table",
    limit: Annotated[int | None, option("N", "Show only the first N findings.", min=1)] = None,
    db: Db = None,
    config_file: ConfigFile = None,
) -> None:
    """Show a run's failures grouped by cause, the most urgent first."""
    from farm.analysis.findings import dated_findings
    from farm.report import records, tables, terminal
    from farm.report.findings import print_findings
    from farm.store.results import matching
    from farm.store.runs import find, why_partial

    with open_database(db, config_file) as database:
        stored = find(database, run)
        found, partial = dated_findings(database, stored), why_partial(database, stored)
        if query:
            failing = matching(database, stored, parse(" ".join([*query, "finding:*"])))
            selected = {result.finding for result in failing}
            found = [finding for finding in found if finding.id in selected]
    if format == "jsonl":
        records.write_jsonl(map(records.finding_record, found[:limit]), sys.stdout)
        return
    out = terminal.console()
    out.print(tables.headline(stored))
    out.print(tables.findings_line(found))
    if partial:
        out.print(terminal.plain(f"There may be more, because {partial}.", "yellow"))
    print_findings(out, found[:limit], stored.id, location_options(db, config_file))


def show(case: CaseName, run: RunOfCase = None, db: Db = None, config_file: ConfigFile = None) -> None:
    """Show one case: its inputs, its result on each backend, and its history."""
    from farm.report import terminal
    from farm.report.findings import print_case
    from farm.store import history, results, retries

    with open_database(db, config_file) as database:
        name, run = history.case_and_run(database, case, run)
        note_if_finding(case, name)
        past = history.case_history(database, name)
        stored = history.run_with(database, name, past, run)
        found = results.of_case(database, stored, name)
        around, flakes = (
            history.history_around(database, stored, past, _RUNS_SHOWN),
            retries.flakes(database, Query(), name),
        )
    print_case(terminal.console(), found, stored.id, around, flakes)


def expect(run: RunName = "latest", db: Db = None, config_file: ConfigFile = None) -> None:
    """Draft expectations for a run's unexpected failures. Add them to expectations.toml."""
    from farm.analysis.expectations.drafts import draft_expectations
    from farm.analysis.findings import findings_of
    from farm.store import runs
    from farm.store.results import matching

    with open_database(db, config_file) as database:
        stored = runs.find(database, run)
        if stored.finished is None:
            raise UsageError(f"run {stored.id} has not ended. Wait for it, or choose another from `farm runs`.")
        unexpected = [finding for finding in findings_of(database, stored) if not finding.known]
        failures = list(matching(database, stored, parse("finding:* known:no")))
        versions = {worker.backend: worker.versions.get("torch", "") for worker in runs.workers_of(database, stored)}
    if unexpected:
        print(f"\n{draft_expectations(unexpected, failures, versions)}", end="")
    note = "Replace each reason with the cause, once you know it." if unexpected else "Nothing unexpected failed."
    print(f"{len(unexpected):,} drafted from run {stored.id}. {note}", file=sys.stderr)


def coverage(
    run: RunName = "latest",
    backends: Annotated[str, option("--backend -b NAMES", "The backends to show. Default: all of the run's.")] = "*",
    format: TableOrJsonl = "table",
    db: Db = None,
    config_file: ConfigFile = None,
) -> None:
    """List the ATen ops that each device lacks, also by model, and those it registers that no judged case reached."""
    from farm.report import records, terminal
    from farm.store import aten_coverage, runs

    named = Query(terms=(Term("backend", ":", tuple(backends.lower().replace(",", " ").split())),))
    with open_database(db, config_file) as database:
        found = aten_coverage.aten_coverage(database, warn_if_pruned(runs.find(database, run)), named)
    if format == "jsonl":
        records.write_jsonl(map(asdict, found), sys.stdout)
        return
    out = terminal.console()
    for each in found:
        count = each.registered - len(each.unreached)
        reached = f"{count:,} of the {each.registered:,} ATen ops that it registers were reached"
        out.print(
            terminal.plain(f"{each.backend}: {reached if each.registered else 'it registers no ATen ops'}", "bold")
        )
        for name in each.unreached:
            out.print(terminal.plain(f"  {name}"))
        if each.missing:
            out.print(terminal.plain(f"{each.backend}: the ops that it lacks, and the cases that each blocks", "bold"))
        for name, cases in each.missing.items():
            out.print(terminal.plain(f"  {cases:>7,}  {name}"))
        for model in each.models:
            lacks = f"lacks {len(model.lacking)} of" if model.lacking else "has all"
            out.print(terminal.plain(f"{each.backend} {lacks} the {model.ops} ops of {model.model}", "bold"))
            rows = ([f"  {x.op}", f"{x.blocked} of {counted(x.calls, 'call')}", x.why] for x in model.lacking)
            terminal.print_table(out, (), rows)

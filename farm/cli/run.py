"""The commands that start workers."""

import contextlib
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Exit

from farm.model import DEPTHS, JUDGED, exit_code
from farm.model.errors import UsageError, match_name
from farm.model.exit_code import ExitCode
from farm.model.query import parse, parse_case_query
from farm.model.run import Priority
from farm.system.interrupt import Interrupted, stop_requests

from . import options
from .database import location_options
from .options import Backends, ConfigFile, Db, Queries, Suites, one_of, option

if TYPE_CHECKING:
    from farm.store.database import Database

_FINDINGS_SHOWN = 5


def run(
    suites: Suites = None,
    backends: Backends = None,
    query: Queries = None,
    depth: options.RunDepth = None,
    seed: options.Seed = None,
    name: options.Name = None,
    timeout: options.Timeout = None,
    exit_zero: options.ExitZero = False,
    expected: options.Expected = None,
    address: options.ClusterAddress = None,
    wait: options.Wait = None,
    explore: Annotated[
        str | None, option("TIME", "Draw new programs of `graphs` until this time after the start.")
    ] = None,
    explore_seed: Annotated[
        int | None, option("N", "The seed for those programs. Default: a new one.", min=0, max=2**63 - 1)
    ] = None,
    resume: Annotated[str | None, option("RUN", "Finish an interrupted or incomplete run.")] = None,
    into: Annotated[str | None, option("RUN", "Add backends to a stored run of this commit.")] = None,
    db: Db = None,
    config_file: ConfigFile = None,
) -> None:
    """Run suites on backends, and store the results."""
    from farm.model import config
    from farm.run.exploration import Exploration
    from farm.run.options import RunOptions, prestart_workers, start_workers

    if resume and into:
        raise UsageError("--resume finishes a run and --into adds to one. Give only one of them.")
    run_options = RunOptions(
        suites or (), backends or (), query or (), depth, seed, name, timeout, expected or (), address, wait
    )
    run_options = replace(run_options, exploration=Exploration.parse(explore, explore_seed))
    settings, earlier, where = config.load(config_file), None, location_options(db, config_file)
    with stop_requests() as stop, contextlib.ExitStack() as stack:
        prestarted = [] if resume or into else stack.enter_context(prestart_workers(run_options, settings))
        # These imports take a second, during which the workers are already starting.
        from farm.report.progress import ProgressDisplay
        from farm.report.terminal import console
        from farm.run import resumption
        from farm.run.coordinator import coordinate
        from farm.store import runs
        from farm.store.database import Database

        database = stack.enter_context(contextlib.closing(Database(db, create=not (resume or into))))
        if resume:
            earlier = runs.find(database, resume)
            if earlier.state == "complete":
                print(f"Run {earlier.id} is complete already.", file=sys.stderr)
                raise Exit(_report_run(database, earlier.id, settings.accept_accuracy, exit_zero, where))
            settings = config.load(config_file or resumption.config_of(earlier))
            run_options = resumption.resume_options(database, earlier, run_options, settings)
        elif into:
            earlier = runs.find(database, into)
            run_options = resumption.append_options(database, earlier, run_options, settings)
        with (
            ProgressDisplay(console(stderr=True)) as progress,
            start_workers(run_options, settings, Priority.RUN, stop, prestarted) as (request, fleet),
        ):
            reopened = resumption.reopen(database, earlier, request, stop) if earlier else None
            run_id = coordinate(request, fleet, database, progress, reopened).run_id
        raise Exit(_report_run(database, run_id, settings.accept_accuracy, exit_zero, where))


def _report_run(database: "Database", run_id: int, accept_accuracy: bool, exit_zero: bool, where: str) -> ExitCode:
    from farm.analysis.findings import dated_findings
    from farm.report import tables, terminal
    from farm.report.findings import print_findings
    from farm.store import excuses, results, runs

    out = terminal.console()
    stored = runs.find(database, str(run_id))
    totals = runs.totals(database, stored)
    tables.print_summary(out, stored, totals, runs.workers_of(database, stored))
    findings = dated_findings(database, stored)
    unexpected = [finding for finding in findings if not finding.known]
    if findings:
        out.print(f"\n{tables.findings_line(findings)}")
        print_findings(out, unexpected[:_FINDINGS_SHOWN], run_id, where, brief=True)
        tables.print_build_errors(out, results.matching(database, stored, parse("reason:build known:no")))
        out.print()
        out.print(terminal.plain(f"See all with: farm findings {run_id}{where}"))
    for each in excuses.stale_expectations(database, stored):
        what = (
            "this expectation excused nothing, and its" if each.entirely else "of what this expectation excused before,"
        )
        out.print(terminal.plain(f"{each.place}: {what} {each.passed:,} cases now pass: {each.query}", "yellow"))
    judged = sum(counts[status] for counts in totals.values() for status in JUDGED)
    if not judged:
        out.print(terminal.plain(f"Nothing was judged. See why with: farm results {run_id}{where}"))
    counted = sum(not (accept_accuracy and finding.severity == "accuracy") for finding in unexpected)
    return exit_code.of_run(stored.state == "complete", judged, counted, exit_zero)


def list_cases(
    suites: Suites = None,
    backends: Annotated[str, option("--backend -b NAME", "The backend whose torch lists the cases.")] = "cpu",
    query: Queries = None,
    depth: Annotated[
        str, one_of("--depth", DEPTHS, "How many cases. Each depth includes the one before.")
    ] = "standard",
    format: Annotated[str, one_of("--format", ("ids", "jsonl"), "The output format.")] = "ids",
    db: Db = None,
    config_file: ConfigFile = None,
) -> None:
    """Show the cases that a run would have, without running them."""
    from farm.cluster.fleet import Fleet
    from farm.model import config, registry
    from farm.report import records
    from farm.run.listings import Lister

    lister = Lister(parse_case_query(" ".join(query or ())), match_name("depth", depth, DEPTHS))
    chosen = config.load(config_file).select([backends])[:1]
    specs = registry.find_suites(suites or [])
    count = 0
    with stop_requests() as stop, Fleet(registry.start_supervisor, stop) as fleet:
        handle = fleet.gather(chosen, specs)[0]
        if not handle.info.suite_indexes:
            raise UsageError(handle.info.bad_input or f"{chosen[0].spec.name} cannot list cases: {handle.problem}")
        for case in lister.all_cases(handle.supervisor, handle.info.suite_indexes):
            if stop.is_set():
                raise Interrupted
            count += 1
            if format == "ids":
                print(case.id)
            else:
                records.write_jsonl([records.case_record(case)], sys.stdout)
    print(f"{count:,} cases", file=sys.stderr)

"""The commands that start workers."""

import contextlib
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from farm import exit_code
from farm.errors import UsageError, choose
from farm.exit_code import ExitCode
from farm.query import Query, parse
from farm.words import DEPTHS, JUDGED

from .options import Backends, ConfigFile, Db, DepthName, Queries, Suites
from .reading import pointing_at

if TYPE_CHECKING:
    from farm.store.database import Database

_FINDINGS_SHOWN = 5
_LONGEST_NAME = 200


def _selection(query: list[str] | None) -> Query:
    parsed = parse(" ".join(query or ()))
    parsed.require_cases_only()
    return parsed


def run(
    suites: Suites = None,
    backends: Backends = None,
    query: Queries = None,
    depth: DepthName = "standard",
    seed: Annotated[int, Option(min=-(2**63), max=2**63 - 1, metavar="N", help="Changes values, never ids.")] = 0,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="A name to find the run by.")] = None,
    timeout: Annotated[float, Option(metavar="SECONDS", help="The limit for each case.")] = 60.0,
    exit_zero: Annotated[bool, Option("--exit-zero", help="Exit with 0 even if cases fail.")] = False,
    expected: Annotated[
        list[Path] | None, Option("--expectations", metavar="FILE", help="Default: expectations.toml, if present.")
    ] = None,
    db: Db = None,
    config_file: ConfigFile = None,
) -> None:
    """Run suites on backends, and store the results."""
    from farm import config, expectations, plugins
    from farm.report.progress import ProgressDisplay
    from farm.report.terminal import console
    from farm.run.coordinator import coordinate
    from farm.run.fleet import Fleet
    from farm.run.interrupt import stop_requests
    from farm.run.private_ray import private_ray
    from farm.run.remote import RemoteSupervisor
    from farm.run.request import RunRequest
    from farm.store.database import Database

    if not 0 < timeout < math.inf:
        raise UsageError(f"--timeout takes a positive number of seconds, not {timeout:g}.")
    if name is not None and (name.lower() == "latest" or not 0 < len(name) <= _LONGEST_NAME):
        raise UsageError(f"--name takes 1 to {_LONGEST_NAME} characters, and not `latest`, which means the newest run.")
    settings = config.load(config_file)
    request = RunRequest(
        plugins.find_suites(suites or []),
        tuple(settings.select(backends or [])),
        _selection(query),
        choose("depth", depth, DEPTHS),
        seed,
        name,
        timeout,
        tuple(expectations.load(settings, expected or ())),
    )
    with stop_requests() as stop, contextlib.closing(Database(db, create=True)) as database:
        with ProgressDisplay(console(stderr=True)) as progress, private_ray(), Fleet(RemoteSupervisor, stop) as fleet:
            run_id = coordinate(request, fleet, database, stop, progress)
        raise Exit(_conclude(database, run_id, settings.accept_accuracy, exit_zero, pointing_at(db, config_file)))


def _conclude(database: "Database", run_id: int, accept_accuracy: bool, exit_zero: bool, where: str) -> ExitCode:
    from farm.report import tables, terminal
    from farm.report.findings import print_findings
    from farm.store import excuses, results, runs
    from farm.store.findings import findings_of

    out = terminal.console()
    stored = runs.find(database, str(run_id))
    totals = runs.totals(database, stored)
    tables.print_summary(out, stored, totals, runs.workers_of(database, stored))
    findings = findings_of(database, stored)
    unexpected = [finding for finding in findings if not finding.known]
    if findings:
        out.print(f"\n{tables.findings_line(findings)}")
        print_findings(out, unexpected[:_FINDINGS_SHOWN], run_id, where, brief=True)
        tables.print_build_errors(out, results.matching(database, stored, parse("reason:build known:no")))
        out.print()
        out.print(terminal.plain(f"See all with: farm findings {run_id}{where}"))
    for each in excuses.outgrown(database, stored):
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
    backends: Annotated[
        str, Option("--backend", "-b", metavar="NAME", help="The backend whose torch lists the cases.")
    ] = "cpu",
    query: Queries = None,
    depth: DepthName = "standard",
    format: Annotated[str, Option("--format", metavar="ids|jsonl")] = "ids",
    db: Db = None,
    config_file: ConfigFile = None,
) -> None:
    """Show the cases that a run would have, without running them."""
    from farm import config, plugins
    from farm.report import records
    from farm.run.fleet import Fleet
    from farm.run.interrupt import Interrupted, stop_requests
    from farm.run.listings import Lister

    format = choose("format", format, ("ids", "jsonl"))
    lister = Lister(_selection(query), choose("depth", depth, DEPTHS))
    chosen = config.load(config_file).select([backends])[:1]
    specs = plugins.find_suites(suites or [])
    count = 0
    with stop_requests() as stop, Fleet(plugins.start_supervisor, stop) as fleet:
        member = fleet.gather(chosen, specs)[0]
        if not member.survey.catalogues:
            raise UsageError(member.survey.bad_input or f"{chosen[0].spec.name} cannot list cases: {member.problem}")
        for case in lister.all_cases(member.supervisor, member.survey.catalogues):
            if stop.is_set():
                raise Interrupted
            count += 1
            if format == "ids":
                print(case.id)
            else:
                records.write_jsonl([records.case_record(case)], sys.stdout)
    print(f"{count:,} cases", file=sys.stderr)


def doctor(backends: Backends = None, db: Db = None, config_file: ConfigFile = None) -> None:
    """Test each device on known answers, and say how to get each missing backend."""
    from farm import config, plugins
    from farm.report.terminal import console, plain, print_table
    from farm.run.fleet import Fleet, columns
    from farm.run.interrupt import stop_requests
    from farm.store.database import Database

    settings = config.load(config_file)
    chosen = settings.select(backends) if backends else list(settings.backends().values())
    if db:
        Database(db, create=True).close()
    with stop_requests() as stop, Fleet(plugins.start_supervisor, stop) as fleet:
        members = fleet.gather(chosen, suites=())
    rows = []
    for column, group in columns(members).items():
        for member in group:
            worker = member.survey.worker
            if not member.problem:
                facts = [worker.device, worker.driver, f"torch {worker.versions['torch']}"]
                rows.append([column, plain("ok", "green"), ", ".join(filter(None, facts))])
            else:
                state = plain("absent", "dim") if member.is_absent else plain("broken", "bold red")
                rows.append([column, state, f"{member.problem.rstrip('.')}. {member.advice}"])
    print_table(console(), ["backend", "state", "details"], rows)
    if any(member.survey.bad_input for member in members):
        raise Exit(ExitCode.BAD_INPUT)
    if any(member.problem and (member.backend.required or not member.is_absent) for member in members):
        raise Exit(ExitCode.INCOMPLETE)

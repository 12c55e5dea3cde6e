"""The commands that compare a change with its base."""

import contextlib
import math
import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from farm.model.run import Priority
from farm.system.interrupt import stop_requests

from . import options
from .database import location_options, open_database
from .options import Backends, ConfigFile, Db, Queries, Suites, option

Junit = Annotated[Path | None, option("--junit FILE", "Write the report as JUnit XML.")]
Markdown = Annotated[Path | None, option("--markdown FILE", "Write the report as Markdown.")]
Json = Annotated[Path | None, option("--json FILE", "Write the report as JSON.")]
GitHub = Annotated[bool, option("--github/--no-github", "On GitHub Actions, write a job summary and a PR comment.")]


def check(
    base: Annotated[
        str, option("--base RUN|FILE|REF", "What to compare with: a stored run, an exported run or a git ref.")
    ],
    suites: Suites = None,
    backends: Backends = None,
    query: Queries = None,
    changed: Annotated[bool, option("--changed", "Run only the cases that the changed files can affect.")] = False,
    budget: Annotated[
        str | None, option("TIME", "Start no cases after this time, such as 5m. Likely failures run first.")
    ] = None,
    junit: Junit = None,
    markdown: Markdown = None,
    json: Json = None,
    github: GitHub = True,
    depth: options.RunDepth = None,
    seed: options.Seed = None,
    name: options.Name = None,
    timeout: options.Timeout = None,
    exit_zero: options.ExitZero = False,
    expected: options.Expected = None,
    address: options.ClusterAddress = None,
    wait: options.Wait = None,
    db: Db = None,
    config_file: ConfigFile = None,
) -> None:
    """Run the cases on a change, and report what it broke.

    Options that you do not give are taken from the base's run, at standard depth at most.
    The defaults below apply if the base has no stored run.
    """
    from farm.check.checkout import forget_repository_variables
    from farm.model import config, durations
    from farm.run.options import RunOptions, prestart_torch, prestart_workers, start_workers

    forget_repository_variables()
    deadline = math.inf if budget is None else time.monotonic() + durations.parse_seconds(budget, "--budget", "s")
    run_options = RunOptions(
        suites or (), backends or (), query or (), depth, seed, name, timeout, expected or (), address, wait
    )
    settings = config.load(config_file)
    with stop_requests() as stop, prestart_torch(run_options, settings) as begun, contextlib.ExitStack() as stack:
        # These imports, and finding the base, take about as long as the import of torch.
        from farm.analysis.findings import dated_findings
        from farm.check import base as bases
        from farm.check import job
        from farm.report.progress import ProgressDisplay
        from farm.report.review import build_review
        from farm.report.review.delivery import Destinations
        from farm.report.terminal import console
        from farm.store.database import Database

        destinations = Destinations(junit, markdown, json, github)
        database = stack.enter_context(contextlib.closing(Database(db, create=True)))
        found = bases.find(database, base, run_options, settings)
        own = [*destinations.paths, *(Path(x).resolve() for x in (base, str(database)))]
        run_options = bases.inherit_options(run_options, found.runs, settings)
        with (
            ProgressDisplay(console(stderr=True)) as progress,
            prestart_workers(run_options, settings, begun) as prestarted,
            start_workers(run_options, settings, Priority.CHECK, stop, prestarted) as workers,
        ):
            compared = job.check_on(
                *workers, found, job.CheckLimits(changed, deadline, own), settings, database, progress
            )
        where, dated = location_options(db, config_file), dated_findings(database, compared.head)
        report = build_review(database, compared, where, found.problem, dated)
        destinations.deliver(database, report)
    raise Exit(report.exit_code(exit_zero))


def diff(
    base: Annotated[str, Argument(metavar="BASE", help="The earlier run: an id, a name, a branch or a git ref.")],
    head: Annotated[str, Argument(metavar="HEAD", help="The later run, named in the same way.")] = "latest",
    junit: Junit = None,
    markdown: Markdown = None,
    json: Json = None,
    github: GitHub = False,
    exit_zero: options.ExitZero = False,
    db: Db = None,
    config_file: ConfigFile = None,
) -> None:
    """Report what broke, stopped running or was fixed between two stored runs."""
    from farm.analysis.diff import stored_runs
    from farm.analysis.findings import dated_findings
    from farm.model import config
    from farm.report.review import build_review
    from farm.report.review.delivery import Destinations
    from farm.store import lines, runs

    destinations, accept_accuracy = (
        Destinations(junit, markdown, json, github),
        config.load(config_file).accept_accuracy,
    )
    with open_database(db, config_file) as database:
        later = runs.find(database, head)
        compared = stored_runs.diff_runs(database, lines.find_base(database, base, later), later, accept_accuracy)
        report = build_review(
            database, compared, location_options(db, config_file), dated=dated_findings(database, later)
        )
        destinations.deliver(database, report)
    raise Exit(report.exit_code(exit_zero))

"""The commands that compare a change with its base."""

import contextlib
import math
import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from . import options
from .database import location_options, open_database
from .options import Backends, ConfigFile, Db, Queries, Suites

Junit = Annotated[Path | None, Option("--junit", metavar="FILE", help="Write the report as JUnit XML.")]
Markdown = Annotated[Path | None, Option("--markdown", metavar="FILE", help="Write it as Markdown.")]
Json = Annotated[Path | None, Option("--json", metavar="FILE", help="Write it as JSON.")]
GitHub = Annotated[
    bool, Option("--github/--no-github", help="On GitHub Actions, write the job's summary and a comment.")
]


def check(
    base: Annotated[str, Option("--base", metavar="RUN|FILE|REF", help="A stored run, an exported one or a git ref.")],
    suites: Suites = None,
    backends: Backends = None,
    query: Queries = None,
    changed: Annotated[bool, Option("--changed", help="Run only what the changed files can affect.")] = False,
    budget: Annotated[
        str | None, Option(metavar="TIME", help="Such as 5m. The likeliest failures run first, and the rest may not.")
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
    """Run a change, and say what it broke.

    What is not given is taken from the base's run, at the standard depth at most.
    The defaults below hold where the base has no run.
    """
    from farm.check import base as bases
    from farm.check import job
    from farm.model import config, durations
    from farm.report.progress import ProgressDisplay
    from farm.report.review import build_review
    from farm.report.review.delivery import Destinations
    from farm.report.terminal import console
    from farm.run.interrupt import stop_requests
    from farm.run.options import RunOptions
    from farm.store.database import Database

    deadline = math.inf if budget is None else time.monotonic() + durations.parse_seconds(budget, "--budget", "s")
    order = RunOptions(
        suites or (), backends or (), query or (), depth, seed, name, timeout, expected or (), address, wait
    )
    settings, outlets = config.load(config_file), Destinations(junit, markdown, json, github)
    order.request(settings)
    with stop_requests() as stop, contextlib.closing(Database(db, create=True)) as database:
        found = bases.find(database, base, order, settings)
        own = [*outlets.paths, *(Path(x).resolve() for x in (base, str(database)))]
        with ProgressDisplay(console(stderr=True)) as progress:
            thrift = job.CheckLimits(changed, deadline, own)
            compared = job.check(order, found, thrift, settings, database, stop, progress)
        outlets.deliver(
            database, report := build_review(database, compared, location_options(db, config_file), found.problem)
        )
    raise Exit(report.exit_code(exit_zero))


def diff(
    base: Annotated[str, Argument(metavar="BASE", help="latest, an id, a name, a branch or a git ref.")],
    head: Annotated[str, Argument(metavar="HEAD", help="Likewise.")] = "latest",
    junit: Junit = None,
    markdown: Markdown = None,
    json: Json = None,
    github: GitHub = False,
    exit_zero: options.ExitZero = False,
    db: Db = None,
    config_file: ConfigFile = None,
) -> None:
    """Say what broke, stopped running or was fixed between two stored runs."""
    from farm.analysis.diff import stored_runs
    from farm.report.review import build_review
    from farm.report.review.delivery import Destinations
    from farm.store import runs

    outlets, accept_accuracy = Destinations(junit, markdown, json, github), False
    if config_file or Path("farm.toml").exists():
        from farm.model import config

        accept_accuracy = config.load(config_file).accept_accuracy
    with open_database(db, config_file) as database:
        compared = stored_runs.diff_runs(
            database, runs.find(database, base), runs.find(database, head), accept_accuracy
        )
        outlets.deliver(database, report := build_review(database, compared, location_options(db, config_file)))
    raise Exit(report.exit_code(exit_zero))

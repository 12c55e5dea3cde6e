"""The commands that move runs in and out of the database."""

import contextlib
from pathlib import Path
from typing import Annotated

from typer import Argument

from farm.model.errors import UsageError

from .database import open_database
from .options import ConfigFile, Db, Name, RunName, option


def export(
    run: RunName = "latest",
    output: Annotated[Path | None, option("--output -o FILE", "The file to write. Default: run-ID.jsonl.gz.")] = None,
    db: Db = None,
    config_file: ConfigFile = None,
) -> None:
    """Write a run to a file, for another database or as the base of a check."""
    from farm.exchange import export_writer
    from farm.report.terminal import console, plain
    from farm.store import runs

    with open_database(db, config_file) as database:
        found = runs.find(database, run)
        count = export_writer.export(database, found, output := output or Path(f"run-{found.id}.jsonl.gz"))
    console(stderr=True).print(plain(f"Wrote the {count:,} results of run {found.id} to {output}."))


def import_(
    file: Annotated[Path, Argument(metavar="FILE", help="An exported run, or JUnit XML.")],
    backend: Annotated[
        str | None, option("--backend -b NAME", "For JUnit XML: the backend that the tests ran on.")
    ] = None,
    suite: Annotated[
        str | None, option("--suite NAME", "For JUnit XML: the suite's name. Default: the file's name.")
    ] = None,
    name: Name = None,
    db: Db = None,
    config_file: ConfigFile = None,
) -> None:
    """Store an exported run, or the JUnit report of pytest, GoogleTest or CTest."""
    from farm.exchange import export_reader
    from farm.report import tables, terminal
    from farm.run import importer
    from farm.run.options import require_name
    from farm.store import runs
    from farm.store.database import Database

    require_name(name)
    if (is_export := export_reader.is_export(file)) and (backend or suite):
        raise UsageError(f"{file} is an exported run, which names its own backends and suites.")
    if not (is_export or backend):
        raise UsageError(f"{file} is not an exported run. If it is JUnit XML, say what it ran on with --backend NAME.")
    out = terminal.console()
    with contextlib.closing(Database(db, create=True)) as database:
        if backend:
            run = importer.import_junit(database, file, backend, name, suite)
        else:
            run, added = importer.import_export(database, file, name)
            if not added:
                out.print("This database has that run already.")
        tables.print_summary(out, run, runs.totals(database, run), runs.workers_of(database, run))


def prune(
    older_than: Annotated[str, option("AGE", "Prune runs older than this, such as 30d or 12h.")] = "30d",
    keep: Annotated[int, option("N", "Never prune the newest N runs.", min=0)] = 10,
    dry_run: Annotated[bool, option("--dry-run", "List the runs, and delete nothing.")] = False,
    db: Db = None,
    config_file: ConfigFile = None,
) -> None:
    """Delete the results of old runs, except for their failures, findings and counts."""
    from farm.model import durations
    from farm.store import pruning

    age = durations.parse_seconds(older_than, "--older-than", "d")
    with open_database(db, config_file) as database:
        due = pruning.due(database, age, keep)
        for run in due:
            if dry_run:
                print(f"Run {run.id} would be pruned.")
            else:
                print(f"Run {run.id}: removed {pruning.prune(database, run):,} results.", flush=True)
        if not due:
            print(f"No run to prune: the {keep} newest stay whole, and so does any younger than {older_than.strip()}.")
        elif not dry_run:
            pruning.shrink(database)

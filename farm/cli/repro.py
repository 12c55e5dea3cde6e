"""The command that turns a failing case into a script."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from farm.model import FAILURES
from farm.model.errors import UsageError
from farm.model.exit_code import ExitCode

from .database import open_database
from .options import CaseName, ClusterAddress, ConfigFile, Db, RunOfCase


def repro(
    case: CaseName,
    backend: Annotated[
        str | None, Option("--backend", "-b", metavar="NAME", help="Default: the first on which it failed.")
    ] = None,
    run: RunOfCase = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Default: standard output.")] = None,
    markdown: Annotated[bool, Option("--markdown", help="Write a bug report around the script.")] = False,
    budget: Annotated[str, Option(metavar="TIME", help="How long to spend shrinking.")] = "60s",
    address: ClusterAddress = None,
    db: Db = None,
    config_file: ConfigFile = None,
) -> None:
    """Shrink a failing case, and write a standalone script that shows the bug."""
    from farm.model import config, durations
    from farm.report.bug_report import bug_report
    from farm.report.files import atomic_write, require_writable
    from farm.report.terminal import console, plain
    from farm.run.repro import find_target, reproduce

    seconds = durations.parse_seconds(budget, "--budget", "s")
    if output:
        require_writable(output)
    settings = config.load(config_file)
    with open_database(db, config_file) as database:
        seen = find_target(database, case, backend, run)
    err = console(stderr=True)
    err.print(plain(f"Trying {seen.case} on {seen.column}, and shrinking it for up to {seconds:g} s."))
    found, worker = reproduce(seen, settings, seconds, address)
    if found.verdict.status not in FAILURES:
        why = f": {found.verdict.message}" if found.verdict.message else ""
        raise UsageError(
            f"{seen.case} no longer fails on {seen.column}. Its status is now {found.verdict.status}{why}."
        )
    if found.script is None:
        err.print(plain(f"It still fails, but no script showed that by itself: {found.output or 'each one passed'}"))
        raise Exit(ExitCode.INCOMPLETE)
    text = bug_report(seen.case, seen.column, found, worker) if markdown else found.script
    if output is None:
        sys.stdout.write(text)
    else:
        try:
            with atomic_write(output) as file:
                file.write(text.encode())
        except UsageError as error:
            sys.stdout.write(text)
            raise UsageError(f"{error} It is on standard output instead.") from None
    said = next((line for line in found.output.splitlines()[::-1] if "expected" in line), "")
    place = f" Run it with: python {shlex.quote(str(output))}" if output and not markdown else ""
    err.print(plain(f"Shrunk in {found.steps} steps. The script was run, and failed: {said[:200]}.{place}"))

"""The `farm` command. Each command imports what it needs only when it runs, so that the others start fast."""

from __future__ import annotations

import io
import sys
import traceback
from typing import Annotated

import typer

import farm
from farm.errors import Incomplete, UsageError
from farm.exit_code import ExitCode

from . import checking, cluster, inferring, keeping, reading, reproducing, running, scheduling, serving, setup, triage

app = typer.Typer(
    help="Finds where a PyTorch backend, a GPU driver or a kernel library computes the wrong numbers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run")(running.run)
app.command("check")(checking.check)
app.command("diff")(checking.diff)
app.command("findings")(triage.findings)
app.command("show")(triage.show)
app.command("repro")(reproducing.repro)
app.command("expect")(triage.expect)
app.command("compare")(reading.compare)
app.command("results")(reading.results)
app.command("runs")(reading.runs)
app.command("serve")(serving.serve)
app.command("report")(serving.report)
app.command("coverage")(triage.coverage)
app.command("infer", context_settings={"ignore_unknown_options": True})(inferring.infer)
app.command("list")(running.list_cases)
app.command("setup")(setup.setup)
app.command("doctor")(setup.doctor)
app.command("export")(keeping.export)
app.command("import")(keeping.import_)
app.command("prune")(keeping.prune)
app.command("schedule")(scheduling.schedule)
app.add_typer(cluster.app, name="cluster")


def _print_version(asked: bool) -> None:
    if asked:
        print(farm.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    from farm.protocol import WorkerLost
    from farm.run.interrupt import Interrupted

    if isinstance(sys.stdout, io.TextIOWrapper):
        # A test's name or a compiler's message may hold what the locale cannot write.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="farm")
    except (UsageError, Incomplete, WorkerLost) as error:
        from farm.report.terminal import console, plain

        console(stderr=True).print(plain("error:", "bold red"), plain(error))
        sys.exit(ExitCode.BAD_INPUT if isinstance(error, UsageError) else ExitCode.INCOMPLETE)
    except Interrupted:
        print("Interrupted before any case ran.", file=sys.stderr)
        sys.exit(ExitCode.INCOMPLETE)
    except Exception:  # noqa: BLE001  (Python would exit with 1, which says that cases failed)
        traceback.print_exc()
        sys.exit(ExitCode.INCOMPLETE)

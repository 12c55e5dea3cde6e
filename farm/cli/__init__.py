"""The `farm` command. Each command imports what it needs only when it runs, so that the others start fast."""

import atexit
import gc
import io
import sys
import traceback
from typing import Annotated

import typer

import farm
from farm.model.errors import IncompleteError, UsageError
from farm.model.exit_code import ExitCode
from farm.model.protocol import WorkerLost
from farm.system.interrupt import Interrupted

from . import archive, bisect, check, cluster, dashboard, findings, infer, repro, results, run, schedule, setup, verify

# Imports, cases and results make millions of objects and hardly any garbage. With the usual 700, collections took 12%
# of a coordinator's time.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000

app = typer.Typer(
    help="Finds where a PyTorch backend, a GPU driver or a kernel library computes the wrong numbers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("verify")(verify.verify)
app.command("run")(run.run)
app.command("check")(check.check)
app.command("diff")(check.diff)
app.command("findings")(findings.findings)
app.command("show")(findings.show)
app.command("repro")(repro.repro)
app.command("bisect")(bisect.bisect)
app.command("expect")(findings.expect)
app.command("compare")(results.compare)
app.command("results")(results.results)
app.command("runs")(results.runs)
app.command("serve")(dashboard.serve)
app.command("report")(dashboard.report)
app.command("coverage")(findings.coverage)
app.command("infer", context_settings={"ignore_unknown_options": True})(infer.infer)
app.command("list")(run.list_cases)
app.command("setup")(setup.setup)
app.command("doctor")(setup.doctor)
app.command("export")(archive.export)
app.command("import")(archive.import_)
app.command("prune")(archive.prune)
app.command("schedule")(schedule.schedule)
app.add_typer(cluster.app, name="cluster")


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        print(farm.__version__)
        raise typer.Exit


def reduce_gc() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


def main() -> None:
    reduce_gc()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A test's name or a compiler's message may hold what the locale cannot write.
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # Python's last collection would take a tenth of a second.
    try:
        app(prog_name="farm")
    except (UsageError, IncompleteError, WorkerLost) as error:
        from farm.report.terminal import console, plain

        console(stderr=True).print(plain("error:", "bold red"), plain(error))
        sys.exit(ExitCode.BAD_INPUT if isinstance(error, UsageError) else ExitCode.INCOMPLETE)
    except Interrupted:
        print("Interrupted before any case ran.", file=sys.stderr)
        sys.exit(ExitCode.INCOMPLETE)
    except Exception:  # noqa: BLE001  (Python would exit with 1, which says that cases failed)
        traceback.print_exc()
        sys.exit(ExitCode.INCOMPLETE)

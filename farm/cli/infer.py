"""The command that asks torch what a call would return."""

import pkgutil
import sys
from typing import Annotated

from typer import Argument, Exit

from farm.model.errors import UsageError
from farm.model.exit_code import ExitCode

from .options import ConfigFile, Db


def infer(
    op: Annotated[str, Argument(metavar="OP", help="The operator, such as add or nn.functional.conv2d.")],
    arguments: Annotated[
        list[str] | None,
        Argument(
            metavar="[ARGUMENT]...",
            help="A tensor such as float16[2,3], or a Python literal. Write NAME=VALUE for a keyword.",
        ),
    ] = None,
    db: Db = None,
    config_file: ConfigFile = None,
) -> None:
    """Print the shapes and dtypes that torch infers for a call, and check them against the CPU."""

    inferred, real = pkgutil.resolve_name("farm.workers.infer:infer")(op, arguments or [])
    refused = [said.startswith("raises") for said in (inferred, real or inferred)]
    if all(refused):
        raise UsageError(f"{op} does not take these arguments: it {real or inferred}")
    print(inferred)
    if real not in (None, inferred):
        print(f"but on the CPU it {'' if refused[1] else 'gives '}{real}", file=sys.stderr)
        raise Exit(ExitCode.FAILURES)

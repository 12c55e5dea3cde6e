"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Db = Annotated[
    str | None,
    Option(
        "--db", envvar="FARM_DB", metavar="URL", help="The database: a URL or a SQLite file. Default: .farm/results.db."
    ),
]
ConfigFile = Annotated[Path | None, Option("--config", metavar="FILE", help="Default: farm.toml, if present.")]
Queries = Annotated[
    list[str] | None,
    Option("--query", "-q", metavar="QUERY", help="Such as 'op:add,nn.functional.conv* dtype:float16'."),
]
Suites = Annotated[
    list[str] | None,
    Argument(metavar="[SUITE|PATH]...", help="Built-in suites, or your own files and folders. Default: ops."),
]
Backends = Annotated[
    list[str] | None,
    Option(
        "--backends",
        "--backend",
        "-b",
        metavar="NAMES",
        help="Such as cpu,opencl. A run's default: those in farm.toml, and cpu, opencl, cuda and metal where found.",
    ),
]
DepthName = Annotated[str, Option("--depth", metavar="quick|standard|deep", help="Each includes the one before.")]
RunName = Annotated[str, Argument(metavar="[RUN]", help="latest, an id, a name, a branch or a git ref.")]
CaseName = Annotated[str, Argument(metavar="CASE", help="A case's id, or a finding's.")]
RunOfCase = Annotated[str | None, Option("--run", metavar="RUN", help="Default: the newest that has the case.")]

# The options of a run. Each that is not given comes from the run that it follows, if there is one.
RunDepth = Annotated[
    str | None,
    Option("--depth", metavar="quick|standard|deep", help="Each includes the one before. Default: standard."),
]
Seed = Annotated[
    int | None,
    Option("--seed", min=-(2**63), max=2**63 - 1, metavar="N", help="Changes values, never ids. Default: 0."),
]
Name = Annotated[str | None, Option("--name", metavar="NAME", help="A name to find the run by.")]
Timeout = Annotated[float | None, Option("--timeout", metavar="SECONDS", help="The limit for each case. Default: 60.")]
ExitZero = Annotated[bool, Option("--exit-zero", help="Exit with 0 even if cases fail.")]
Expected = Annotated[
    list[Path] | None, Option("--expectations", metavar="FILE", help="Default: expectations.toml, if present.")
]
ClusterAddress = Annotated[
    str | None,
    Option("--address", envvar="FARM_ADDRESS", metavar="HOST:PORT", help="A cluster's head. Default: this host alone."),
]
Wait = Annotated[
    float | None,
    Option("--wait", metavar="SECONDS", help="How long a backend waits for a worker. Default: 120 on a cluster."),
]

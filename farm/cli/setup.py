"""The commands that prepare a machine and test its devices."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from farm.model.errors import IncompleteError
from farm.model.exit_code import ExitCode

from .options import Backends, ConfigFile, Db

if TYPE_CHECKING:
    from farm.model.config import BackendConfig
    from farm.run.fleet import WorkerHandle
    from farm.system.drivers import Driver


def setup(
    pocl: Annotated[bool, Option("--pocl", help="Install PoCL even if an older one works here.")] = False,
    intel: Annotated[
        bool, Option("--intel", help="Also install Intel's CPU runtime, which has fp16. It is not free software.")
    ] = False,
    channel: Annotated[str, Option(metavar="NAME|URL", help="A mirror of conda-forge.")] = "conda-forge",
    db: Db = None,
    config_file: ConfigFile = None,
) -> None:
    """Install an OpenCL driver for the CPU, if this machine needs one. No other command downloads anything."""
    from farm.model import config
    from farm.system import cache, drivers

    config.load(config_file)
    if sys.platform != "linux":
        print("There is nothing to install: the farm installs drivers only on Linux.")
        return
    try:
        with cache.locked(drivers.folder() / "lock"):
            _provide(drivers.POCL, channel, own_copy=pocl)
            if intel:
                _provide(drivers.INTEL, channel, own_copy=False)
    except OSError as error:
        advice = "Set XDG_DATA_HOME to a folder that you can write to."
        raise IncompleteError(f"cannot write to {drivers.folder()}: {error.strerror}. {advice}") from None


def _provide(driver: "Driver", channel: str, own_copy: bool) -> None:
    """Leaves the driver working. Unless `own_copy` is set, one that is on this machine already will do."""
    from farm.system.drivers.install import install, uninstall

    if (driver.libraries() or not own_copy) and (worker := _working(driver)[0]):
        print(f"{driver.title} works here: {worker}. There is nothing to install.")
        return
    try:
        install(driver, channel, lambda line: print(line, flush=True))
    except IncompleteError as error:
        raise IncompleteError(
            f"{error} Run `farm setup` again with a network, give it a mirror with --channel, "
            "or install your system's driver (Debian: pocl-opencl-icd)."
        ) from None
    worker, problem = _working(driver)
    if not worker:
        uninstall(driver)
        raise IncompleteError(f"{driver.title} does not work on this machine, so it was removed again: {problem}.")
    print(f"{driver.title} works here: {worker}.")


def _working(driver: "Driver") -> tuple[str, str]:
    """A device of the driver that passes the known-answer test, or else why there is none."""
    from farm.model.config import Config

    members = _surveyed(Config().select(["opencl"]))
    own = [x for x in members if x.survey.label == driver.name and not (x.survey.bundled and driver.libraries())]
    for member in own:
        if not member.problem:
            return f"{member.survey.worker.driver} on {member.survey.worker.device}", ""
    problems = (x for member in own or members for x in (*member.survey.notes, member.problem) if x)
    return "", next(problems, "it has no device").rstrip(".")


def _surveyed(backends: Sequence["BackendConfig"]) -> list["WorkerHandle"]:
    from farm.model import registry
    from farm.run.fleet import Fleet
    from farm.run.interrupt import stop_requests

    with stop_requests() as stop, Fleet(registry.start_supervisor, stop) as fleet:
        return fleet.gather(backends, suites=())


def doctor(backends: Backends = None, db: Db = None, config_file: ConfigFile = None) -> None:
    """Test each device on known answers, and say how to get each missing backend."""
    from farm.model import config
    from farm.report.terminal import console, plain, print_table
    from farm.run.fleet import assign_columns, without_broken_bundled
    from farm.store.database import Database

    settings = config.load(config_file)
    chosen = settings.select(backends) if backends else list(settings.backends().values())
    if db:
        Database(db, create=True).close()
    members, notes = without_broken_bundled(_surveyed(chosen))
    rows = []
    for column, group in assign_columns(members).items():
        for member in group:
            worker = member.survey.worker
            if not member.problem:
                facts = [worker.device, worker.driver, f"torch {worker.versions['torch']}"]
                rows.append([column, plain("ok", "green"), ", ".join(filter(None, facts))])
            else:
                state = plain("absent", "dim") if member.is_absent else plain("broken", "bold red")
                rows.append([column, state, f"{member.problem.rstrip('.')}. {member.advice}"])
    out = console()
    print_table(out, ["backend", "state", "details"], rows)
    for note in notes:
        out.print(plain(note, "yellow"))
    if any(member.survey.bad_input for member in members):
        raise Exit(ExitCode.BAD_INPUT)
    if any(member.problem and (member.backend.required or not member.is_absent) for member in members):
        raise Exit(ExitCode.INCOMPLETE)

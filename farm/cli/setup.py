"""The commands that prepare a machine and test its devices."""

import sys
from typing import Annotated

from typer import Exit

from farm.model.errors import IncompleteError
from farm.model.exit_code import ExitCode
from farm.system import cache, drivers

from .options import Backends, ConfigFile, Db, option


def setup(
    pocl: Annotated[bool, option("--pocl", "Install PoCL even if an older one works here.")] = False,
    intel: Annotated[
        bool, option("--intel", "Also install Intel's CPU runtime, which has fp16. It is not free software.")
    ] = False,
    channel: Annotated[
        str, option("NAME|URL", "The conda channel to download from, such as a mirror.")
    ] = "conda-forge",
    db: Db = None,
    config_file: ConfigFile = None,
) -> None:
    """Install the OpenCL driver PoCL, unless one works here already. No other command downloads anything."""
    from farm.model import config

    config.load(config_file)
    if sys.platform != "linux":
        print("There is nothing to install: the farm installs drivers only on Linux.")
        return
    try:
        with cache.locked(drivers.folder() / "lock"):
            _ensure_driver(drivers.POCL, channel, own_copy=pocl)
            if intel:
                _ensure_driver(drivers.INTEL, channel, own_copy=False)
    except OSError as error:
        advice = "Set XDG_DATA_HOME to a folder that you can write to."
        raise IncompleteError(f"cannot write to {drivers.folder()}: {error.strerror}. {advice}") from None


def _ensure_driver(driver: drivers.Driver, channel: str, own_copy: bool) -> None:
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


def _working(driver: drivers.Driver) -> tuple[str, str]:
    """A device of the driver that passes the self-test, or else why there is none."""
    from farm.cluster.fleet import local_workers
    from farm.model.config import Config

    handles = local_workers(Config().select([driver.backend]))
    own = [x for x in handles if x.info.label == driver.name and not (x.info.bundled and driver.libraries())]
    for handle in own:
        if not handle.problem:
            return f"{handle.info.worker.driver} on {handle.info.worker.device}", ""
    problems = (x for handle in own or handles for x in (*handle.info.notes, handle.problem) if x)
    return "", next(problems, "it has no device").rstrip(".")


def doctor(backends: Backends = None, db: Db = None, config_file: ConfigFile = None) -> None:
    """Test each device on known answers, and say how to get each missing backend."""
    from farm.cluster.fleet import assign_columns, local_workers, without_broken_bundled
    from farm.model import config
    from farm.report.terminal import console, plain, print_table
    from farm.store.database import Database

    settings = config.load(config_file)
    chosen = settings.select(backends) if backends else list(settings.backends().values())
    if db:
        Database(db, create=True).close()
    handles, notes = without_broken_bundled(local_workers(chosen))
    rows = []
    for column, group in assign_columns(handles).items():
        for handle in group:
            worker = handle.info.worker
            if not handle.problem:
                facts = [worker.device, worker.driver, f"torch {worker.versions['torch']}"]
                rows.append([column, plain("ok", "green"), ", ".join(filter(None, facts))])
            else:
                state = plain("absent", "dim") if handle.is_absent else plain("broken", "bold red")
                rows.append([column, state, f"{handle.problem.rstrip('.')}. {handle.advice}"])
    out = console()
    print_table(out, ["backend", "state", "details"], rows)
    for note in notes:
        out.print(plain(note, "yellow"))
    if any(handle.info.bad_input for handle in handles):
        raise Exit(ExitCode.BAD_INPUT)
    if any(handle.problem and (handle.backend.required or not handle.is_absent) for handle in handles):
        raise Exit(ExitCode.INCOMPLETE)

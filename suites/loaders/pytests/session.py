"""A pytest session that stays open in an executor: it collects once, and then runs the tests that it is given.

`pytest.main` owns its loop, and an executor has its own. So this takes the same steps one by one, through the few
private names that all live in this module.
"""

import contextlib
import faulthandler
import gc
import os
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import pytest
from _pytest.config import ConftestImportFailure, _prepareconfig

from farm import Kernel, Operator
from farm.model import Result, Verdict
from farm.model.errors import UsageError
from farm.model.protocol import BackendFixture
from farm.model.pytests import failure_verdict, last_error, one_line, skip_verdict
from farm.pytest import plugin
from farm.pytest.fixtures import FixturesPlugin

from .verdicts import Phase, verdict_of

# These come after the project's own `addopts`, and so override them.
_OPTIONS = (
    # The farm's plugin would run the kernels a second time.
    *("-p", "no:farm", "-p", "no:farm.pytest.plugin"),
    # The supervisor keeps each case's output, even if the process dies.
    "--capture=no",
    *("--maxfail=0", "--tb=short", "--color=no"),
    # The farm, and whatever torch imports, is loaded before pytest could rewrite it.
    "-Wignore::pytest.PytestAssertRewriteWarning",
)
# The farm distributes and selects the tests, and there is no terminal for a debugger.
_SWITCHED_OFF = ("numprocesses", "tx", "lf", "stepwise", "usepdb", "trace")
# Executors run side by side, and each would replace what the others keep in these places.
_UNSHARED = ("basetemp", "xmlpath")
# Collecting tests makes millions of objects, and hardly any garbage.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@dataclass(frozen=True)
class Uncollected:
    """A file, folder or class that pytest skipped as a whole, or could not collect."""

    path: Path
    node: pytest.Collector | None
    verdict: Verdict
    log: str


class Session(FixturesPlugin):
    """It is also the plugin that hears the session's reports."""

    def __init__(self, path: Path) -> None:
        self.items: list[pytest.Item] = []
        self.uncollected: list[Uncollected] = []
        self._backend: BackendFixture | None = None
        self._phases: list[Phase] = []
        self._shared_seconds = 0.0
        self.asks_for_xdist = False
        self._config: Any = None
        self._session: Any = None
        self._successors: dict[pytest.Item, pytest.Item] = {}
        #: The message and the traceback of each error in a teardown that belongs to no test.
        self._stray_errors: list[tuple[str, str]] = []
        try:
            with _usual_warnings(), _few_garbage_collections():
                self._collect(path)
        except ConftestImportFailure as error:
            log = "".join(traceback.format_exception(error.__cause__ or error, limit=-4))
            # Nothing below it can be collected.
            self.uncollected.append(Uncollected(path, None, failure_verdict(str(error), "collection"), log))
        except pytest.UsageError as error:
            message = "\n".join(map(str, error.args))
            raise UsageError(f"pytest refuses {path}: {one_line(message.rpartition('error: ')[2])}") from None
        except BaseException as error:  # noqa: BLE001  (pytest's own outcomes are not Exceptions)
            raise UsageError(f"pytest stopped while it collected {path}: {_describe(error)}") from None

    def _collect(self, path: Path) -> None:
        options = ModuleType("farm_options")
        vars(options)["pytest_addoption"] = plugin.pytest_addoption
        os.environ["PYTEST_VERSION"] = pytest.__version__
        config: Any = _prepareconfig([*_OPTIONS, str(path)], [options, self])
        self.asks_for_xdist = bool(vars(config.option).get("numprocesses"))
        vars(config.option).update(dict.fromkeys((*_SWITCHED_OFF, *_UNSHARED)), dist="no")
        session = pytest.Session.from_config(config)
        session.exitstatus = pytest.ExitCode.OK
        config._do_configure()
        if reporter := config.pluginmanager.get_plugin("terminalreporter"):
            reporter._tw._file = SimpleNamespace(write=len, flush=lambda: None, isatty=lambda: False)
        self._config, self._session = config, session
        config.hook.pytest_sessionstart(session=session)
        config.hook.pytest_collection(session=session)
        self.items = list(session.items)
        self._successors = dict(pairwise(self.items))
        # The supervisor asks a hung executor for its stack, and `capfd` may have taken descriptor 2 by then.
        faulthandler.register(signal.SIGUSR1, os.dup(2), all_threads=False)

    def modules_of(self, files: list[Path]) -> dict[Path, ModuleType]:
        """Those of the files that have been imported, by their real paths."""
        plugins = self._config.pluginmanager.get_plugins() if self._config else ()
        modules = [x for x in (*sys.modules.values(), *plugins) if type(x) is ModuleType]
        by_file = {file: x for x in modules if isinstance(file := vars(x).get("__file__"), str)}
        # Resolving the paths of torch's thousands of modules would delay each new executor.
        names = {name for file in files for name in (file.name, file.resolve().name)}
        return {Path(file).resolve(): x for file, x in by_file.items() if file.rpartition(os.sep)[2] in names}

    def plugin_files(self) -> list[Path]:
        """Those that can affect any test. A conftest without hooks affects only the tests below it."""
        plugins = self._config.pluginmanager.get_plugins() if self._config else ()
        return [
            file.resolve()
            for plugin in plugins
            if isinstance(plugin, ModuleType) and getattr(plugin, "__file__", None)
            if (file := Path(str(plugin.__file__))).name != "conftest.py"
            or any(name.startswith("pytest_") for name in vars(plugin))
        ]

    def run(self, case: str, item: pytest.Item, backend: BackendFixture, alone: bool) -> Result:
        """Unless it runs `alone`, this keeps the fixtures that pytest would keep for the next test that it collected.

        So a session's fixtures outlast a shard, and an error in a teardown falls on the same test as under pytest.
        """
        start = time.perf_counter()
        self._backend, self._phases, self._shared_seconds = backend, [], 0.0
        self._tear_down_for(item)
        try:
            with _usual_warnings():
                self._config.hook.pytest_runtest_protocol(
                    item=item, nextitem=None if alone else self._successors.get(item)
                )
            verdict, log = verdict_of(self._phases), "\n".join(filter(None, (x.log for x in self._phases)))
        except BaseException as error:  # noqa: BLE001  (such as pytest.exit, which may cost only its own test)
            verdict, log = failure_verdict(_describe(error), "raised"), traceback.format_exc(-4)
            self._tear_down_for(None)
        if verdict.status != "pass":
            # If this raises, the process ends, and the test is reported as its cause.
            backend.check_health()
        # Counting shared fixtures would make the next run's shards smaller, and so set them up more often.
        return Result(case, verdict, max(0.0, time.perf_counter() - start - self._shared_seconds), log=log)

    def tear_down(self, case: str) -> Result:
        """Ends the fixtures that are left, and reports each error in a teardown that no test has reported."""
        if self._session is not None:
            with _usual_warnings():
                self._tear_down_for(None)
        errors, self._stray_errors = self._stray_errors, []
        if not errors:
            return Result(case, Verdict("pass"))
        return Result(case, failure_verdict(errors[0][0], "teardown"), log="\n".join(log for _, log in errors))

    def close(self) -> None:
        if self._session is not None:
            self._tear_down_for(None)
            self._config.hook.pytest_sessionfinish(session=self._session, exitstatus=self._session.exitstatus)
            # pytest would collect the garbage ten times over, which takes longer than thousands of tests.
            gc.collect()
            gc.freeze()
            self._config._ensure_unconfigure()

    def _tear_down_for(self, item: pytest.Item | None) -> None:
        """Ends what was kept for a test that went to another executor, or was not selected."""
        try:
            self._session._setupstate.teardown_exact(item)
        except BaseException as error:  # noqa: BLE001  (it is not this test's, so `tear_down` reports it)
            self._stray_errors.append((_describe(error), traceback.format_exc(-4)))

    def backend_of(self, item: pytest.Item) -> BackendFixture | None:
        return self._backend

    def backend_named(self, name: str | None) -> BackendFixture | None:
        return self._backend

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, obj: object) -> list[pytest.Item] | None:
        return [] if type(obj) in (Kernel, Operator) else None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if not report.passed and all(x.node is not collector for x in self.uncollected):
            phase = Phase.of(report)
            verdict = (
                skip_verdict("skipped", phase.message)
                if report.skipped
                else failure_verdict(last_error(phase.log), "collection")
            )
            self.uncollected.append(Uncollected(collector.path, collector, verdict, phase.log))
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._phases.append(Phase.of(report))

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object]) -> Generator[None, object, object]:
        start = time.perf_counter()
        try:
            return (yield)
        finally:
            if fixturedef.scope != "function":
                self._shared_seconds += time.perf_counter() - start


@contextlib.contextmanager
def _usual_warnings() -> Iterator[None]:
    """An executor ignores all warnings, and tests may count on them."""
    with warnings.catch_warnings():
        warnings.resetwarnings()
        yield


@contextlib.contextmanager
def _few_garbage_collections() -> Iterator[None]:
    before = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        # A conftest may have chosen its own.
        if gc.get_threshold()[0] == _OBJECTS_BETWEEN_COLLECTIONS:
            gc.set_threshold(*before)


def _describe(error: BaseException) -> str:
    return one_line(f"{type(error).__name__}: {error}")

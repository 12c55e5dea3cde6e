"""Runs the farm's cases as pytest tests, and ordinary tests on its backends. See docs/pytest.md.

pytest loads this for every project, so it imports very little until it finds a kernel or a --farm option.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

from farm import Kernel, Operator
from farm.authoring import Model

from .backends import BackendsPlugin

if TYPE_CHECKING:
    from .nodes import FarmSession

_CASES: pytest.StashKey[FarmSession] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("farm", "conformance farm").addoption
    add("--farm-backend", action="append", default=[], metavar="NAMES", help="such as cpu,opencl (default: all found)")
    add("--farm-suite", action="append", default=[], metavar="NAMES", help="built-in suites to run, such as ops")
    add("--farm-query", default="", metavar="QUERY", help="such as 'op:add dtype:float16'")
    add("--farm-depth", default="standard", metavar="quick|standard|deep")
    add("--farm-seed", type=int, default=0, metavar="N")
    add("--farm-config", metavar="FILE", help="default: farm.toml, if present")
    add("--farm-supervised", action="store_true", help="run cases in executors, surviving crashes and hangs")
    add("--farm-as-is", action="store_true", help="trust that this process has the backend's build and variables")
    add("--farm-timeout", type=float, default=60.0, metavar="SECONDS", help="for each supervised case")


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(BackendsPlugin(config), "farm-backends")


def _cases(config: pytest.Config) -> FarmSession:
    if _CASES not in config.stash:
        from .nodes import FarmSession

        config.stash[_CASES] = FarmSession(config)
        config.add_cleanup(config.stash[_CASES].close)
    return config.stash[_CASES]


def pytest_pycollect_makeitem(collector: pytest.Module | pytest.Class, name: str, obj: object) -> Any:
    kernels = [x for x in (obj if type(obj) in (list, tuple) else [obj]) if type(x) in (Kernel, Operator, Model)]  # type: ignore[attr-defined]
    if not kernels or not isinstance(collector, pytest.Module):
        return None
    return _cases(collector.config).collectors(collector, kernels)


def pytest_ignore_collect(config: pytest.Config) -> bool | None:
    """A built-in suite with no path means that suite alone, and not also the tests under this folder."""
    return True if config.getoption("farm_suite") and config.args_source != config.ArgsSource.ARGS else None


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(
    session: pytest.Session, config: pytest.Config, items: list[pytest.Item]
) -> Iterator[None]:
    for name in " ".join(config.getoption("farm_suite")).replace(",", " ").split():
        items += session.genitems(_cases(config).built_in(session, name))
    if _CASES in config.stash:
        config.stash[_CASES].raise_deferred_error()
    yield


def pytest_sessionfinish(session: pytest.Session) -> None:
    if _CASES in session.config.stash:
        session.config.stash[_CASES].conclude(session)

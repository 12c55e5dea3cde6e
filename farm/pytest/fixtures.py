"""The `backend` and `device` fixtures of ordinary tests, and the backend's context around each test."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Protocol

import pytest

from farm import Unsupported

#: The fixture behind the other two. Its parameter, if it has one, is the name of a backend.
BENCH = "_farm_bench"


class BackendFixture(Protocol):
    """A backend, as an ordinary test meets it."""

    @property
    def name(self) -> str: ...

    def device(self) -> str:
        """Raises Unsupported if the backend has no torch device."""

    def seed(self, test: str) -> None: ...

    def around(self) -> AbstractContextManager[None]: ...

    def check_health(self) -> None: ...


class FixturesPlugin:
    """A plugin. Subclasses say which backend a test is on."""

    def bench_of(self, item: pytest.Item) -> BackendFixture | None:
        """None leaves the test alone."""
        raise NotImplementedError

    def bench_named(self, name: str | None) -> BackendFixture | None:
        """None stands for the CPU as it is, with nothing of the farm's loaded."""
        raise NotImplementedError

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        session.stash[_FIXTURES] = self
        offered = ModuleType("farm_fixtures")
        functions: dict[str, Callable[..., object]] = {BENCH: _bench, "backend": _backend, "device": _device}
        for name, function in functions.items():
            # A conftest's fixture beats a plugin's in any case, but among plugins the last would win.
            if all(name in other.argnames for other in session._fixturemanager.getfixturedefs(name, session) or ()):
                setattr(offered, name, pytest.fixture(function, scope="session", name=name))
        session.config.pluginmanager.register(offered)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        # Otherwise a test's random inputs would depend on which tests share its shard.
        if bench := self.bench_of(item):
            bench.seed(f"{item.path.name} {item.name}")
        return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        if (bench := self.bench_of(item)) is None:
            return (yield)
        with bench.around():
            return (yield)


_FIXTURES: pytest.StashKey[FixturesPlugin] = pytest.StashKey()


def _bench(request: pytest.FixtureRequest) -> BackendFixture | None:
    return request.session.stash[_FIXTURES].bench_named(getattr(request, "param", None))


def _backend(_farm_bench: BackendFixture | None) -> str:
    """The name of the conformance farm's backend that the test is on."""
    return _farm_bench.name if _farm_bench else "cpu"


def _device(_farm_bench: BackendFixture | None) -> str:
    """The torch device of the conformance farm's backend, such as "cpu" or "cuda:1"."""
    try:
        return _farm_bench.device() if _farm_bench else "cpu"
    except Unsupported as lacking:
        pytest.skip(str(lacking))

"""Finds backends, suites and the worker-side parts through entry points, without importing them."""

from __future__ import annotations

import pkgutil
import re
from contextlib import AbstractContextManager
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import cast

from farm.authoring.discovery import may_hold_tests
from farm.errors import UsageError, choose
from farm.protocol import Assignment, BackendKind, SuiteSpec, Supervisor


@cache
def _targets(group: str) -> dict[str, str]:
    return {point.name: point.value for point in entry_points(group=group)}


def part(name: str) -> str:
    """`module:name` of one of the farm's own parts that live beside the device."""
    return _targets("farm.parts")[name]


def start_supervisor(assignment: Assignment, which: str = "supervisor") -> Supervisor:
    return cast(Supervisor, pkgutil.resolve_name(part(which))(assignment))


def head_start(assignment: Assignment) -> AbstractContextManager[Assignment]:
    return cast(AbstractContextManager[Assignment], pkgutil.resolve_name(part("head-start"))(assignment))


@cache
def backend_kinds() -> dict[str, BackendKind]:
    return {name: pkgutil.resolve_name(target) for name, target in _targets("farm.backends").items()}


def find_suites(names: list[str]) -> tuple[SuiteSpec, ...]:
    """The suites that the command line names: built-in ones, files and folders. No name means `ops`."""
    suites: dict[str, SuiteSpec] = {}
    for name in names or ["ops"]:
        suite = _find_suite(name)
        if suites.setdefault(suite.name, suite) != suite:
            raise UsageError(f"{name} and another suite would both be called {suite.name!r}. Rename one.")
    return tuple(suites.values())


def _find_suite(name: str) -> SuiteSpec:
    built_in = _targets("farm.suites")
    path = Path(name)
    if name.lower() in built_in or not (path.suffix or "/" in name or path.exists()):
        chosen = choose("suite", name, built_in)
        return SuiteSpec(chosen, built_in[chosen])
    if not path.exists():
        advice = " To run one test, give its file and a query such as -q op:test_name." * ("::" in name)
        raise UsageError(f"there is no suite file or folder {name}.{advice}")
    if path.is_file() and path.suffix != ".py":
        raise UsageError(
            f"{name} is not a Python file. Give the file that has the @farm.kernel or @farm.operator functions, "
            "or the pytest tests."
        )
    implementation = part("pytest-suite" if may_hold_tests(path) else "file-suite")
    return SuiteSpec(suite_name(str(path.resolve())), implementation, str(path.resolve()))


def suite_name(stored: str) -> str:
    """The name of a suite that a run recorded: a built-in one's, or a full path."""
    path = Path(stored)
    if not path.is_absolute():
        return stored
    return suite_label(path.name if path.is_dir() else path.stem)


def suite_label(given: str) -> str:
    """A name for a user's suite. It goes into case ids, which must need no quoting in a shell or a query."""
    label = re.sub(r"[^\w.-]|^-", "_", given) or "_"
    return f"{label}_local" if label.lower() in _targets("farm.suites") else label

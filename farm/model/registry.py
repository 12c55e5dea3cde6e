"""Finds backends and suites by name, without importing torch."""

import pkgutil
import re
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import cast

from .errors import UsageError, match_name
from .protocol import BackendKind, SuiteSpec, Supervisor, WorkerSpec
from .suite_files import holds_only_candidates, may_hold_tests

# Code that runs beside a device may import torch, so it is named here and imported only where it is used.
FILE_SUITE = "farm.suites.loaders.files:FileSuite"
PAIR_SUITE = "farm.suites.loaders.pairs.folder:PairSuite"
PYTEST_SUITE = "farm.suites.loaders.pytests:PytestSuite"


@cache
def _targets(group: str) -> dict[str, str]:
    return {point.name: point.value for point in entry_points(group=group)}


def math_suites() -> list[str]:
    """The suites that sweep math functions, and record their error by the magnitude of the input."""
    return list(_targets("farm.math_suites"))


def start_supervisor(spec: WorkerSpec) -> Supervisor:
    return cast(Supervisor, pkgutil.resolve_name("farm.workers.process.supervisor:Supervisor")(spec))


def start_in_process(spec: WorkerSpec) -> Supervisor:
    return cast(Supervisor, pkgutil.resolve_name("farm.workers.in_process:InProcess")(spec))


def prestart(spec: WorkerSpec) -> AbstractContextManager[WorkerSpec]:
    start = pkgutil.resolve_name("farm.workers.process.fork_server_handle:prestart")
    return cast(AbstractContextManager[WorkerSpec], start(spec))


@cache
def backend_kinds() -> dict[str, BackendKind]:
    return {name: pkgutil.resolve_name(target) for name, target in _targets("farm.backends").items()}


def find_suites(names: list[str]) -> tuple[SuiteSpec, ...]:
    """The suites that the command line names: built-in ones, files and folders, or NAME=PATH. The default is `ops`.

    Paths that would get the same name, such as a/tests and b/tests, are named a.tests and b.tests.
    """
    suites: dict[str, SuiteSpec] = {}
    chosen: dict[str, str] = {}
    for typed in names or ["ops"]:
        name, path = split_suite(typed)
        suite = _find_suite(path)
        key = suite.path or suite.name
        suites.setdefault(key, suite)
        if name and not (suite.path and name == suite_label(name)):
            raise UsageError(f"in {typed}, write a name of letters, digits, . - and _ that is free, and then a path.")
        if name and chosen.setdefault(name, key) != key:
            raise UsageError(f"{typed} and another suite would both be called {name!r}. Rename one.")
    given = {key: name for name, key in chosen.items()}
    found: dict[str, SuiteSpec] = {}
    for key, suite in suites.items():
        namesakes = [x for x in suites if x != key and x not in given and suites[x].name == suite.name]
        taken = {*chosen, *found, *(name for namesake in namesakes for name in _names_for(namesake))}
        name = given.get(key) or next((x for x in _names_for(key) if x not in taken), "")
        if not name:
            raise UsageError(f"{key} and another suite would both be called {suite.name!r}. Give one as NAME=PATH.")
        found[name] = replace(suite, name=name)
    return tuple(found.values())


def split_suite(typed: str) -> tuple[str, str]:
    """The name in NAME=PATH, or nothing, and the rest."""
    name, equals, path = typed.partition("=")
    return (name, path) if equals and "/" not in name and not Path(typed).exists() else ("", typed)


def _names_for(stored: str) -> list[str]:
    """Possible names, the shortest first: tests, a.tests, project.a.tests."""
    name, folders = suite_name(stored), Path(stored).parts[1:-1]
    return [name, *(suite_label(".".join([*folders[-n:], name])) for n in range(1, len(folders) + 1))]


def _find_suite(name: str) -> SuiteSpec:
    built_in = _targets("farm.suites")
    path = Path(name)
    if name.lower() in built_in or not (path.suffix or "/" in name or path.exists()):
        chosen = match_name("suite", name, built_in)
        return SuiteSpec(chosen, built_in[chosen])
    if not path.exists():
        advice = " To run one test, give its file and a query such as -q op:test_name." * ("::" in name)
        raise UsageError(f"there is no suite file or folder {name}.{advice}")
    if path.is_file() and path.suffix != ".py":
        raise UsageError(
            f"{name} is not a Python file. Give the file that has the @farm.kernel, @farm.operator or @farm.model "
            "functions, or the pytest tests."
        )
    implementation = PAIR_SUITE if holds_only_candidates(path) else PYTEST_SUITE if may_hold_tests(path) else FILE_SUITE
    return SuiteSpec(suite_name(str(path.resolve())), implementation, str(path.resolve()))


def typed_suite(name: str, path: str) -> str:
    """The command-line argument that gives the suite this name."""
    return path if name == suite_name(str(Path(path).absolute()) if "/" in path else path) else f"{name}={path}"


def suite_name(stored: str) -> str:
    """The usual name of a suite: a built-in one, or one at a full path."""
    path = Path(stored)
    if not path.is_absolute():
        return stored
    return suite_label(path.name if path.is_dir() else path.stem)


def suite_label(given: str) -> str:
    """A name for a user's suite. It goes into case ids, which must need no quoting in a shell or a query."""
    label = re.sub(r"[^\w.-]|^-", "_", given) or "_"
    return f"{label}_local" if label.lower() in _targets("farm.suites") else label
